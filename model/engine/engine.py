"""The engine: a graph and its models as a function of the log. It knows nothing of Redis or HTTP."""

import time
from collections.abc import Generator, Sequence

import torch

from ocgl.model.arrays import Floats, Ints
from ocgl.model.counters import BATCH_BOUNDS
from ocgl.model.device.choice import cache_budget
from ocgl.model.engine import queries
from ocgl.model.engine.entry import Entry
from ocgl.model.engine.expiry import any_due
from ocgl.model.engine.flushes import Flushes
from ocgl.model.engine.format_1 import rules_for
from ocgl.model.engine.holding import NOTICE_SECONDS
from ocgl.model.engine.inspection import sample_sizes
from ocgl.model.engine.measurements import Measurements
from ocgl.model.engine.models import Models
from ocgl.model.engine.predictions import predict_stored
from ocgl.model.engine.slices import run_to_end
from ocgl.model.engine.state import GraphState
from ocgl.model.engine.writes import Write
from ocgl.model.features.records import FeatureRecords, Fetch
from ocgl.model.graph.graph import Graph
from ocgl.model.learners import Learners, learner_class
from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.schema.operations import Op
from ocgl.schema.results import QueryResult, Reply, WriteResult, as_reply
from ocgl.schema.settings import Settings

# The most memory for cached features, unless the caller sets a budget. The cache only grows as nodes are read.
CACHE_BYTES = 4 * 2**30


