"""Turns an event's edges into the batches in which the graph takes them, with their types as the graph's numbers."""

from collections.abc import Callable, Iterator
from itertools import chain, islice

import numpy as np

from ocgl.model.arrays import Ints
from ocgl.model.graph.graph import Graph
from ocgl.model.graph.links import UNTYPED
from ocgl.schema.event import Event
from ocgl.schema.operations import Op

SLICE = 16_384  # ids or edges between two yields; with more, queries would wait longer behind a large write

# The nodes that edges come from, those that they point at, and their types. None means that all are untyped.
EdgeBatch = tuple[Ints, Ints, Ints | None]


def id_slices(event: Event) -> Iterator[list[str]]:
    """Yield an event's `ids` and then its `others`, a slice at a time."""
    ids = chain(event.ids, event.others)
    while part := list(islice(ids, SLICE)):
        yield part


def _batches(graph: Graph, event: Event, nodes: Ints, number: Callable[[str], int]) -> Iterator[EdgeBatch]:
    """Yield an event's edges, a slice at a time. The caller applies each batch before it asks for the next.

    Among nodes, an untyped edge to a node that links of exactly one type point at becomes a link of that type. The
    event's own links come first, so that they count for this.

    Args:
        graph: The graph that the edges are for.
        event: The write or query.
        nodes: The nodes of the event's `ids` and `others`.
        number: Returns the number for a type's name.
    """
    untyped = event.edges
    if len(event.edge_types):
        typed = event.edge_types >= 0
        edges, places, untyped = event.edges[typed], event.edge_types[typed], event.edges[~typed]
        for start in range(0, len(edges), SLICE):
            pairs, used = nodes[edges[start : start + SLICE]], places[start : start + SLICE]
            numbers = np.zeros(len(event.link_types), np.int64)
            for place in np.flatnonzero(np.bincount(used)).tolist():
                numbers[place] = number(event.link_types[place])
            yield pairs[:, 0], pairs[:, 1], numbers[used]
    for start in range(0, len(untyped), SLICE):
        pairs = nodes[untyped[start : start + SLICE]]
        infers = graph.links and event.op in (Op.NODES, Op.WHAT_IF)
        yield pairs[:, 0], pairs[:, 1], graph.links.sole_types(pairs[:, 1]) if infers else None


def added_batches(graph: Graph, event: Event, nodes: Ints) -> Iterator[EdgeBatch]:
    """Yield the edges that a write adds. A new type gets a number."""
    return _batches(graph, event, nodes, graph.links.types.number)


def supposed_batches(graph: Graph, event: Event, nodes: Ints) -> Iterator[EdgeBatch]:
    """Yield the edges of a what-if query. No model has learned of a new type, so its links are untyped edges."""
    return _batches(graph, event, nodes, lambda name: graph.links.types.numbers.get(name, UNTYPED))


def deleted_batches(graph: Graph, event: Event, nodes: Ints) -> Iterator[EdgeBatch]:
    """Yield the edges that a write deletes, without those whose nodes (-1) or type the graph doesn't have."""
    for a, b, types in _batches(graph, event, nodes, lambda name: graph.links.types.numbers.get(name, -1)):
        known = (a >= 0) & (b >= 0) & (types is None or types >= 0)
        yield a[known], b[known], None if types is None else types[known]
