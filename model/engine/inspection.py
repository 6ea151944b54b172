"""The queries for looking into a graph: its stored nodes, the least certain ones, and a node's surroundings."""

from itertools import islice

import numpy as np

from ocgl.model.arrays import Ints
from ocgl.model.engine.predictions import DIGITS, predict_stored
from ocgl.model.engine.state import GraphState
from ocgl.model.graph.graph import Graph
from ocgl.schema.event import Event
from ocgl.schema.features import spelled
from ocgl.schema.labels import Label, class_name, trimmed
from ocgl.schema.operations import Op
from ocgl.schema.replies import Neighbor, Prediction
from ocgl.schema.results import (
    IdPage,
    NodeDetails,
    NodeLookup,
    NodeNotFound,
    NodePage,
    PredictionBatch,
    SampledNeighborhood,
    UncertainNodes,
)

_LISTED_NEIGHBORS = 100  # of a stored node; a hub may have millions
_PAGE_NODES = 100  # in a page, unless the query sets a limit
_PAGE_VALUES = 2_000_000  # feature values in a page; wide vectors make pages shorter, which bounds the reply
_DRAWN_NODES = 30, 120  # at the first and second hop of a neighbourhood; more would clutter a drawing
_MEASURED_ARRIVALS = 128  # for the mean sample sizes; few enough to measure at every scrape of the metrics


def node(state: GraphState, query: Event) -> NodeLookup:
    """Return what is stored about the query's node, with its present prediction."""
    details, predictions = _details(state, np.array([_queried_node(state.graph, query)]))
    return NodeLookup(details[0], predictions)


def page(state: GraphState, query: Event) -> NodePage | IdPage:
    """Return a page of all nodes, or of those with one label.

    The cursor is a node's number, which the node keeps for life, so writes don't shift the pages.
    """
    graph, args = state.graph, query.args
    limit = min(args.get("limit", _PAGE_NODES), _PAGE_VALUES // max(state.layout.size, 1))
    nodes = _next_nodes(graph, args.get("cursor", 0), limit + 1, args.get("label"))
    next_node = int(nodes[limit]) if len(nodes) > limit else None
    if args.get("ids_only"):
        return IdPage([graph.ids[number] for number in nodes[:limit].tolist()], next_node)
    return NodePage(*_details(state, nodes[:limit]), next_node)


def uncertain(state: GraphState, query: Event) -> UncertainNodes:
    """Return the recent arrivals that still have no label and were predicted with the lowest confidence."""
    graph, record = state.graph, state.models.track_record
    predicted, confidence = record.served.predicted, record.served.confidence
    nodes = np.unique(record.quality.latest_arrivals())
    nodes = nodes[(predicted[nodes] >= 0) & (graph.label[nodes] < 0) & (confidence[nodes] > 0)]
    nodes = nodes[np.argsort(confidence[nodes], kind="stable")[: query.args.get("limit")]]
    predictions = [
        Prediction(
            id=graph.ids[number],
            label=graph.classes.label(predicted[number]),
            confidence=round(float(confidence[number]), DIGITS),
        )
        for number in nodes.tolist()
    ]
    return UncertainNodes(predictions)


def neighborhood(state: GraphState, query: Event) -> SampledNeighborhood:
    """Return the query's node and two hops of the neighbours that the model samples for it, nearest first."""
    graph = state.graph
    centre = _queried_node(graph, query)
    hops = {centre: 0}  # each node's distance from the centre
    edges = {}  # keyed by both ends, so that an edge occurs once
    for hop, (sampled, drawn) in enumerate(zip(_fanouts(state), _DRAWN_NODES, strict=True), 1):
        sources = [number for number, distance in hops.items() if distance == hop - 1]
        for source in sources:
            fanout = min(sampled, drawn // len(sources))
            others = [other for other in graph.neighbors(source, fanout + 1).tolist() if other != centre]
            for other in others[:fanout]:
                hops.setdefault(other, hop)
                edges[frozenset((source, other))] = source, other
    degrees = graph.degrees(np.array(list(hops))).tolist()
    nodes = [
        Neighbor(
            id=str(graph.ids[number]), label=graph.classes.label(graph.label[number]), hops=hop, degree=degree
        )
        for (number, hop), degree in zip(hops.items(), degrees, strict=True)
    ]
    places = {number: place for place, number in enumerate(hops)}
    return SampledNeighborhood(nodes, [[places[a], places[b]] for a, b in edges.values()])


def sample_sizes(state: GraphState) -> list[float]:
    """Return the mean number of nodes at the first and the second hop of the latest arrivals' samples."""
    graph = state.graph
    first, second = _fanouts(state)
    nodes = state.models.track_record.quality.latest_arrivals()[-_MEASURED_ARRIVALS:].tolist()
    if not nodes:
        return []
    near = np.concatenate([graph.neighbors(number, first) for number in nodes])
    far = float((graph.degrees(near) - 1).clip(max=second).sum())
    return [len(near) / len(nodes), far / len(nodes)]


def _fanouts(state: GraphState) -> list[int]:
    """Return how many neighbours the model samples at each hop. No limit is given as the graph's size."""
    model = state.models.current
    fanouts = model.learner.fanouts() if model else (state.settings.fanout,) * 2
    return [len(state.graph.ids) if fanout is None else fanout for fanout in fanouts]


def _queried_node(graph: Graph, query: Event) -> int:
    number = graph.numbers.get(query.ids[0])
    if number is None:
        raise NodeNotFound(query.ids[0])
    return number


def _next_nodes(graph: Graph, start: int, count: int, label: Label | None) -> Ints:
    """Return the first `count` nodes from the number `start` on; with a `label`, only those that have it."""
    if label is None:
        in_use = (number for number in range(start, len(graph.ids)) if graph.ids[number] is not None)
        return np.array(list(islice(in_use, count)), np.int64)
    classes = graph.classes
    if class_name(label) not in classes.numbers:
        label, _ = classes.resolve(trimmed(label))
    wanted = classes.numbers.get(class_name(label), len(classes))  # an unknown label matches no node
    return start + np.flatnonzero(graph.label[start:] == wanted)[:count]


def _details(state: GraphState, nodes: Ints) -> tuple[list[NodeDetails], PredictionBatch | None]:
    """Return what is stored about the nodes, and their predictions if the graph has a model."""
    graph, layout = state.graph, state.layout
    featured = nodes[graph.version[nodes] != 0]
    features = {
        number: spelled(record, layout.spelling or "dense", layout.size)
        for number, record in zip(featured.tolist(), state.records.read(featured), strict=True)
    }
    details = [
        NodeDetails(
            id=graph.ids[number],
            features=features.get(number),
            label=graph.classes.label(graph.label[number]),
            time=float(graph.time[number]) if graph.sent[number] else None,
            kind=graph.kinds.names[graph.kind[number]],
            degree=degree,
            neighbors=[graph.ids[other] for other in graph.neighbors(number, _LISTED_NEIGHBORS).tolist()],
        )
        for number, degree in zip(nodes.tolist(), graph.degrees(nodes).tolist(), strict=True)
    ]
    if not state.models.current:
        return details, None
    query = Event(Op.PREDICT, [one.id for one in details])
    return details, predict_stored(graph, state.models, [query])[0]