class Engine:
    """Applies the entries of one graph's log, and answers queries about the graph.

    Two engines that apply the same entries give the same answers, which is what replicas and recovery rely on.
    A worker calls `apply` and `answer`. Without a log, `write` and `read` do the same and return JSON replies.
    An engine is not thread-safe.

    Args:
        settings: The graph's settings. Without them, the log's first entry or a checkpoint brings them.
        device: Where the models and their caches live.
        fetch: Returns feature records from the store. Without it, all records stay in memory.
        cache_bytes: The budget for all the models' feature caches. By default it depends on the device.
        learners: Returns the learner class that has a given name. For a user's own classes, pass a `Catalog`.

    Example:
        >>> from ocgl.schema.features import dense_features
        >>> engine = Engine(Settings())
        >>> features = dense_features([[0, 1], [1, 0]])
        >>> engine.write(Event(Op.NODES, ["a", "b"], features, labels=["ok", "fraud"]))["offset"]
        1
        >>> engine.read(Event(Op.STATUS))["classes"]
        ['ok', 'fraud']
    """

    def __init__(
        self,
        settings: Settings | None = None,
        device: torch.device | str = "cpu",
        fetch: Fetch | None = None,
        cache_bytes: int | None = None,
        learners: Learners = learner_class,
    ) -> None:
        device = torch.device(device)
        budget = cache_budget(CACHE_BYTES, device) if cache_bytes is None else cache_bytes
        self.graph = Graph()
        self.records = FeatureRecords(self.graph, fetch)
        self.models = Models(self.records, settings or Settings(), device, budget, learners)
        self.state = GraphState(self.graph, self.records, self.models, settings or Settings())
        if settings:
            run_to_end(
                self.models.arrange(0, self.state.layout, retry=False, from_scratch=True, ticks_follow=False)
            )

    @property
    def offset(self) -> int:
        """The offset of the last entry that was applied."""
        return self.state.offset

    @property
    def settings(self) -> Settings:
        return self.state.settings

    @property
    def flushes(self) -> Flushes:
        return self.state.flushes

    @property
    def chunk(self) -> int:
        """The most nodes in one forward pass."""
        return self.models.chunk

    @chunk.setter
    def chunk(self, nodes: int) -> None:
        self.models.chunk = nodes

    # Writes

    def apply(
        self, offset: int, at: float, event: Event, ticks_follow: bool = True
    ) -> Generator[None, None, WriteResult]:
        """Apply an admitted entry that was stored at the Unix time `at`. Queries may be answered at each yield.

        If `ticks_follow`, as `wanted` asks for them, a flush or a fit may leave work to those.
        """
        yield from self.work_ahead()
        result = yield from Write(self.state, Entry(offset, at, event, rules_for(event, ticks_follow))).run()
        self.state.offset, self.state.at = offset, at
        self.graph.counters.count(event)
        return result

    def work_ahead(self) -> Generator[None, None, None]:
        """Do the part of the last entry's learning that changes no answer.

        A worker calls this after it has sent the entry's reply. If nobody does, the next `apply` begins with it.
        """
        yield from self.models.work_ahead()
        self.records.decoder.end_entry()

    def write(self, event: Event, at: float | None = None) -> Reply:
        """Apply an event at once as the next entry, and return its reply. `at` is the present by default."""
        at = time.time() if at is None else at
        return as_reply(run_to_end(self.apply(self.offset + 1, at, event, ticks_follow=False)))

    @property
    def urgent(self) -> bool:
        """Whether there is work for ticks that must not wait until the writes stop."""
        return self.flushes.pending or self.models.overdue() or self.models.alerts.behind

    def wanted(self, at: float) -> Event | None:
        """Return the entry that should be added to the log in a quiet moment at the Unix time `at`, if any.

        Even background work goes through the log, so that every replica does it at the same offset. While
        a tick is `urgent`, every moment counts as quiet.
        """
        state, models = self.state, self.models
        if not all(role.failure or role.fits(state.layout) for role in models.roles.values()):
            return Event(Op.RELEARN)
        if self.flushes.pending:
            busy = self.flushes.busy()
            needed = not busy
        elif self.urgent:
            # A tick that is only for the alerts leaves the models alone, as if they were busy.
            busy = models.busy() or not models.overdue()
            needed = not busy or models.alerts.behind
        else:
            busy = models.busy()
            needed = (models.stale() and not busy) or self.has_due_nodes(at)
        if not needed:
            return None
        # After a long silence the graph may have been stopped, so the time since then may be a jump.
        flags = {"late": at - state.at > NOTICE_SECONDS, "aging_only": busy}
        return Event(Op.TICK, args={name: True for name, is_set in flags.items() if is_set})

    def has_due_nodes(self, at: float) -> bool:
        """Return whether any node should have expired or got the default label by the Unix time `at`."""
        state = self.state
        return bool(state.settings.aging) and any_due(self.graph, state.settings, state.clock.time(at))

    # Queries

    def answer(self, events: Sequence[Event]) -> list[QueryResult | Refused]:
        """Return a result or a refusal for each query. All the `predict` queries share one forward pass."""
        shared = [event for event in events if event.op == Op.PREDICT]
        try:
            batches = predict_stored(self.graph, self.models, shared) if shared else []
        except Refused:
            batches = []  # each of them then gets its refusal from its handler
        predicted = iter(batches)
        results: list[QueryResult | Refused] = []
        for event in events:
            self.graph.counters.count(event)
            try:
                if batches and event.op == Op.PREDICT:
                    answer: object = next(predicted)
                else:
                    answer = queries.HANDLERS[event.op](self.state, event)
                results.append(QueryResult(self.state.offset, answer))
            except Refused as refusal:
                results.append(refusal)
        return results

    def read(self, query: Event) -> Reply:
        """Answer one query, and return its reply or raise its refusal."""
        (result,) = self.answer([query])
        if isinstance(result, Refused):
            raise result
        return as_reply(result)

    def probabilities(self, nodes: Ints) -> Floats:
        """Return [nodes, classes] for node numbers from `graph.find`, in the order of `graph.classes.labels`."""
        return self.models.probabilities(nodes)

    # For the worker

    @property
    def node_count(self) -> int:
        """The number of nodes, including those that were only mentioned."""
        return len(self.graph.numbers)

    @property
    def record_count(self) -> int:
        """The number of nodes with features, each of which has one feature record."""
        return self.graph.featured

    def measurements(self) -> Measurements:
        """Return everything that the worker's metrics report about this engine."""
        counters, model = self.graph.counters, self.models.current
        return Measurements(
            status=QueryResult(self.offset, queries.status(self.state, Event(Op.STATUS))),
            batch_bounds=BATCH_BOUNDS,
            batches=counters.batches,
            work_seconds=counters.seconds,
            sample_sizes=sample_sizes(self.state),
            expired=counters.expired,
            defaulted=counters.defaulted,
            cache_reads=model.cache.reads if model else None,
            cache_misses=model.cache.misses if model else None,
        )

    def set_cache_budget(self, cache_bytes: int) -> None:
        """Limit the total size of the models' feature caches. A cache that is already larger stops growing."""
        self.models.set_cache_budget(cache_bytes)

    def unsaved_records(self) -> tuple[dict[bytes, bytes], bytes]:
        """Return the feature records that the store lacks, by name, and the joined names of obsolete ones."""
        return dict(self.records.unsaved), self.records.obsolete_names()

    def records_saved(self, offset: int) -> None:
        """Release the feature records written up to this offset, which the store now holds."""
        self.records.release_saved(offset)
