"""Turns the JSON body of a request into its event."""

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from functools import cache
from itertools import chain
from struct import Struct
from struct import error as StructError
from typing import Any, NewType

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, TypeAdapter

from ocgl.schema import bodies, limits
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.event import NO_EDGE_TYPES, UNTYPED, Event, check_link_type_count, checked
from ocgl.schema.features import Features, dense_features, named_features, sparse_features
from ocgl.schema.labels import check_labels, check_texts, class_name, trimmed
from ocgl.schema.operations import POSTED, Op
from ocgl.schema.validation import Excerpt, validated


def parse(op: str, body: bytes) -> Event:
    """Return the checked event for a JSON body that was posted to the route of `op`."""
    return checked(build_event(op, validate_body(op, body)))


def validate_body(op: str, body: bytes, excerpt: Excerpt | None = None) -> Any:
    """Decode a JSON body and check it against its operation's type. An empty body is an empty object."""
    return validated(_adapter(op).validate_json, body or b"{}", excerpt)


def build_event(op: str, body: Any) -> Event:
    """Turn a validated body into columns. The event's limits are not checked here, but by `checked`."""
    operation = POSTED[op]
    return _BUILDERS[operation.body](operation.op, body)


@cache
def _adapter(op: str) -> TypeAdapter[Any]:
    # pydantic would look every string up in a cache, which for ids takes several times as long as the rest of the
    # parsing. It takes that setting only from an adapter, and only for a type without settings of its own.
    new_type: Any = NewType  # a type checker doesn't allow one to be made at run time
    return TypeAdapter(new_type("Body", POSTED[op].body), config=ConfigDict(cache_strings="keys"))


def _prediction_args(body: Mapping[str, Any]) -> dict[str, Any]:
    return {name: body[name] for name in ("top_k", "explain", "merge") if body.get(name)}


def _nodes_event(op: Op, body: Mapping[str, Any]) -> Event:
    """Build the event for a list of nodes, each with the fields of `bodies.Node`."""
    nodes = body["nodes"]
    ids = [str(node["id"]) for node in nodes]
    fields = set().union(*nodes)  # most requests use few of them, and the others then cost nothing
    return Event(
        op,
        ids,
        node_features(ids, nodes, body.get("merge", False), has_texts="text" in fields),
        labels=_column([node.get("label") for node in nodes]) if "label" in fields else (),
        times=_times(nodes, "time") if "time" in fields else (),
        args=_prediction_args(body),
        kinds=_column([node.get("kind") for node in nodes]) if "kind" in fields else (),
        label_times=_times(nodes, "label_time") if "label_time" in fields else (),
        **edge_columns(nodes, has_links="links" in fields),
    )


def edge_columns(
    nodes: Sequence[Mapping[str, Any]],
    has_links: bool,
    join: Callable[[list[Any]], Collection[str]] = lambda groups: list(map(str, chain.from_iterable(groups))),
) -> dict[str, Any]:
    """Return the fields of an event that hold the nodes' `neighbors` and `links`. `join` makes its `others`."""
    # The ids that each node points at, in groups of one type: first all the untyped groups, then the typed ones.
    starts = [index for index, node in enumerate(nodes) if node.get("neighbors")]
    groups, types = [nodes[index]["neighbors"] for index in starts], [UNTYPED] * len(starts)
    numbers: dict[str, int] = {}  # of the link types
    for index, node in enumerate(nodes if has_links else ()):
        for name, ends in (node.get("links") or {}).items():
            if group := (ends,) if isinstance(ends, (str, int)) else ends:
                starts.append(index)
                types.append(numbers.setdefault(name, len(numbers)))
                groups.append(group)
    if not groups:
        return {}
    check_link_type_count(len(numbers))
    others = join(groups)
    sizes = 1 if len(others) == len(groups) else np.array(list(map(len, groups)))
    edges = np.empty((len(others), 2), np.int32)
    edges[:, 0] = np.array(starts, np.int32).repeat(sizes)
    edges[:, 1] = np.arange(len(nodes), len(nodes) + len(others), dtype=np.int32)
    if not numbers:
        return {"others": others, "edges": edges}
    edge_types = np.array(types, np.int8).repeat(sizes)
    return {"others": others, "edges": edges, "link_types": list(numbers), "edge_types": edge_types}


