"""Finds the nodes of a write that seem meant to have a link which they don't get, and so miss its history."""

from collections.abc import Iterator
from itertools import islice

from ocgl.model.arrays import Ints
from ocgl.model.engine.state import GraphState
from ocgl.schema.errors import quoted
from ocgl.schema.event import Event

_CHECKED = 256  # nodes and edges of an entry; a program that makes such a mistake makes it in all of them


def missed_links(state: GraphState, event: Event, nodes: Ints) -> Iterator[tuple[str, str]]:
    """Yield each warning about a write whose nodes and edges are stored, with the id that it is about."""
    if state.graph.links:
        yield from _without_prefix(state, event)
        yield from _among_features(state, event, nodes)


def _without_prefix(state: GraphState, event: Event) -> Iterator[tuple[str, str]]:
    """Find links to `v4` where the graph has `seller:v4`, as loading a table names it."""
    others = list(islice(event.others, _CHECKED))
    if all(":" in other for other in others):
        return
    sent = len(event.ids)
    edges = zip(event.edges[:_CHECKED].tolist(), event.edge_types[:_CHECKED].tolist(), strict=False)
    for (start, end), place in edges:
        if place >= 0 and start < sent <= end < sent + len(others):
            node, other = event.ids[start], others[end - sent]
            if (meant := f"{event.link_types[place]}:{other}") in state.graph.numbers:
                warning = (
                    f"Node {quoted(node)} links to {quoted(other)}, which lacks the history of {quoted(meant)}; "
                    "if you meant that node, send its whole id."
                )
                yield warning, node


def _among_features(state: GraphState, event: Event, nodes: Ints) -> Iterator[tuple[str, str]]:
    """Find features that have the name of a link type, in nodes without such a link."""
    graph = state.graph
    names = [name for name in graph.links.types.numbers if name in state.layout.names]
    if not (names and event.features):
        return
    for node, number, row in zip(event.ids, nodes[:_CHECKED].tolist(), event.features.rows, strict=False):
        if row and not graph.kind[number]:
            links = graph.links.outgoing(number, 1)
            for name in names:
                if row.get(name) is not None and name not in links:
                    warning = (
                        f"Node {quoted(node)} has {quoted(name)} as a feature, but the graph has links of that "
                        "type; send it under links, or the node gets no history from it."
                    )
                    yield warning, node
