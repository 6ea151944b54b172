"""Dicts, arrays, data frames and PyG graphs as events. None of their libraries is imported."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import chain, compress, repeat
from typing import Any

import numpy as np
import orjson

from ocgl.schema import limits
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.event import Event
from ocgl.schema.features import Features, dense_features, sparse_features
from ocgl.schema.labels import Label
from ocgl.schema.requests import BODIES, validator
from ocgl.schema.validation import validated

_FIELDS = ("id", "features", "neighbors", "label", "time")
_PREDICTION_FIELDS = {
    "confidence",
    "top",
    "error",
    "explanation",
    "correction",
}  # beside the id and the label
_VALUES_AT_ONCE = 2**20


def parsed(op: str, body: dict[str, Any]) -> Event:
    """The event that the service would make of this body as JSON, with the same complaints."""
    return BODIES[op][1](_validated(op, body))


def _validated(op: str, body: dict[str, Any]) -> Any:
    return validated(validator(op), as_json(body))


def as_json(value: Any) -> bytes:
    try:
        return orjson.dumps(value, _plain, orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_NON_STR_KEYS)
    except TypeError as error:
        raise Refused(f"This input can't be sent: {error.__cause__ or error}.") from None


def _plain(value: Any) -> Any:
    """A time becomes Unix seconds, and is in UTC unless it has a zone."""
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, np.datetime64):
        return None if np.isnat(value) else float((value - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    if isinstance(value, date):
        time = value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, set | frozenset | range):
        return list(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} is not a number, a string, a boolean or a time")


def _scalar(value: Any, what: str) -> Label | None:
    """Data frames hold whole numbers with gaps as floats; they are whole numbers again here."""
    if not isinstance(value, str | int | float | None):
        with suppress(TypeError):  # refused below
            value = _plain(value)
    if value is None or value != value:
        return None
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    if not isinstance(value, str | int):
        raise Refused(f"{what} must be a string or an integer.")
    return value


def _listed(values: Any) -> list[Any]:
    if isinstance(values, Mapping | bytes) or hasattr(values, "columns"):  # these list their keys or bytes
        raise Refused(
            f"A {type(values).__name__} is no list of ids, labels or times; pass a list or one column."
        )
    if isinstance(values, np.ndarray | np.generic) and values.dtype.kind == "M":
        return list(values.ravel())  # `tolist` would give nanoseconds
    values = values.tolist() if hasattr(values, "tolist") else values
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def id_column(ids: Any) -> list[str]:
    values = _listed(_frame_ids(ids) if hasattr(ids, "columns") else ids)
    if not set(map(type, values)) <= {str, int}:
        values = [_scalar(value, "An id") for value in values]
        if None in values:
            raise Refused(f"The id at position {values.index(None):,} is missing; give it one.")
        if bool in map(type, values):
            raise Refused("An id must be a string or an integer; for a mask, pass the ids that it selects.")
    return list(map(str, values))


def label_column(labels: Any, count: int) -> Sequence[Label | None]:
    values = _one_each(_listed(labels), count, "labels")
    if set(map(type, values)) <= {str, int, bool, type(None)}:
        return values
    return [_scalar(value, "A label") for value in values]


def label_event(ids: Any, labels: Any) -> Event:
    """Only a `None` that the caller wrote withdraws a label. A gap in the data is left out."""
    ids, given = id_column(ids), _listed(labels)
    column, is_array = label_column(given, len(ids)), hasattr(labels, "tolist")
    if None in column:
        sent = [
            label is not None or (original is None and not is_array)
            for label, original in zip(column, given, strict=True)
        ]
        ids, column = list(compress(ids, sent)), list(compress(column, sent))
    return Event("labels", ids, labels=column)


def _kind_column(kinds: Any, count: int) -> Sequence[str | None]:
    values = [kinds] * count if isinstance(kinds, str) else _one_each(_listed(kinds), count, "kinds")
    return [None if (kind := _scalar(value, "A kind")) is None else str(kind) for value in values]


def _one_each(values: Sequence[Any], count: int, what: str) -> Sequence[Any]:
    if len(values) != count:
        raise Refused(f"There are {count:,} ids and {len(values):,} {what}; give one for each id.")
    return values


def with_edges(event: Event, edges: Any) -> Event:
    """`edges` is pairs of ids: a list, an array or frame of two columns, or a sparse adjacency matrix."""
    if hasattr(edges, "tocoo"):
        rows = edges.shape[0]
        if stray := next((node for node in event.ids if not (node.isdecimal() and int(node) < rows)), None):
            raise Refused(
                f"An adjacency matrix links the ids 0 to {rows - 1:,}, and {quoted(stray)} is none of them; "
                "give the edges as pairs of ids."
            )
        edges = np.stack(edges.nonzero(), axis=1)
    elif hasattr(edges, "columns"):
        edges = edges.to_numpy(object)  # or a float column would round the other's long ids
    elif hasattr(edges, "detach"):
        edges = edges.detach().cpu().numpy()
    if isinstance(edges, np.ndarray) and edges.dtype.kind in "iu" and edges.shape[1:] == (2,):
        distinct, ends = np.unique(edges, return_inverse=True)
        others = id_column(distinct)
    else:
        pairs = _listed(edges)
        if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
            raise Refused("edges must be pairs of ids, one pair a row; transpose an edge_index.")
        others = id_column(chain.from_iterable(pairs))
        ends = np.arange(len(others))
    added = ends.reshape(-1, 2).astype(np.int32) + (len(event.ids) + len(event.others))
    return replace(event, others=[*event.others, *others], edges=np.concatenate([event.edges, added]))


def _features(matrix: Any) -> Features:
    if hasattr(matrix, "tocsr"):
        rows = matrix.tocsr(copy=True)
        rows.sum_duplicates()
        return sparse_features(rows.shape[1], rows.indptr, rows.indices, rows.data)
    if hasattr(matrix, "detach"):
        matrix = matrix.detach().cpu().to_dense().float().numpy()
    try:
        with np.errstate(over="ignore"):
            rows = np.asarray(matrix, np.float32)
        count, width = rows.shape
    except (TypeError, ValueError):
        raise Refused("features must be a matrix of numbers with one row for each id.") from None
    step = 1 + _VALUES_AT_ONCE // max(width, 1)
    parts = (dense_features(rows[start : start + step]).records for start in range(0, count, step))
    return Features("dense", width, list(chain.from_iterable(parts)))


def _frame_ids(frame: Any) -> Any:
    if "id" in frame.columns:
        return frame["id"]
    if getattr(frame, "index", None) is None or frame.index.name is None:
        raise Refused("A data frame needs a column named id, or a named index: use frame.set_index(...).")
    return frame.index


def _is_prediction_field(name: Any) -> bool:
    return name in _PREDICTION_FIELDS or str(name).startswith("probability_of_")


def _frame_nodes(frame: Any) -> Iterator[dict[str, Any]]:
    if len(twice := frame.columns[frame.columns.duplicated()]):
        raise Refused(f"The data frame has two columns {quoted(twice[0])}.")
    names = [name for name in frame.columns if name not in _FIELDS]
    if names and "features" in frame.columns:
        raise Refused(f"A data frame with a features column can't have others, such as {quoted(names[0])}.")
    if "label" in frame.columns and "confidence" in names and all(map(_is_prediction_field, names)):
        raise Refused(
            "This frame holds predictions, which would replace the nodes' features and labels; "
            "send the labels that you have checked with label(ids, labels)."
        )
    for start in range(0, len(frame), limits.NODES):
        part = frame.iloc[start : start + limits.NODES]
        fields: dict[str, Any] = {name: part[name].tolist() for name in _FIELDS if name in part.columns}
        fields["id"] = id_column(part)
        if "label" in fields:
            fields["label"] = label_column(fields["label"], len(part))
        if names:
            fields["features"] = part[names].to_dict("records")
        yield from (dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True))


def _graph_event(data: Any, features: Any, labels: Any, times: Any, edges: Any) -> Event:
    """Where a PyG graph has a `train_mask`, only those labels are sent; of several masks, the first."""
    ids = np.array(data.n_id.tolist() if "n_id" in data else range(data.num_nodes), np.int64)
    if labels is None and data.y is not None:
        labels = _one_each(data.y.reshape(-1).tolist(), len(ids), "labels")
        sent = data.train_mask.reshape(len(ids), -1)[:, 0].tolist() if "train_mask" in data else repeat(True)
        labels = [label if given and label >= 0 else None for label, given in zip(labels, sent, strict=False)]
    event = node_event(ids, data.x if features is None else features, labels, times, edges)
    return event if data.edge_index is None else with_edges(event, ids[data.edge_index.cpu().numpy().T])


def node_event(
    nodes: Any,
    features: Any = None,
    labels: Any = None,
    times: Any = None,
    edges: Any = None,
    kinds: Any = None,
    merge: bool = False,
) -> Event:
    """The event for the arguments of `add`."""
    if type(nodes).__module__.startswith("torch_geometric"):
        event = _graph_event(nodes, features, labels, times, edges)
    elif hasattr(nodes, "columns"):  # its gaps are left out, so in a merge they remove nothing
        event = _with_columns(_listed_nodes(_frame_nodes(nodes)), features, labels, times, edges)
    else:
        event = _with_columns(_listed_nodes(nodes, keep_nulls=merge), features, labels, times, edges)
    if kinds is not None:
        event = replace(event, kinds=_kind_column(kinds, len(event.ids)))
    return replace(event, args={"merge": True}) if merge else event


def _listed_nodes(nodes: Any, keep_nulls: bool = False) -> Event:
    """The event for one dict, several dicts, or ids."""
    nodes = [nodes] if isinstance(nodes, Mapping) else _listed(nodes)
    if not (nodes and isinstance(nodes[0], Mapping)):
        return Event("nodes", id_column(nodes))
    parts = (nodes[start : start + limits.NODES] for start in range(0, len(nodes), limits.NODES))
    valid = [node for part in parts for node in _validated("nodes", {"nodes": part})["nodes"]]
    return BODIES["nodes"][1]({"nodes": valid, "merge": keep_nulls})


def _with_columns(event: Event, features: Any, labels: Any, times: Any, edges: Any) -> Event:
    count = len(event.ids)
    if features is not None:
        given = _features(features)
        _one_each(given.records, count, "rows of features")
        event = replace(event, features=given)
    if labels is not None:
        event = replace(event, labels=label_column(labels, count))
    if times is not None:
        stamped = zip(event.ids, _one_each(_listed(times), count, "times"), strict=True)
        event = replace(event, times=node_event([{"id": node, "time": time} for node, time in stamped]).times)
    return event if edges is None else with_edges(event, edges)
