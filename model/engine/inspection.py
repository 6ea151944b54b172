"""The queries for looking into a graph: its stored nodes, and a node's surroundings."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np

from ocgl.model.arrays import NO_NODES, Ints
from ocgl.model.engine.deciding import decision_of
from ocgl.model.engine.predictions import predict_stored
from ocgl.model.engine.state import GraphState
from ocgl.model.graph.graph import Graph
from ocgl.schema import values
from ocgl.schema.event import Event
from ocgl.schema.features import spelled
from ocgl.schema.graph_schema import resolved
from ocgl.schema.labels import class_name, trimmed
from ocgl.schema.layout import FeatureLayout
from ocgl.schema.operations import Op
from ocgl.schema.replies import Neighbor
from ocgl.schema.results import (
    IdPage,
    NodeDetails,
    NodeLookup,
    NodeNotFound,
    NodePage,
    PredictionBatch,
    SampledNeighborhood,
)

_LISTED_NEIGHBORS = 100  # of a stored node, and of each type of its links; a hub may have millions
_PAGE_NODES = 100  # in a page, unless the query sets a limit
# A page of whole nodes holds at most this many values, which bounds the reply. So wide vectors and texts shorten it.
_PAGE_VALUES = 2_000_000
_SCANNED_NODES = 4_096  # that a page's filters look at in one step; most pages need only one
_DRAWN_NODES = 30, 120  # at the first and second hop of a neighbourhood; more would clutter a drawing
_SEARCHED_NEIGHBORS = 256  # of each drawn node, for labelled ones; as many as an explanation searches
_MEASURED_ARRIVALS = 128  # for the mean sample sizes; few enough to measure at every scrape of the metrics


def node(state: GraphState, query: Event) -> NodeLookup:
    """Return what is stored about the query's node, with its present prediction."""
    details, predictions = _details(state, np.array([_node_of(state.graph, query.ids[0])]))
    return NodeLookup(next(details), predictions)


