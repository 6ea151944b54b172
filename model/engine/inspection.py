"""Queries for a person who looks into a graph: what the model doubts, and what it sees around a node."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ocgl.model.engine.writes import Reply
from ocgl.schema.event import Event

if TYPE_CHECKING:
    from ocgl.model.engine.engine import Engine

_DRAWN = 30, 120  # the most nodes of a neighbourhood at each hop
_MEASURED = 128  # arrivals


def uncertain(engine: "Engine", query: Event) -> Reply:
    """Of the recent arrivals that still have no label, those that were served the lowest confidence."""
    graph, nodes = engine.graph, np.unique(engine.quality.latest())
    nodes = nodes[(graph.served[nodes] >= 0) & (graph.label[nodes] < 0) & (graph.confidence[nodes] > 0)]
    nodes = nodes[np.argsort(graph.confidence[nodes], kind="stable")[: query.args["limit"]]]
    return {
        "predictions": [
            {
                "id": graph.ids[node],
                "label": graph.classes.label(graph.served[node]),
                "confidence": round(float(graph.confidence[node]), 7),
            }
            for node in nodes.tolist()
        ]
    }


def _fanouts(engine: "Engine") -> list[int]:
    model = engine.models.current
    fanouts = model.learner.fanouts() if model else (engine.settings.fanout,) * 2
    return [len(engine.graph.ids) if fanout is None else fanout for fanout in fanouts]


def neighborhood(engine: "Engine", centre: int) -> Reply:
    """Two hops of the fixed sample, nearest first. Edges are pairs of places in `nodes`."""
    graph, hops, edges = engine.graph, {centre: 0}, {}
    for hop, (sampled, drawn) in enumerate(zip(_fanouts(engine), _DRAWN, strict=True), 1):
        sources = [node for node, distance in hops.items() if distance == hop - 1]
        for node in sources:
            fanout = min(sampled, drawn // len(sources))
            others = [other for other in graph.neighbors(node, fanout + 1).tolist() if other != centre]
            for other in others[:fanout]:
                hops.setdefault(other, hop)
                edges[frozenset((node, other))] = node, other
    places = {node: place for place, node in enumerate(hops)}
    nodes: list[dict[str, Any]] = [
        {
            "id": graph.ids[node],
            "label": graph.classes.label(graph.label[node]),
            "hops": hop,
            "degree": len(graph.edges.neighbors[node]),
        }
        for node, hop in hops.items()
    ]
    return {"nodes": nodes, "edges": [[places[a], places[b]] for a, b in edges.values()]}


def sampled_sizes(engine: "Engine") -> list[float]:
    """The mean number of nodes at the first and second hop of the latest arrivals' samples."""
    graph, (first, second) = engine.graph, _fanouts(engine)
    nodes = engine.quality.latest()[-_MEASURED:].tolist()
    if not nodes:
        return []
    near = np.concatenate([graph.neighbors(node, first) for node in nodes])
    return [len(near) / len(nodes), float((graph.degrees(near) - 1).clip(max=second).sum()) / len(nodes)]
