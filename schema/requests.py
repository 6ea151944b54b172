"""Turns a JSON body into its event."""

import types
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache
from itertools import chain
from struct import Struct
from struct import error as NotANumber
from typing import Any

import numpy as np
import orjson
from pydantic import TypeAdapter

from ocgl.schema import bodies, limits
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.event import NO_EDGES, Event, checked
from ocgl.schema.features import Features, dense_features, named_features, sparse_features
from ocgl.schema.labels import check_labels, check_texts, class_name, trimmed
from ocgl.schema.validation import validated


def _args(body: Any) -> dict[str, Any]:
    return {name: body[name] for name in ("top_k", "explain", "merge") if body.get(name)}


def _nodes(body: Any, op: str = "nodes") -> Event:
    nodes = body["nodes"]
    ids = [str(node["id"]) for node in nodes]
    labels = [node.get("label") for node in nodes]
    times = [node.get("time") for node in nodes]
    neighbors = [node.get("neighbors") or () for node in nodes]
    others = list(map(str, chain.from_iterable(neighbors)))
    edges = NO_EDGES
    if others:
        edges = np.empty((len(others), 2), np.int32)
        edges[:, 0] = np.arange(len(ids)).repeat(list(map(len, neighbors)))
        edges[:, 1] = np.arange(len(ids), len(ids) + len(others))
    times = [time.timestamp() if isinstance(time, datetime) else time for time in times]
    features = _features(ids, [node.get("features") or None for node in nodes], body.get("merge", False))
    kinds = _unless_none([node.get("kind") for node in nodes])
    return Event(
        op, ids, features, _unless_none(labels), _unless_none(times), others, edges, _args(body), kinds
    )


def _unless_none(column: list[Any]) -> Sequence[Any]:
    return () if column.count(None) == len(column) else column


def _features(ids: list[str], given: list[Any], merge: bool) -> Features | None:
    dense, sparse, named = [], [], []
    width = None  # 0 for names
    for place, row in enumerate(given):
        if row is None:
            continue
        if isinstance(row, list):
            dense.append(place)
            size = len(row)
        elif isinstance(row.get("indices"), list):
            sparse.append(place)
            size = row["size"]
        else:
            named.append(place)
            size = 0
        if not (named or 0 < size <= limits.FEATURES):
            raise Refused(
                f"Node {quoted(ids[place])}: features takes 1 to {limits.FEATURES:,} values, not {size:,}."
            )
        if named and (dense or sparse):
            raise Refused(
                f"Node {quoted(ids[place])}: features mixes names and vectors; a graph takes one kind."
            )
        if width is None:
            width = size
        if size != width:
            raise Refused(
                f"Node {quoted(ids[place])}: features has {size:,} values, but an earlier node of this request "
                f"has {width:,}; send the same width for all, with null for a missing value."
            )
    if width is None:
        return None
    groups = []
    if named:
        groups.append((named, named_features([given[place] for place in named], keep_nulls=merge)))
    if dense:
        groups.append((dense, dense_features(_matrix([given[place] for place in dense]))))
    if sparse:
        groups.append((sparse, _sparse(width, [(ids[place], given[place]) for place in sparse])))
    records: list[bytes | None] = [None] * len(given)
    for places, features in groups:
        for place, record in zip(places, features.records, strict=True):
            records[place] = record
    return Features(groups[0][1].spelling, width, records)


def _matrix(rows: list[list[float | None]]) -> np.ndarray:
    """[rows, width]. `struct` reads Python floats several times as fast as NumPy, but not None."""
    pack = Struct(f"{len(rows[0])}d").pack
    try:
        return np.frombuffer(b"".join([pack(*row) for row in rows])).reshape(len(rows), len(rows[0]))
    except NotANumber:
        return np.array(rows, np.float64)


def _sparse(width: int, rows: list[tuple[str, bodies.SparseVector]]) -> Features:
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


def _labels(body: bodies.LabelsBody) -> Event:
    items = body["labels"]
    return Event("labels", [str(item["id"]) for item in items], labels=[item["label"] for item in items])


def _edges(body: Any, op: str = "edges") -> Event:
    ids = list(map(str, body.get("nodes", ())))
    others = list(map(str, chain.from_iterable(body.get("edges", ()))))
    edges = np.arange(len(ids), len(ids) + len(others), dtype=np.int32).reshape(-1, 2)
    return Event(op, ids, others=others, edges=edges)


def _predict(body: bodies.PredictBody) -> Event:
    if ("ids" in body) == ("nodes" in body):
        raise Refused("A query takes either ids (stored nodes) or nodes (scored and not stored); send one.")
    if "nodes" in body:
        return _nodes(body, "what-if")
    return Event("predict", list(map(str, body["ids"])), args=_args(body))


def _classes(body: bodies.ClassesBody) -> Event:
    check_texts(list(body["rename"]), "A label")
    check_labels(body["rename"].values())
    rename = {class_name(old): trimmed(new) for old, new in body["rename"].items()}
    return Event("classes", args={"rename": rename})


BODIES: dict[str, tuple[Any, Callable[[Any], Event]]] = {
    "nodes": (bodies.NodesBody, _nodes),
    "labels": (bodies.LabelsBody, _labels),
    "edges": (bodies.EdgesBody, _edges),
    "delete": (bodies.DeleteBody, lambda body: _edges(body, "delete")),
    "predict": (bodies.PredictBody, _predict),
    "classes": (bodies.ClassesBody, _classes),
    "flush": (bodies.EmptyBody, lambda body: Event("flush")),
    "resume": (bodies.EmptyBody, lambda body: Event("resume")),
}


@cache
def validator(op: str | None, frame: bool = False) -> Callable[[bytes], Any]:
    if op is None:
        return TypeAdapter(bodies.FrameHead).validate_json
    body = BODIES[op][0]
    if frame:
        body = bodies.strict(types.new_class("Frame", (body, bodies.FrameHead)))
    return TypeAdapter(body).validate_json


def frame_head(frame: bytes) -> bodies.FrameHead:
    head = validated(validator(None, True), frame)
    with suppress(TypeError):
        if len(orjson.dumps(head.get("ref"))) <= limits.REF_BYTES:
            return head
    raise Refused(f"ref takes at most {limits.REF_BYTES:,} bytes; use a short string or a 64-bit integer.")


def parse(op: Any, body: bytes, frame: bool = False) -> Event:
    """The checked event for the JSON body of a route, or for a frame."""
    if not (isinstance(op, str) and op in BODIES):
        raise Refused(f"op must be one of {', '.join(BODIES)}.")
    return checked(BODIES[op][1](validated(validator(op, frame), body or b"{}")))
