"""The graph's clock, and the nodes that it has made old."""

from dataclasses import dataclass, field

import numpy as np

from ocgl.model.adjacency import Ints
from ocgl.model.graph import NO_NODES, Graph
from ocgl.schema.settings import Settings, seconds

WINDOW = 65_536  # nodes looked at for one entry
_WITNESSES = 15
_SKEW = 86_400  # a time further in the future is a mistake, and says nothing about the clock


@dataclass
class Aging:
    """The clock runs behind the log's own time by the median delay of the latest arrivals.

    Live, that is no delay; in a replayed history it is the history's time. A few mistaken times
    don't move a median, and the clock is never ahead of the real time.
    """

    delays: list[float] = field(default_factory=list)
    cursor: int = 0

    def arrived(self, at: float, times: np.ndarray) -> None:
        delays = [at - time for time in times[-_WITNESSES:].tolist() if time < at + _SKEW]
        self.delays = [*self.delays, *delays][-_WITNESSES:]

    def clock(self, at: float) -> float:
        return at - max(sorted(self.delays)[len(self.delays) // 2], 0) if self.delays else at

    def due(self, graph: Graph, settings: Settings, at: float, start: int, end: int) -> tuple[Ints, Ints]:
        """Of the nodes from `start` to `end`, those to delete and those that get the default label."""
        age = self.clock(at) - graph.time[start:end]
        lifetime = seconds(settings.retention) if settings.retention else np.inf
        unlabelled = NO_NODES
        if settings.default_label:
            waiting = (graph.label[start:end] < 0) & (graph.version[start:end] != 0) & (age <= lifetime)
            unlabelled = start + np.flatnonzero(waiting & (age >= seconds(settings.default_label.after)))
        return start + np.flatnonzero((age > lifetime) & ~graph.held[start:end]), unlabelled

    def sweep(self, graph: Graph, settings: Settings, at: float, limit: int) -> tuple[Ints, Ints]:
        """At most `limit` of each kind, from the next window."""
        expired, unlabelled = self.due(graph, settings, at, self.cursor, self.cursor + WINDOW)
        if max(len(expired), len(unlabelled)) <= limit:
            self.cursor = self.cursor + WINDOW if self.cursor + WINDOW < len(graph.ids) else 0
        return expired[:limit], unlabelled[:limit]
