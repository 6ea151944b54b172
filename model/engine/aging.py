"""What the passing of time does at the end of each write: it holds nodes, expires them and gives default labels."""

from collections.abc import Iterator

import numpy as np

from ocgl.model.arrays import Ints
from ocgl.model.engine.editor import Editor
from ocgl.model.engine.entry import Entry
from ocgl.model.engine.expiry import GraphClock, expiring
from ocgl.model.engine.holding import ClockAdvance, held_by_import, held_by_jump
from ocgl.model.graph.graph import Graph
from ocgl.model.graph.label_history import DEFAULTED
from ocgl.schema.operations import Op
from ocgl.schema.settings import Settings, seconds

# An entry expires, and labels, at most this many nodes plus twice as many as it brings. So expiry outpaces the
# arrivals, and a small write never waits for a large backlog.
_BASE_LIMIT, _LIMIT_PER_NODE = 512, 2


class Aging:
    """Applies the retention and the default label for one entry. Create it before the entry moves the clock."""

    def __init__(self, graph: Graph, clock: GraphClock, editor: Editor, entry: Entry) -> None:
        self._graph, self._clock, self._editor, self._entry = graph, clock, editor, entry
        self._clock_before = GraphClock(clock.delays)

    def hold(self, retention: str, last_at: float, arrivals: np.ndarray) -> None:
        """Keep a jump of the clock, or an import, from expiring much of the graph.

        `last_at` is when the previous entry was stored, and `arrivals` are the times of this entry's new nodes.
        """
        graph, event, at = self._graph, self._entry.event, self._entry.at
        if event.op == Op.IMPORTED:
            nodes = held_by_import(graph, retention, self._clock.time(at))
        else:
            running = event.op == Op.TICK and not event.args.get("late")
            advance = ClockAdvance(self._clock_before, last_at, at, arrivals, running)
            nodes = held_by_jump(graph, retention, self._clock, advance)
        if len(nodes):
            graph.set_held(nodes, True)
            self._editor.warn(
                f"The graph's clock has jumped, and the retention would delete much of the graph at once, so "
                f"{len(nodes):,} nodes are held; resume lets them expire."
            )

    def already_expired(self, retention: str, sent: Ints) -> list[str | None]:
        """Return the ids of the nodes `sent` that are past the retention.

        The later of the clock's two readings counts, since enough old nodes would themselves set it back.
        """
        at = self._entry.at
        now = max((clock.time(at) for clock in (self._clock_before, self._clock) if clock.delays), default=at)
        nodes = expiring(self._graph, retention, now, sent)
        return [self._graph.ids[node] for node in dict.fromkeys(nodes.tolist())]

    def expire_and_label(self, settings: Settings) -> Iterator[None]:
        """Give the default label to a bounded number of the nodes that are due, and delete as many."""
        graph, editor, entry = self._graph, self._editor, self._entry
        brought = max(len(entry.event.ids), editor.created if entry.rules.mentions_add_expiry else 0)
        limit = _BASE_LIMIT + _LIMIT_PER_NODE * brought
        expired, unlabelled = self._clock.next_due(
            graph, settings, entry.at, limit, entry.rules.spares_entities
        )
        graph.counters.expired += len(expired)
        graph.counters.defaulted += len(unlabelled)
        if settings.default_label and len(unlabelled):
            due = graph.time[unlabelled] + seconds(settings.default_label.after)
            editor.label(unlabelled, [settings.default_label.label] * len(unlabelled), due, DEFAULTED)
            yield from editor.notify_learners()
        if settings.retention and len(expired):
            neighbors = yield from editor.delete(expired)
            yield from editor.delete(self._orphans(np.setdiff1d(neighbors, expired), settings.retention))

    def _orphans(self, nodes: Ints, retention: str) -> Ints:
        """Return the entities among the nodes that expire now that they have lost their last edge."""
        graph = self._graph
        orphans = nodes[graph.entities(nodes) & (graph.degrees(nodes) == 0)]
        if self._entry.rules.spares_entities:
            return expiring(graph, retention, self._clock.time(self._entry.at), orphans)
        return orphans
