"""Turns what users pass to the verbs (dicts, arrays, data frames and PyG graphs) into events.

Objects are recognised by their attributes, so that pandas, SciPy, torch and PyG are never imported: `columns`
marks a data frame, `tocoo` and `tocsr` a sparse matrix, `detach` a tensor, and `tolist` any array or series.
"""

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
from ocgl.schema.operations import Op
from ocgl.schema.requests import build_event, validate_body

# The columns of a data frame that are fields of a node. All its other columns are named features.
_FIELDS = ("id", "features", "neighbors", "label", "time")
# The columns that a frame of predictions has beside the id and the label.
_PREDICTION_FIELDS = {"confidence", "top", "error", "explanation", "correction"}
_VALUES_AT_ONCE = 2**20  # a dense matrix is encoded in slices of this size, to bound the temporary arrays


def body_event(op: Op, body: dict[str, Any]) -> Event:
    """Return the event that the service would make of this JSON body, or raise the same refusal."""
    return build_event(op, validate_body(op, as_json(body)))


def as_json(value: Any) -> bytes:
    """Encode a value as JSON, converting the types that `_json_value` knows."""
    try:
        return orjson.dumps(value, _json_value, orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_NON_STR_KEYS)
    except TypeError as error:
        raise Refused(f"This input can't be sent: {error.__cause__ or error}.") from None


def _json_value(value: Any) -> Any:
    """Convert a value that JSON has no type for. A time becomes Unix seconds, and is in UTC unless it has a zone."""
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
    """Return an id, a label or a kind as a plain string or integer, or None if it is missing.

    A whole float becomes an integer, because a data frame stores a column of integers with gaps as floats.
    """
    if not isinstance(value, str | int | float | None):
        with suppress(TypeError):  # refused below
            value = _json_value(value)
    if value is None or value != value:
        return None
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    if not isinstance(value, str | int):
        raise Refused(f"{what} must be a string or an integer.")
    return value


def _as_list(values: Any) -> list[Any]:
    """Return an iterable, an array or a series as a list, and a single value as a list of one."""
    if isinstance(values, Mapping | bytes) or hasattr(
        values, "columns"
    ):  # iterating would give keys or bytes
        raise Refused(
            f"A {type(values).__name__} is no list of ids, labels or times; pass a list or one column."
        )
    if isinstance(values, np.ndarray | np.generic) and values.dtype.kind == "M":
        return list(values.ravel())  # `tolist` would give nanoseconds
    values = values.tolist() if hasattr(values, "tolist") else values
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def id_column(ids: Any) -> list[str]:
    """Return one id, several ids or those of a data frame as strings."""
    values = _as_list(_frame_ids(ids) if hasattr(ids, "columns") else ids)
    if not set(map(type, values)) <= {str, int}:
        values = [_scalar(value, "An id") for value in values]
        if None in values:
            raise Refused(f"The id at position {values.index(None):,} is missing; give it one.")
        if bool in map(type, values):
            raise Refused("An id must be a string or an integer; for a mask, pass the ids that it selects.")
    return list(map(str, values))


def label_column(labels: Any, count: int) -> Sequence[Label | None]:
    """Return exactly `count` labels, with None for each missing one."""
    values = _one_each(_as_list(labels), count, "labels")
    if set(map(type, values)) <= {str, int, bool, type(None)}:
        return values
    return [_scalar(value, "A label") for value in values]


def label_event(ids: Any, labels: Any) -> Event:
    """Return the event for the arguments of `label`.

    Only a None that the caller wrote withdraws a label. A node whose label is a gap in the data is left out.
    """
    ids, given = id_column(ids), _as_list(labels)
    column, is_array = label_column(given, len(ids)), hasattr(labels, "tolist")
    if None in column:
        sent = [
            label is not None or (original is None and not is_array)
            for label, original in zip(column, given, strict=True)
        ]
        ids, column = list(compress(ids, sent)), list(compress(column, sent))
    return Event(Op.LABELS, ids, labels=column)


def _kind_column(kinds: Any, count: int) -> Sequence[str | None]:
    """Return `count` kinds, from one for all the nodes or one for each."""
    values = [kinds] * count if isinstance(kinds, str) else _one_each(_as_list(kinds), count, "kinds")
    scalars = [_scalar(value, "A kind") for value in values]
    return [None if kind is None else str(kind) for kind in scalars]


