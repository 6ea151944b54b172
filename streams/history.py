"""A user's table as a data set, to be replayed."""

from pathlib import Path

import numpy as np

from ocgl.schema.errors import Refused, quoted
from ocgl.schema.features import Features
from ocgl.schema.labels import Label, class_name
from ocgl.streams import cells
from ocgl.streams.dataset import UNLABELLED, Dataset, simple_edges
from ocgl.streams.table import Table


def table_dataset(table: Table, default_label: str | None = None) -> Dataset:
    """
    The rows arrive by their times, or else in the file's order. A label without a time of its own
    is taken to be as late as the latest. Edges between two ids that have no row are left out.
    """
    numbers: dict[str, int] = {}
    records, labels, times, label_times, ends = [], [], [], [], []  # type: ignore[var-annotated]
    for chunk in table.chunks():
        event = table.event(chunk)
        times.append(table.times(chunk, "time"))
        label_times.append(table.times(chunk, "label time"))
        for line, node in zip(chunk.lines, event.ids, strict=True):
            if node in numbers:
                raise table.file.fault(
                    line, f"the id {quoted(node)} came before; a replay takes one row a node."
                )
            numbers[node] = len(numbers)
        if table.reading.time_column:
            for row in np.flatnonzero(np.isnan(times[-1]))[:1]:
                raise table.file.fault(
                    chunk.lines[row], "the time is missing; a replay needs one in every row."
                )
        records += event.features.records if event.features else [None] * len(event.ids)
        labels += event.labels
        ends.append(np.array([*event.ids, *event.others], object)[event.edges])
    count = len(numbers)
    if table.edge_file:
        ends += [np.array(event.others, object)[event.edges] for event in table.edge_file.events()]
    pairs = np.array([numbers.setdefault(node, len(numbers)) for part in ends for node in part.flat], int)
    pairs = pairs.reshape(-1, 2)
    if default_label:
        default = cells.label(default_label)
        labels = [default if label is None else label for label in labels]
    classes: dict[str, Label] = {class_name(label): label for label in labels if label is not None}
    if len(classes) < 2:
        raise Refused(
            "A replay needs labels of two classes; give --label-column, or --default-label for empty cells."
        )
    places = {name: place for place, name in enumerate(sorted(classes))}
    arrived, known = np.concatenate(times), np.concatenate(label_times)
    if table.reading.label_time_column:
        if not table.reading.time_column:
            raise Refused("--label-time-column needs --time-column.")
        known = np.where(np.isnan(known), arrived + np.nanmax(known - arrived, initial=0), known)
    return Dataset(
        Path(table.file.name).name,
        Features(table.layout.spelling or "named", table.layout.size, records),
        np.array([UNLABELLED if label is None else places[class_name(label)] for label in labels]),
        [classes[name] for name in places],
        simple_edges(pairs[pairs.min(axis=1) < count], len(numbers)),
        arrived if table.reading.time_column else np.arange(count, dtype=float),
        known if table.reading.label_time_column else None,
        np.array(list(numbers), object),
        hubs=len(numbers) - count,
        history=bool(table.reading.time_column),
    )
