"""Answers to queries. None of them changes the engine."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from ocgl.model.arrays import Ints
from ocgl.model.engine import inspection
from ocgl.model.engine.expiry import preview
from ocgl.model.engine.predictions import described
from ocgl.model.engine.writes import Reply, latest
from ocgl.model.features.records import WHAT_IF
from ocgl.schema.archive import record_names
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.event import Event
from ocgl.schema.features import spelled
from ocgl.schema.labels import class_name, trimmed
from ocgl.schema.settings import Settings

if TYPE_CHECKING:
    from ocgl.model.engine.engine import Engine

_UNKNOWN = {"label": None, "confidence": None, "error": "unknown node"}
_NEIGHBORS = 100
_PAGE_VALUES = 2_000_000  # feature values in one page of nodes


def predict(engine: "Engine", queries: Sequence[Event]) -> list[Reply]:
    """Stored nodes' predictions, for several queries in one pass."""
    graph = engine.graph
    nodes = graph.find([node for query in queries for node in query.ids])
    complete = -1 not in nodes.tolist()
    if complete:
        probabilities = engine.probabilities(nodes)
    else:
        probabilities = np.zeros((len(nodes), len(graph.classes)), np.float32)
        probabilities[nodes >= 0] = engine.probabilities(nodes[nodes >= 0])
    replies, end = [], 0
    for query in queries:
        part = slice(end, end := end + len(query.ids))
        reply = described(graph.classes, query.ids, probabilities[part], query.args.get("top_k"))
        predictions = reply["predictions"]
        for place in () if complete else np.flatnonzero(nodes[part] < 0).tolist():
            predictions[place] = {"id": query.ids[place], **_UNKNOWN}
        if query.args.get("explain") and "warning" not in reply:
            for prediction, node, row in zip(
                predictions, nodes[part].tolist(), probabilities[part], strict=True
            ):
                if node >= 0:
                    prediction["explanation"] = _explanation(engine, node, row)
        replies.append(reply)
    return replies


def _explanation(engine: "Engine", node: int, probabilities: np.ndarray) -> dict[str, Any] | None:
    """The learner's explanation. Where the live calibration has lowered the score, its parts shrink with it."""
    model = engine.models.serving()
    why = model.learner.explain(model.view, node, int(probabilities.argmax()))
    second, first = np.sort(probabilities)[-2:].tolist()
    if why and engine.calibration.sharpness < 1 and why.get("score") and second:
        factor = math.log(first / second) / why["score"]
        why["parts"] = {name: factor * part for name, part in why["parts"].items()}
        for scored in (why, *why["neighbors"]):
            scored["score"] *= factor
    return why


def _what_if(engine: "Engine", query: Event) -> Reply:
    engine.layout.extended(query)
    with _supposing(engine, query):
        return predict(engine, [query])[0]


@contextmanager
def _supposing(engine: "Engine", query: Event) -> Iterator[None]:
    """Put the query's nodes into the graph, and take them out again.

    The graph's arrays depend only on what it holds, not on how it got there, so no trace is left.
    """
    graph, unfolded, size = engine.graph, engine.records.unfolded, len(engine.graph.ids)
    nodes, created = graph.add([*query.ids, *query.others])
    edges = graph.link(*nodes[query.edges].T)
    featured, records = latest(nodes, query.features.records if query.features else ())
    versions, graph.version[featured] = graph.version[featured], WHAT_IF
    names = record_names(graph.version[featured], featured)
    unfolded.update(zip(names, records, strict=True))
    engine.models.drop(featured)
    try:
        yield
    finally:
        engine.models.drop(featured)
        for name in names:
            del unfolded[name]
        graph.version[featured] = versions
        graph.unlink(*edges)
        graph.release(np.array(created, np.int64))
        if len(graph.ids) > size:  # then every free place was taken, and is free again
            del graph.ids[size:]
            graph.free = sorted(node for node in graph.free if node < size)


