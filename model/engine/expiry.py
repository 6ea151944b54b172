"""The graph's clock, and the nodes that it has made old."""

from dataclasses import dataclass, field

import numpy as np

from ocgl.model.arrays import NO_NODES, Ints, kernel
from ocgl.model.graph.adjacency import LOW, SIZE, START
from ocgl.model.graph.graph import WITHDRAWN, Graph
from ocgl.schema.settings import Settings, seconds

WINDOW = 65_536  # nodes looked at for one entry
_WITNESSES = 15  # the latest arrivals that set the clock; it takes 8 of them to move it
_SKEW = 86_400  # a time further in the future is a mistake, and says nothing about the clock


@dataclass
class GraphClock:
    """The clock runs behind the log's own time by the median delay of the latest arrivals.

    Live, that is no delay; in a replayed history it is the history's time. A few mistaken times
    don't move a median, and the clock is never ahead of the real time.
    """

    delays: list[float] = field(default_factory=list)
    cursor: int = 0  # the node at which the next sweep starts
    skipped: float = 0  # nodes that small jumps of the clock have expired, less the arrivals since

    def arrived(self, at: float, times: np.ndarray) -> None:
        delays = [at - time for time in times[-_WITNESSES:].tolist() if time < at + _SKEW]
        self.delays = [*self.delays, *delays][-_WITNESSES:]
        self.skipped = max(self.skipped - len(times), 0)

    def clock(self, at: float) -> float:
        return at - max(sorted(self.delays)[len(self.delays) // 2], 0) if self.delays else at

    def sweep(
        self, graph: Graph, settings: Settings, at: float, limit: int, spare: bool
    ) -> tuple[Ints, Ints]:
        """What is `due` in the next window of nodes, at most `limit` of each sort."""
        expired, unlabelled = due(graph, settings, self.clock(at), self.cursor, self.cursor + WINDOW, spare)
        if max(len(expired), len(unlabelled)) <= limit:
            self.cursor = self.cursor + WINDOW if self.cursor + WINDOW < len(graph.ids) else 0
        return expired[:limit], unlabelled[:limit]


def due(
    graph: Graph, settings: Settings, clock: float, start: int = 0, end: int | None = None, spare: bool = True
) -> tuple[Ints, Ints]:
    """Of the nodes from `start` to `end`, those to delete and those that get the default label.

    With `spare`, entities that still have edges are not deleted.
    """
    age = clock - graph.time[start:end]
    expired = unlabelled = NO_NODES
    if settings.retention:
        expired = start + np.flatnonzero((age > seconds(settings.retention)) & ~graph.held[start:end])
        if spare and len(expired):
            expired = expired[~graph.linked_entities(expired)]
    if settings.default_label:
        waiting = (graph.label[start:end] < 0) & (graph.version[start:end] != 0)
        waiting &= age >= seconds(settings.default_label.after)
        waiting[expired - start] = False
        if len(unlabelled := start + np.flatnonzero(waiting)):
            unlabelled = unlabelled[
                (graph.kind[unlabelled] == 0) & (graph.label_origin[unlabelled] != WITHDRAWN)
            ]
    return expired, unlabelled


def expiring(graph: Graph, retention: str, clock: float, nodes: Ints) -> Ints:
    """Those of the nodes that the retention deletes."""
    nodes = nodes[clock - graph.time[nodes] > seconds(retention)]
    return nodes[~graph.held[nodes] & ~graph.linked_entities(nodes)] if len(nodes) else nodes


def preview(graph: Graph, settings: Settings, clock: float) -> tuple[int, int]:
    """How many nodes these settings would delete, with the entities that follow, and give the default label."""
    expired, unlabelled = due(graph, settings, clock)
    staying = np.ones(len(graph.time), np.bool_)
    staying[expired] = False
    old, _ = due(graph, settings, clock, spare=False)
    lists = graph.edges.neighbors
    return len(expired) + _orphans(lists.heads, lists.items, old[staying[old]], staying), len(unlabelled)


@kernel
def _orphans(heads: Ints, items: Ints, nodes: Ints, staying: np.ndarray) -> int:
    """How many of the nodes have no neighbour that is staying."""
    count = len(nodes)
    for node in nodes:
        for place in range(heads[node, START], heads[node, START] + heads[node, SIZE]):
            if staying[items[place] & LOW]:
                count -= 1
                break
    return count