def numbered_types(types: Sequence[str | None]) -> tuple[Sequence[str], NDArray[np.int8]]:
    """Return an event's `link_types` and `edge_types`, given each edge's type, or None where it has none."""
    names = [name for name in dict.fromkeys(types) if name is not None]
    if not names:
        return (), NO_EDGE_TYPES
    check_link_type_count(len(names))
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(names)}
    numbers[None] = UNTYPED
    return names, np.fromiter(map(numbers.__getitem__, types), np.int8, len(types))


def _times(items: Sequence[Mapping[str, Any]], field: str) -> Sequence[float | None]:
    """Return one field of each node or label in Unix seconds, or an empty column if none of them has it."""
    times = _column([item.get(field) for item in items])
    return times and [time.timestamp() if isinstance(time, datetime) else time for time in times]


def _column(values: list[Any]) -> Sequence[Any]:
    """Return the values, or an empty column if all of them are None."""
    return () if values.count(None) == len(values) else values


def node_features(
    ids: list[str], nodes: Sequence[Mapping[str, Any]], merge: bool, has_texts: bool
) -> Features | None:
    """Encode each node's features and texts. Dense and sparse vectors may be mixed, but not names and vectors."""
    given: list[Any] = [node.get("features") or None for node in nodes]
    texts = _column([node.get("text") or None for node in nodes]) if has_texts else ()
    dense, sparse, width = classify_features(ids, given)
    if width is None and not texts:
        return None
    if not (dense or sparse):
        # The client also builds events that are too large for one request. Their rows would only take memory.
        return named_features(given, merge, cache_rows=len(given) <= limits.NODES, texts=texts)
    for node, text in zip(ids, texts, strict=False):
        if text and any(text.values()):
            raise Refused(
                f"Node {quoted(node)}: text goes with named features, not with vectors; "
                'give the vector a name, as in {"embedding": [0.1, 0.4]}.'
            )
    assert width
    groups = []
    if dense:
        groups.append((dense, dense_features(_matrix([given[index] for index in dense]))))
    if sparse:
        groups.append((sparse, _sparse_features(width, [(ids[index], given[index]) for index in sparse])))
    if len(groups[0][0]) == len(given):
        return groups[0][1]
    records: list[bytes | None] = [None] * len(given)
    for indices, features in groups:
        for index, record in zip(indices, features.records, strict=True):
            records[index] = record
    return Features("dense" if dense else "sparse", width, records)


def classify_features(ids: list[str], given: list[Any]) -> tuple[list[int], list[int], int | None]:
    """Return the indices of the dense and of the sparse vectors, and the width that all features share.

    The width is 0 for named features, and None if no node has features.
    """
    dense, sparse, named, width = [], [], False, None
    for index, row in enumerate(given):
        if row is None:
            continue
        if isinstance(row, list):
            dense.append(index)
            size = len(row)
        elif "indices" in row and _is_sparse(ids[index], row):
            sparse.append(index)
            size = row["size"]
        else:
            named, size = True, 0
        if not (named or 0 < size <= limits.FEATURES):
            raise Refused(
                f"Node {quoted(ids[index])}: features takes 1 to {limits.FEATURES:,} values, not {size:,}."
            )
        if named and (dense or sparse):
            raise Refused(
                f"Node {quoted(ids[index])}: features mixes names and vectors; a graph takes one kind."
            )
        if width is None:
            width = size
        if size != width:
            raise Refused(
                f"Node {quoted(ids[index])}: features has {size:,} values, but an earlier node of this request "
                f"has {width:,}; send the same width for all, with null for a missing value."
            )
    return dense, sparse, width


def _is_sparse(node: str, row: dict[str, Any]) -> bool:
    """Whether an object is a sparse vector. Named features may have one of its fields' names, or even all."""
    size, indices, entries = row.get("size"), row["indices"], row.get("values")
    if len(row) != 3 or type(size) not in (int, float) or not (type(indices) is type(entries) is list):
        return False
    if str in map(type, chain(indices[:1], entries[:1])):
        return False  # tags
    # Only a valid `SparseVector` keeps its indices as integers, since a named vector is read as floats.
    if type(size) is not int or not set(map(type, indices)) <= {int} or str in map(type, entries):
        raise Refused(
            f"Node {quoted(node)}: a sparse vector takes integers as its size and indices, and numbers as values."
        )
    return True