def _one_each(values: Sequence[Any], count: int, what: str) -> Sequence[Any]:
    if len(values) != count:
        raise Refused(f"There are {count:,} ids and {len(values):,} {what}; give one for each id.")
    return values


def with_edges(event: Event, edges: Any) -> Event:
    """Return the event with more edges.

    `edges` is pairs of ids (a list, or an array or frame of two columns), or a sparse adjacency matrix.
    """
    if hasattr(edges, "tocoo"):
        rows = edges.shape[0]
        stray = next((node for node in event.ids if not (node.isdecimal() and int(node) < rows)), None)
        if stray:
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
        pairs = _as_list(edges)
        if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
            raise Refused("edges must be pairs of ids, one pair a row; transpose an edge_index.")
        others = id_column(chain.from_iterable(pairs))
        ends = np.arange(len(others))
    added = ends.reshape(-1, 2).astype(np.int32) + (len(event.ids) + len(event.others))
    return replace(event, others=[*event.others, *others], edges=np.concatenate([event.edges, added]))


def _features(matrix: Any) -> Features:
    """Encode a dense or sparse [nodes, width] matrix from NumPy, SciPy or torch, or a list of rows."""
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
    """Return a frame's column `id` or its named index. An index without a name is usually just row numbers."""
    if "id" in frame.columns:
        return frame["id"]
    if getattr(frame, "index", None) is None or frame.index.name is None:
        raise Refused("A data frame needs a column named id, or a named index: use frame.set_index(...).")
    return frame.index


def _is_prediction_field(name: Any) -> bool:
    return name in _PREDICTION_FIELDS or str(name).startswith("probability_of_")


def _frame_nodes(frame: Any) -> Iterator[dict[str, Any]]:
    """Yield each row of a data frame as the dict of a node."""
    twice = frame.columns[frame.columns.duplicated()]
    if len(twice):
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


def _pyg_event(data: Any, features: Any, labels: Any, times: Any, edges: Any) -> Event:
    """Return the event for a PyG graph. Given features and labels take the place of its `x` and `y`.

    If it has a `train_mask`, only the labels in that mask are sent, or in the first of several masks.
    A negative label means that the node has none.
    """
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
    """Return the event for the arguments of `Verbs.add`, which documents them."""
    if type(nodes).__module__.startswith("torch_geometric"):
        event = _pyg_event(nodes, features, labels, times, edges)
    elif hasattr(nodes, "columns"):  # its gaps are left out, so in a merge they remove nothing
        event = _with_columns(_listed_nodes(_frame_nodes(nodes)), features, labels, times, edges)
    else:
        event = _with_columns(_listed_nodes(nodes, keep_nulls=merge), features, labels, times, edges)
    if kinds is not None:
        event = replace(event, kinds=_kind_column(kinds, len(event.ids)))
    return replace(event, args={"merge": True}) if merge else event


def _listed_nodes(nodes: Any, keep_nulls: bool = False) -> Event:
    """Return the event for one dict, several dicts, or ids. Dicts are checked as the service checks JSON."""
    nodes = [nodes] if isinstance(nodes, Mapping) else _as_list(nodes)
    if not (nodes and isinstance(nodes[0], Mapping)):
        return Event(Op.NODES, id_column(nodes))
    valid = []
    for start in range(0, len(nodes), limits.NODES):  # a body's type allows no more at a time
        body = as_json({"nodes": nodes[start : start + limits.NODES]})
        valid += validate_body(Op.NODES, body)["nodes"]
    return build_event(Op.NODES, {"nodes": valid, "merge": keep_nulls})


def _with_columns(event: Event, features: Any, labels: Any, times: Any, edges: Any) -> Event:
    """Return the event with the columns that were given as separate arguments. None means not given."""
    count = len(event.ids)
    if features is not None:
        given = _features(features)
        _one_each(given.records, count, "rows of features")
        event = replace(event, features=given)
    if labels is not None:
        event = replace(event, labels=label_column(labels, count))
    if times is not None:
        stamped = zip(event.ids, _one_each(_as_list(times), count, "times"), strict=True)
        event = replace(event, times=node_event([{"id": node, "time": time} for node, time in stamped]).times)
    return event if edges is None else with_edges(event, edges)
