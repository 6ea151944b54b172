"""Collects a user's whole table in memory as a `Dataset`, so that it can be replayed and scored."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ocgl.schema.errors import Refused, quoted
from ocgl.schema.event import UNTYPED, Event
from ocgl.schema.features import Features
from ocgl.schema.labels import Label, class_name
from ocgl.streams.datasets.dataset import UNLABELLED, Dataset, Nodes, simple_edges
from ocgl.streams.tables.cells import parse_label
from ocgl.streams.tables.chunks import Chunk
from ocgl.streams.tables.column_names import find_column
from ocgl.streams.tables.table import Table


def table_dataset(table: Table, default_label: str | None = None, amount: str | None = None) -> Dataset:
    """Returns a checked table as a data set. Its rows arrive by their times, or else in the file's order.

    `default_label` is given to the rows that have no label. As in a service, entities don't get it. `amount`
    names a feature that says how much is at stake in each row.
    """
    has_times, has_label_times = bool(table.options.time_column), bool(table.options.label_time_column)
    if has_label_times and not has_times:
        raise Refused("--label-time-column needs --time-column.")
    amounts = _amounts(table, amount) if amount else None
    numbers: dict[str, int] = {}  # each id's node number
    records: list[bytes | None] = []
    labels: list[Label | None] = []
    kinds: list[str | None] = []
    dates: set[str] = set()  # the names of the features that hold dates
    times, label_times, edge_rows = [], [], []  # one array for each chunk
    for chunk in table.chunks():
        event = table.event(chunk)
        _number_rows(table, chunk, event, numbers)
        records += event.features.records if event.features else [None] * len(event.ids)
        dates.update(event.features.dates if event.features else ())
        labels += event.labels
        kinds += event.kinds or [None] * len(event.ids)
        times.append(np.array(event.times, float))
        label_times.append(np.array(event.label_times or [None] * len(event.ids), float))
        edge_rows.append(_edge_rows(event))
    rows = len(numbers)

    if table.edge_file:
        edge_rows += map(_edge_rows, table.edge_file.events())
    edges, links, link_types = _number_edges(np.concatenate(edge_rows), numbers)

    defaulted = None
    if default_label:
        default = parse_label(default_label)
        defaulted = np.array([label is None and not kind for label, kind in zip(labels, kinds, strict=True)])
        labels = [
            default if is_default else label for label, is_default in zip(labels, defaulted, strict=True)
        ]
    class_indices, classes = _index_classes(labels)
    return Dataset(
        Path(table.file.name).name,
        Features(table.layout.spelling or "named", table.layout.size, records, dates=sorted(dates)),
        class_indices,
        classes,
        edges,
        times=np.concatenate(times) if has_times else np.arange(rows, dtype=float),
        label_times=np.concatenate(label_times) if has_label_times else None,
        names=np.array(list(numbers), object),
        kinds=np.array(kinds, object) if any(kinds) else None,
        hubs=len(numbers) - rows,
        history=has_times,
        links=links,
        link_types=link_types,
        defaulted=defaulted,
        amounts=amounts,
    )


def _amounts(table: Table, wanted: str) -> NDArray[np.float64]:
    """Returns a column of numbers, with 0 for an empty cell and for a negative number, such as a refund."""
    numeric = [name for name, kind in table.features.types.items() if kind == "number"]
    name = find_column(wanted, table.roles, table.file.name, "--amount")
    if name not in numeric:
        raise Refused(f"--amount takes a column of numbers, and {quoted(name)} is not read as one.")
    parts = [
        table.types[name].values(chunk.columns.get(name) or [""] * len(chunk.lines))
        for chunk in table.chunks()
    ]
    return np.fmax(np.concatenate([np.array(part, float) for part in parts]), 0)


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


def _edge_rows(event: Event) -> np.ndarray:
    """Returns each of an event's edges as the ids of its ends and the name of its type or None, [edges, 3]."""
    rows = np.full((len(event.edges), 3), None, object)
    rows[:, :2] = np.array([*event.ids, *event.others], object)[event.edges]
    if len(event.edge_types):
        rows[:, 2] = np.array([*event.link_types, None], object)[event.edge_types]  # -1 picks the None
    return rows


def _number_edges(
    edge_rows: np.ndarray, numbers: dict[str, int]
) -> tuple[NDArray[np.int32], NDArray[np.int32], list[str]]:
    """Returns the `edges`, `links` and `link_types` of a `Dataset`.

    Ids that only edges mention are added to `numbers`, after the rows. An edge between two of them is left out.
    """
    rows = len(numbers)
    ends = [numbers.setdefault(node, len(numbers)) for node in edge_rows[:, :2].flat]
    pairs = np.array(ends, np.int32).reshape(-1, 2)
    indices: dict[str, int] = {}  # of each type
    types = np.array(
        [UNTYPED if name is None else indices.setdefault(name, len(indices)) for name in edge_rows[:, 2]],
        np.int32,
    )
    kept, typed = pairs.min(axis=1) < rows, types != UNTYPED
    links = np.column_stack([pairs, types])[kept & typed]
    return simple_edges(pairs[kept & ~typed], len(numbers)), links, list(indices)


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