def _status(engine: "Engine", query: Event) -> Reply:
    graph, models = engine.graph, engine.models
    classes = graph.classes
    successor = models.successor
    return {
        "settings": engine.settings.model_dump(),
        "nodes": len(graph.numbers),
        "edges": graph.edges.count,
        "labelled": int(classes.stored_sizes.sum()),
        "featureless": len(graph.numbers) - graph.featured,
        "held": int(np.count_nonzero(graph.held)),
        "classes": [classes.labels[c] for c in np.flatnonzero(classes.stored_sizes)],
        "class_sizes": classes.stored_sizes[classes.stored_sizes > 0].tolist(),
        "features": engine.layout.names or engine.layout.size or None,
        "applied": engine.offset,
        "clock": engine.aging.clock(engine.at),
        "relearning": (successor.cursor or 0) / max(len(graph.ids), 1) if successor else None,
        "error": models.failure,
        **engine.quality.report(graph, models.current.learner if models.current else None),
    }


def _preview(engine: "Engine", query: Event) -> Reply:
    graph, settings = engine.graph, Settings(**query.args["settings"])
    expiring, defaulting = preview(graph, settings, engine.aging.clock(time.time()))
    return {"nodes": len(graph.numbers), "expiring": expiring, "defaulting": defaulting}


def _records(engine: "Engine", nodes: Ints) -> list[dict[str, Any]]:
    graph, layout = engine.graph, engine.layout
    featured = nodes[graph.version[nodes] != 0]
    features = {
        node: spelled(record, layout.spelling or "dense", layout.size)
        for node, record in zip(featured.tolist(), engine.records.read(featured), strict=True)
    }
    ids = [str(graph.ids[node]) for node in nodes]
    predictions = engine.models.current and predict(engine, [Event("predict", ids)])[0]["predictions"]
    return [
        {
            "id": ids[place],
            "features": features.get(node),
            "label": graph.classes.label(graph.label[node]),
            "time": float(graph.time[node]) if graph.sent[node] else None,
            "kind": graph.kinds.names[graph.kind[node]],
            "degree": len(graph.edges.neighbors[node]),
            "neighbors": [graph.ids[other] for other in graph.neighbors(node, _NEIGHBORS).tolist()],
            "prediction": predictions and predictions[place],
        }
        for place, node in enumerate(nodes.tolist())
    ]


def known(engine: "Engine", query: Event) -> Ints:
    nodes = engine.graph.find(query.ids)
    if nodes[0] < 0:
        raise Refused(f"There is no node {quoted(query.ids[0])} in this graph.", 404)
    return nodes


def _node(engine: "Engine", query: Event) -> Reply:
    return _records(engine, known(engine, query))[0]


def _page(engine: "Engine", query: Event) -> Reply:
    """The cursor is a node's number, which it keeps for life, so writes don't shift the pages."""
    graph, args = engine.graph, query.args
    start = args.get("cursor", 0)
    limit = min(args.get("limit", 100), _PAGE_VALUES // max(engine.layout.size, 1))
    if args.get("label") is None:
        alive = (node for node in range(start, len(graph.ids)) if graph.ids[node] is not None)
        nodes = np.array(list(islice(alive, limit + 1)), np.int64)
    else:
        label, numbers = args["label"], graph.classes.numbers
        if class_name(label) not in numbers:
            label, _ = graph.classes.meant(trimmed(label))
        number = numbers.get(class_name(label), len(graph.classes))
        nodes = start + np.flatnonzero(graph.label[start:] == number)[: limit + 1]
    if args.get("ids_only"):
        found = [{"id": graph.ids[node]} for node in nodes[:limit].tolist()]
    else:
        found = _records(engine, nodes[:limit])
    return {"nodes": found, "cursor": str(nodes[limit]) if len(nodes) > limit else None}


READS: dict[str, Callable[["Engine", Event], Reply]] = {
    "what-if": _what_if,
    "status": _status,
    "preview": _preview,
    "shape": lambda engine, query: {"shape": engine.shape.to_bytes().decode()},
    "node": _node,
    "page": _page,
    "uncertain": inspection.uncertain,
    "history": lambda engine, query: engine.quality.course(),
    "neighborhood": lambda engine, query: inspection.neighborhood(engine, int(known(engine, query)[0])),
}