def _matrix(rows: list[list[float | None]]) -> np.ndarray:
    """Return the rows as a [rows, width] array, with NaN for None."""
    pack = Struct(f"{len(rows[0])}d").pack  # reads Python floats several times as fast as NumPy does
    try:
        return np.frombuffer(b"".join([pack(*row) for row in rows])).reshape(len(rows), len(rows[0]))
    except StructError:  # a value is None
        return np.array(rows, np.float64)


def _sparse_features(width: int, rows: list[tuple[str, bodies.SparseVector]]) -> Features:
    """Check and encode sparse vectors, each given with its node's id. Their indices may be in any order."""
    for node, row in rows:
        indices = row["indices"]
        if len(indices) != len(row["values"]):
            raise Refused(f"Node {quoted(node)}: features must have as many indices as values.")
        if indices and not 0 <= min(indices) <= max(indices) < width:
            raise Refused(f"Node {quoted(node)}: features must have indices from 0 to {width - 1:,}.")
        if len(set(indices)) < len(indices):
            raise Refused(f"Node {quoted(node)}: features repeats an index; give each index once.")
    sizes = [len(row["indices"]) for _, row in rows]
    columns = np.fromiter(chain.from_iterable(row["indices"] for _, row in rows), np.int64)
    values = _matrix([list(chain.from_iterable(row["values"] for _, row in rows))])[0]
    order = np.argsort(np.arange(len(rows)).repeat(sizes) * width + columns, kind="stable")
    return sparse_features(width, np.cumsum([0, *sizes]), columns[order], values[order])


def _labels_event(op: Op, body: bodies.LabelsBody) -> Event:
    items = body["labels"]
    return Event(
        op,
        [str(item["id"]) for item in items],
        labels=[item["label"] for item in items],
        label_times=_times(items, "time"),
        args=_source_args(body) | ({} if body.get("create", True) else {"create": False}),
    )


def _source_args(body: Mapping[str, Any]) -> dict[str, Any]:
    return {} if body.get("source") is None else {"source": body["source"]}


def _edges_event(op: Op, body: Mapping[str, Any]) -> Event:
    """Build the event for edges, each a pair of ids and perhaps a type, and, in a deletion, the ids of nodes."""
    ids = list(map(str, body.get("nodes", ())))
    given = body.get("edges", ())
    link_types, edge_types = numbered_types([edge[2] if len(edge) > 2 else None for edge in given])
    others = [str(end) for edge in given for end in edge[:2]]
    edges = np.arange(len(ids), len(ids) + len(others), dtype=np.int32).reshape(-1, 2)
    return Event(op, ids, others=others, edges=edges, link_types=link_types, edge_types=edge_types)


def _predict_event(op: Op, body: bodies.PredictBody) -> Event:
    """Build a `predict` event for ids, or a `what-if` event for whole nodes."""
    if ("ids" in body) == ("nodes" in body):
        raise Refused("A query takes either ids (stored nodes) or nodes (scored and not stored); send one.")
    if "nodes" in body:
        return _nodes_event(Op.WHAT_IF, body)
    return Event(op, list(map(str, body["ids"])), args=_prediction_args(body))


def _classes_event(op: Op, body: bodies.ClassesBody) -> Event:
    check_texts(list(body["rename"]), "A label")
    check_labels(body["rename"].values())
    rename = {class_name(old): trimmed(new) for old, new in body["rename"].items()}
    return Event(op, args={"rename": rename})


# For each type of body, the function that builds its event.
_BUILDERS: dict[Any, Callable[[Op, Any], Event]] = {
    bodies.NodesBody: _nodes_event,
    bodies.LabelsBody: _labels_event,
    bodies.RevertBody: lambda op, body: Event(
        op, list(map(str, body.get("ids", ()))), args=_source_args(body)
    ),
    bodies.EdgesBody: _edges_event,
    bodies.DeleteBody: _edges_event,
    bodies.PredictBody: _predict_event,
    bodies.ClassesBody: _classes_event,
    bodies.EmptyBody: lambda op, body: Event(op),
}
