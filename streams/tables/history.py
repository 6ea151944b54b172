"""A user's table as a data set, to be replayed."""

from pathlib import Path

import numpy as np

from ocgl.schema.errors import Refused, quoted
from ocgl.schema.event import Event
from ocgl.schema.features import Features
from ocgl.schema.labels import Label, class_name
from ocgl.streams.datasets.dataset import UNLABELLED, Dataset, Nodes, simple_edges
from ocgl.streams.tables import cells
from ocgl.streams.tables.table import Table


def table_dataset(table: Table, default_label: str | None = None) -> Dataset:
    """
    The rows arrive by their times, or else in the file's order. A label without a time of its own
    is taken to be as late as the latest. Edges between two ids that have no row are left out.
    """
    timed, labels_timed = bool(table.reading.time_column), bool(table.reading.label_time_column)
    if labels_timed and not timed:
        raise Refused("--label-time-column needs --time-column.")
    numbers: dict[str, int] = {}  # first the rows' ids, then those that only edges mention
    records: list[bytes | None] = []
    labels: list[Label | None] = []
    kinds: list[str | None] = []
    times, label_times, ends = [], [], []
    for chunk in table.chunks():
        event = table.event(chunk)
        for line, node in zip(chunk.lines, event.ids, strict=True):
            if node in numbers:
                cause = f"the id {quoted(node)} came before; a replay takes one row a node."
                raise table.file.fault(line, cause)
            numbers[node] = len(numbers)
        if None in event.times:
            line = chunk.lines[event.times.index(None)]
            raise table.file.fault(line, "the time is missing; a replay needs one in every row.")
        records += event.features.records if event.features else [None] * len(event.ids)
        labels += event.labels
        kinds += event.kinds or [None] * len(event.ids)
        times.append(np.array(event.times, float))
        label_times.append(table.times(chunk, "label time"))
        ends.append(_ends(event))
    count = len(numbers)
    if table.edge_file:
        ends += map(_ends, table.edge_file.events())
    pairs = np.array([numbers.setdefault(node, len(numbers)) for part in ends for node in part.flat], int)
    pairs = pairs.reshape(-1, 2)
    arrived = np.concatenate(times) if timed else np.arange(count, dtype=float)
    known = np.concatenate(label_times)
    known[np.isnan(known)] = arrived[np.isnan(known)] + np.nanmax(known - arrived, initial=0)
    if default_label:  # as in a service, an entity gets none
        default = cells.label(default_label)
        labels = [
            default if label is None and not kind else label
            for label, kind in zip(labels, kinds, strict=True)
        ]
    return Dataset(
        Path(table.file.name).name,
        Features(table.layout.spelling or "named", table.layout.size, records),
        *_indexed(labels),
        simple_edges(pairs[pairs.min(axis=1) < count], len(numbers)),
        times=arrived,
        label_times=known if labels_timed else None,
        names=np.array(list(numbers), object),
        kinds=np.array(kinds, object) if any(kinds) else None,
        hubs=len(numbers) - count,
        history=timed,
    )


def _ends(event: Event) -> np.ndarray:
    """[edges, 2] ids."""
    return np.array([*event.ids, *event.others], object)[event.edges]


def _indexed(labels: list[Label | None]) -> tuple[Nodes, list[Label]]:
    """Each row's index into the classes, and the classes."""
    classes = {class_name(label): label for label in labels if label is not None}
    if len(classes) < 2:
        raise Refused(
            "A replay needs labels of two classes; give --label-column, or --default-label for empty cells."
        )
    places = {name: place for place, name in enumerate(sorted(classes))}
    indices = [UNLABELLED if label is None else places[class_name(label)] for label in labels]
    return np.array(indices), [classes[name] for name in places]