def page(state: GraphState, query: Event) -> NodePage | IdPage:
    """Return a page of all nodes, or of those that pass the query's filters.

    The cursor is a node's number or, with `linked_to`, its rank among that node's neighbours. It keeps either
    for life, so writes don't shift the pages.
    """
    graph, args = state.graph, resolved(state.schema(), query).args
    limit = args.get("limit", _PAGE_NODES)
    if not args.get("ids_only"):
        limit = min(limit, max(_PAGE_VALUES // max(state.layout.most_values, 1), 1))
    nodes = cursors = NO_NODES
    for candidates, positions in _candidates(graph, args.get("cursor", 0), args.get("linked_to")):
        passing = _passing(graph, candidates, args)
        nodes, cursors = np.append(nodes, candidates[passing]), np.append(cursors, positions[passing])
        if len(nodes) > limit:
            break
    next_node = None
    if len(nodes) > limit:
        next_node = max(int(cursors[limit]), int(cursors[0]) + 1)
        limit = int(np.searchsorted(cursors, next_node))  # neighbours of one rank stay on one page
    if args.get("ids_only"):
        return IdPage([graph.ids[number] for number in nodes[:limit].tolist()], next_node)
    return NodePage(*_details(state, nodes[:limit]), next_node)


def neighborhood(state: GraphState, query: Event) -> SampledNeighborhood:
    """Return the query's node and two hops of the neighbours that the model samples for it, nearest first.

    Labels are counted beyond that sample, and so further labelled neighbours take the room that it leaves.
    """
    graph, model = state.graph, state.models.current
    read = model.edges if model else graph.edges  # without the links that it ignores
    centre = _node_of(graph, query.ids[0])
    hops = {centre: 0}  # each node's distance from the centre
    edges = {}  # keyed by both ends, so that an edge occurs once
    for hop, (sampled, drawn) in enumerate(zip(_fanouts(state), _DRAWN_NODES, strict=True), 1):
        sources = [number for number, distance in hops.items() if distance == hop - 1]
        for source in sources:
            others = read.neighbors_of(source, _SEARCHED_NEIGHBORS)
            others = others[others != centre]
            others = others[(np.arange(len(others)) < sampled) | (graph.label[others] >= 0)]
            for other in others[: drawn // len(sources)].tolist():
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


def _node_of(graph: Graph, name: str) -> int:
    number = graph.numbers.get(name)
    if number is None:
        raise NodeNotFound(name)
    return number


def _candidates(graph: Graph, cursor: int, linked_to: str | None) -> Iterator[tuple[Ints, Ints]]:
    """Yield all nodes, or one node's neighbours, from a cursor on: a stretch of them at a time, with their cursors."""
    if linked_to is not None:
        yield from graph.edges.neighbors_from(_node_of(graph, linked_to), cursor, _SCANNED_NODES)
        return
    for start in range(cursor, len(graph.ids), _SCANNED_NODES):
        nodes = np.arange(start, min(start + _SCANNED_NODES, len(graph.ids)))
        nodes = nodes[graph.in_use(nodes)]
        yield nodes, nodes


def _passing(graph: Graph, nodes: Ints, args: Mapping[str, Any]) -> np.ndarray:
    """Return which nodes pass a page's filters `label`, `unlabelled` and `entities`."""
    passing = np.ones(len(nodes), np.bool_)
    if (label := args.get("label")) is not None:
        wanted = graph.classes.find(label if class_name(label) in graph.classes.numbers else trimmed(label))
        passing &= (graph.label[nodes] == wanted) & (wanted >= 0)  # an unknown label matches no node
    if args.get("unlabelled"):
        passing &= graph.label[nodes] < 0
    if not args.get("entities", True):
        passing &= ~graph.entities(nodes)
    return passing


def _with_features(details: NodeDetails, record: bytes | None, layout: FeatureLayout) -> NodeDetails:
    """Return a node's details with the features and the texts of its record."""
    stored = None if record is None else spelled(record, layout.spelling or "dense", layout.size)
    if not (isinstance(stored, dict) and any(map(values.is_text_key, stored))):
        return replace(details, features=stored)
    features = {key: value for key, value in stored.items() if not values.is_text_key(key)}
    text = {values.text_name(key): stored[key] for key in stored if key not in features}
    return replace(details, features=features or None, text=text)


def _node_details(state: GraphState, number: int) -> NodeDetails:
    """Return a node's details without its features and texts."""
    graph = state.graph
    links, label = graph.links.outgoing(number, _LISTED_NEIGHBORS), graph.classes.label(graph.label[number])
    return NodeDetails(
        id=str(graph.ids[number]),
        features=None,
        text=None,
        label=label,
        label_time=None if label is None else float(graph.label_time[number]),
        label_source=None if label is None else graph.label_source(number),
        time=float(graph.time[number]) if graph.sent[number] else None,
        kind=graph.kinds.names[graph.kind[number]],
        degree=len(graph.edges.neighbors[number]),
        neighbors=[graph.ids[other] for other in graph.neighbors(number, _LISTED_NEIGHBORS).tolist()],
        links={name: [graph.ids[other] for other in others.tolist()] for name, others in links.items()},
        decision=decision_of(state, number),
    )


def _details(state: GraphState, nodes: Ints) -> tuple[Iterator[NodeDetails], PredictionBatch | None]:
    """Return what is stored about the nodes, and their predictions if the graph has a model.

    All is read now, but a node's record is decoded only when its turn comes.
    """
    graph, layout = state.graph, state.layout
    featured = nodes[graph.version[nodes] != 0]
    records = dict(zip(featured.tolist(), state.records.read(featured), strict=True))
    details = [_node_details(state, number) for number in nodes.tolist()]
    whole = map(_with_features, details, map(records.get, nodes.tolist()), repeat(layout))
    if not state.models.current:
        return whole, None
    query = Event(Op.PREDICT, [one.id for one in details])
    return whole, predict_stored(graph, state.models, [query])[0]
