"""Finds, with bounded work, the newest nodes that are linked with a labelled node or share a link with it.

A *hub* is the node through which they are reached: the labelled node itself, or one of its neighbours.

Alerts use this in every write with a watched label, so it keeps an index by time. The review queue walks the same two
hops without one (`review/candidates.py`), since it ranks by the strength of the ties, and only when it is asked.
"""

from collections.abc import Callable, Generator, Iterator

import numpy as np

from ocgl.model.arrays import Ints, kernel
from ocgl.model.graph.graph import Graph
from ocgl.model.graph.links import RELATIONS
from ocgl.model.graph.timelines import Timeline, Timelines, member_at, relations_at

# The links of each type and direction that are followed from a node. `boosted` reads as many at the default fan-out,
# so the two then share their timelines.
_LINKS = 30
_NEWEST = 256  # members of a hub for each relation; more would make each label beside a large hub slower
_HUBS_PER_SLICE = 256  # which takes a few milliseconds at most
# The timelines are updated once in this many writes, since that has a fixed cost which a single arrival shouldn't pay.
_WRITES_PER_UPDATE = 64


class Nearby:
    """Follows one graph with timelines, which are a function of the graph and are never stored."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._timelines = graph, Timelines.shared(graph, _LINKS, timed=True)
        self._writes = 0

    def build(self, count: int) -> Iterator[None]:
        """Index `count` more of the nodes that the graph had before. `around` would do all that is left at once."""
        return self._timelines.build(count)

    def keep_up(self) -> Iterator[None]:
        """Note a write, and index the changes now and then, so that no label finds a large backlog."""
        if self._writes % _WRITES_PER_UPDATE == 0:
            yield from self.build(0)
        self._writes += 1

    def around(
        self, labelled: Ints, wanted: Callable[[Ints], np.ndarray], limit: int
    ) -> Generator[None, None, tuple[Ints, Ints]]:
        """Return up to `limit` distinct nodes around the `labelled` ones, and for each the one that it is near.

        The members of smaller hubs come first, since a shared card says more than a shared country. Among those of
        equally large hubs the newest come first. `wanted` returns which of some nodes may be listed.
        """
        graph, timelines = self._graph, self._timelines
        yield from timelines.update()
        links = timelines.links_of(labelled)
        hubs, first = np.unique(np.append(labelled, links.others), return_index=True)
        causes = np.append(labelled, labelled.repeat(np.diff(links.starts)))[first]
        degrees = graph.degrees(hubs)
        order = np.argsort(degrees, kind="stable")
        nodes = places = np.empty(0, np.int64)  # the places are those of the nodes' hubs
        for start in range(0, len(order), _HUBS_PER_SLICE):
            part = order[start : start + _HUBS_PER_SLICE]
            counts = relations_at(timelines.arrivals, hubs[part], RELATIONS)
            found, rows = _newest_members(timelines.arrivals, hubs[part], counts)
            kept = np.flatnonzero(wanted(found) & ~np.isin(found, nodes))
            kept = kept[np.unique(found[kept], return_index=True)[1]]  # each through its smallest hub
            nodes, places = np.append(nodes, found[kept]), np.append(places, part[rows[kept]])
            if len(nodes) >= limit:
                break
            yield
        best = np.lexsort((-graph.time[nodes], degrees[places]))[:limit]
        return nodes[best], causes[places[best]]


@kernel
def _newest_members(timeline: Timeline, hubs: Ints, counts: np.ndarray) -> tuple[Ints, Ints]:
    """Return the newest members of each hub's timelines, whose lengths are `counts`, and the row of each one's hub."""
    total = 0
    for count in counts.ravel():
        total += min(count, _NEWEST)
    members, rows, n = np.empty(total, np.int64), np.empty(total, np.int64), 0
    for row, hub in enumerate(hubs):
        end = 0
        for count in counts[row]:
            end += count
            for index in range(end - min(count, _NEWEST), end):
                members[n], rows[n] = member_at(timeline, hub, index), row
                n += 1
    return members, rows
