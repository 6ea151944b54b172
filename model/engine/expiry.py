"""The graph's clock, and the search for nodes that are due to expire or to get the default label."""

import math
from dataclasses import dataclass, field

import numpy as np

from ocgl.model.arrays import NO_NODES, Ints
from ocgl.model.graph.graph import Graph
from ocgl.model.graph.label_history import JUST_AFTER, WITHDRAWN
from ocgl.schema.settings import Settings, seconds

_SCANNED_NODES = 65_536  # that one entry looks at, so that a write's cost doesn't grow with the graph
_CLOCK_ARRIVALS = 15  # the latest arrivals, which set the clock; it takes 8 of them to move it
_MAX_SKEW = 86_400  # seconds; a time further in the future is a mistake, and doesn't set the clock
# A node that is sent within this many seconds of its time is live. Its prediction is the one that was acted on,
# even if a queue let a few later labels overtake it.
_LIVE_SECONDS = 900


@dataclass
class GraphClock:
    """The graph's own time, by which its nodes age. The fields' names are those in a checkpoint.

    It runs behind the time of the log by the median delay of the latest arrivals. With live data there is no
    delay, and in a replayed history the clock shows the history's time. A few mistaken times don't move a median,
    and the clock is never ahead of the real time.
    """

    delays: list[float] = field(default_factory=list)  # seconds from each node's own time to its arrival
    cursor: int = 0  # the node at which `next_due` goes on
    skipped: float = 0  # the nodes that small jumps of the clock have expired, less the arrivals since
    newest: float | None = None  # the latest time of any node so far, entities aside
    labelled_until: float | None = None  # the latest time that any label so far is known to be from

    def add_arrivals(self, at: float, times: np.ndarray) -> None:
        """Set the clock by nodes with these times, which were stored at the Unix time `at`."""
        delays = [at - time for time in times[-_CLOCK_ARRIVALS:].tolist() if time < at + _MAX_SKEW]
        self.delays = [*self.delays, *delays][-_CLOCK_ARRIVALS:]  # a new list, since `Aging` keeps the old
        self.skipped = max(self.skipped - len(times), 0)

    def add_node_time(self, time: float) -> None:
        """Note the latest time of some nodes, which is -inf if there are none."""
        if time > (-math.inf if self.newest is None else self.newest):
            self.newest = time

    def add_labels(self, at: float, time: float) -> None:
        """Note that labels which were stored at the Unix time `at` can't have been known before `time`."""
        if min(time, at) > (-math.inf if self.labelled_until is None else self.labelled_until):
            self.labelled_until = min(time, at)

    def label_date(self, at: float) -> float:
        """Return the date for a label without a time: just after the newest node's time, but not in the future."""
        return at if self.newest is None else min(self.newest + JUST_AFTER, at)

    def hindsight(self, at: float) -> float:
        """Return the time before which a node that arrives at `at` is predicted with labels from its future."""
        return -math.inf if self.labelled_until is None else min(self.labelled_until, at - _LIVE_SECONDS)

    def time(self, at: float) -> float:
        """Return the graph's time at the Unix time `at`."""
        return at - max(sorted(self.delays)[len(self.delays) // 2], 0) if self.delays else at

    def next_due(
        self, graph: Graph, settings: Settings, at: float, limit: int, spare_entities: bool
    ) -> tuple[Ints, Ints]:
        """Return at most `limit` nodes to delete and as many to label, from the next stretch of the graph.

        The search moves on to the following stretch once this one has nothing left.
        """
        end = self.cursor + _SCANNED_NODES
        expired, unlabelled = _due(graph, settings, self.time(at), slice(self.cursor, end), spare_entities)
        if max(len(expired), len(unlabelled)) <= limit:
            self.cursor = end if end < len(graph.ids) else 0
        return expired[:limit], unlabelled[:limit]


def expiring(graph: Graph, retention: str, now: float, nodes: Ints) -> Ints:
    """Return those of the nodes that the retention deletes at the graph's time `now`."""
    nodes = nodes[now - graph.time[nodes] > seconds(retention)]
    return nodes[~graph.held[nodes] & ~graph.linked_entities(nodes)] if len(nodes) else nodes


def any_due(graph: Graph, settings: Settings, now: float) -> bool:
    """Return whether the settings delete or label any node at the graph's time `now`."""
    expired, unlabelled = _due(graph, settings, now)
    return len(expired) > 0 or len(unlabelled) > 0


def count_due(graph: Graph, settings: Settings, now: float) -> tuple[int, int]:
    """Return how many nodes the settings would delete, and how many they would give the default label.

    The first number includes the old entities that would expire next, having lost all their neighbours.
    """
    expired, unlabelled = _due(graph, settings, now)
    staying = np.ones(graph.capacity, np.bool_)
    staying[expired] = False
    old, _ = _due(graph, settings, now, spare_entities=False)
    orphans = ~graph.edges.has_neighbor_in(old[staying[old]], staying)
    return len(expired) + int(np.count_nonzero(orphans)), len(unlabelled)


def _due(
    graph: Graph, settings: Settings, now: float, stretch: slice = slice(0, None), spare_entities: bool = True
) -> tuple[Ints, Ints]:
    """Return the nodes to delete, and those to give the default label, in a stretch of node numbers.

    With `spare_entities`, entities that still have edges are not deleted.
    """
    age = now - graph.time[stretch]  # NaN at the free numbers, so they are never due
    expired = unlabelled = NO_NODES
    if settings.retention:
        expired = stretch.start + np.flatnonzero((age > seconds(settings.retention)) & ~graph.held[stretch])
        if spare_entities and len(expired):
            expired = expired[~graph.linked_entities(expired)]
    if settings.default_label:
        waiting = (graph.label[stretch] < 0) & (graph.version[stretch] != 0)
        waiting &= age >= seconds(settings.default_label.after)
        waiting[expired - stretch.start] = False
        unlabelled = stretch.start + np.flatnonzero(waiting)
        if len(unlabelled):
            eligible = (graph.kind[unlabelled] == 0) & (graph.label_origin[unlabelled] != WITHDRAWN)
            unlabelled = unlabelled[eligible]
    return expired, unlabelled
