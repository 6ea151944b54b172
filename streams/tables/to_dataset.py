"""Collects a user's whole table in memory as a `Dataset`, so that it can be replayed and scored."""

from pathlib import Path

import numpy as np

from ocgl.schema.errors import Refused, quoted
from ocgl.schema.event import Event
from ocgl.schema.features import Features
from ocgl.schema.labels import Label, class_name
from ocgl.streams.datasets.dataset import UNLABELLED, Dataset, Nodes, simple_edges
from ocgl.streams.tables.cells import parse_label
from ocgl.streams.tables.chunks import Chunk
from ocgl.streams.tables.roles import ColumnRole
from ocgl.streams.tables.table import Table


def table_dataset(table: Table, default_label: str | None = None) -> Dataset:
    """Returns a checked table as a data set. Its rows arrive by their times, or else in the file's order.

    `default_label` is given to the rows that have no label. As in a service, entities don't get it.
    """
    has_times, has_label_times = bool(table.options.time_column), bool(table.options.label_time_column)
    if has_label_times and not has_times:
        raise Refused("--label-time-column needs --time-column.")
    numbers: dict[str, int] = {}  # each id's node number
    records: list[bytes | None] = []
    labels: list[Label | None] = []
    kinds: list[str | None] = []
    times, label_times, edge_ids = [], [], []  # one array for each chunk
    for chunk in table.chunks():
        event = table.event(chunk)
        _number_rows(table, chunk, event, numbers)
        records += event.features.records if event.features else [None] * len(event.ids)
        labels += event.labels
        kinds += event.kinds or [None] * len(event.ids)
        times.append(np.array(event.times, float))
        label_times.append(table.times(chunk, ColumnRole.LABEL_TIME))
        edge_ids.append(_edge_ids(event))
    rows = len(numbers)

    if table.edge_file:
        edge_ids += map(_edge_ids, table.edge_file.events())
    # Ids that only edges mention are numbered after the rows. An edge between two of them is left out.
    ends = [numbers.setdefault(node, len(numbers)) for part in edge_ids for node in part.flat]
    pairs = np.array(ends, int).reshape(-1, 2)
    edges = simple_edges(pairs[pairs.min(axis=1) < rows], len(numbers))

    if default_label:
        default = parse_label(default_label)
        labels = [
            default if label is None and not kind else label
            for label, kind in zip(labels, kinds, strict=True)
        ]
    class_indices, classes = _index_classes(labels)
    arrivals = np.concatenate(times) if has_times else np.arange(rows, dtype=float)
    return Dataset(
        Path(table.file.name).name,
        Features(table.layout.spelling or "named", table.layout.size, records),
        class_indices,
        classes,
        edges,
        times=arrivals,
        label_times=_fill_label_times(np.concatenate(label_times), arrivals) if has_label_times else None,
        names=np.array(list(numbers), object),
        kinds=np.array(kinds, object) if any(kinds) else None,
        hubs=len(numbers) - rows,
        history=has_times,
    )


def _number_rows(table: Table, chunk: Chunk, event: Event, numbers: dict[str, int]) -> None:
    """Adds a chunk's ids to `numbers`. Unlike `ocgl load`, a replay refuses a repeated id or a missing time."""
    for line, node in zip(chunk.lines, event.ids, strict=True):
        if node in numbers:
            cause = f"the id {quoted(node)} came before; a replay takes one row a node."
            raise table.file.error_at(line, cause)
        numbers[node] = len(numbers)
    if None in event.times:
        line = chunk.lines[event.times.index(None)]
        raise table.file.error_at(line, "the time is missing; a replay needs one in every row.")


def _edge_ids(event: Event) -> np.ndarray:
    """Returns the ids at both ends of an event's edges, [edges, 2]."""
    return np.array([*event.ids, *event.others], object)[event.edges]


def _fill_label_times(label_times: np.ndarray, arrivals: np.ndarray) -> np.ndarray:
    """Gives each label without a time the longest delay in the file, so that it is never known too early."""
    longest_delay = np.nanmax(label_times - arrivals, initial=0)
    return np.where(np.isnan(label_times), arrivals + longest_delay, label_times)


def _index_classes(labels: list[Label | None]) -> tuple[Nodes, list[Label]]:
    """Returns each row's index into the classes, and the classes sorted by name."""
    classes = {class_name(label): label for label in labels if label is not None}
    if len(classes) < 2:
        raise Refused(
            "A replay needs labels of two classes; give --label-column, or --default-label for empty cells."
        )
    index_of = {name: index for index, name in enumerate(sorted(classes))}
    indices = [UNLABELLED if label is None else index_of[class_name(label)] for label in labels]
    return np.array(indices), [classes[name] for name in index_of]
