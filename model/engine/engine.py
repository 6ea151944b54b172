"""The engine: a graph and its model, as a function of the log. It knows nothing of Redis or HTTP."""

import time
from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

import torch

from ocgl.model.arrays import Floats, Ints
from ocgl.model.device.choice import cache_budget
from ocgl.model.engine.expiry import GraphClock, due
from ocgl.model.engine.holding import WATCHED
from ocgl.model.engine.inspection import sampled_sizes
from ocgl.model.engine.measurements import Measurements
from ocgl.model.engine.models import Models
from ocgl.model.engine.queries import READS, predict
from ocgl.model.engine.writes import Reply, Write
from ocgl.model.features.records import FeatureRecords, Fetch
from ocgl.model.graph.graph import Graph
from ocgl.model.learner import Learner
from ocgl.model.learners import learner_class
from ocgl.model.quality.calibration import LiveCalibration
from ocgl.model.quality.counters import SIZES
from ocgl.model.quality.label_shift import LabelShift
from ocgl.model.quality.live import LiveQuality
from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.schema.graph_schema import GraphSchema
from ocgl.schema.layout import FeatureLayout
from ocgl.schema.settings import Settings
from ocgl.schema.times import SMALL, Timescale

T = TypeVar("T")
CACHE_BYTES = 4 * 2**30


def run_to_end(slices: Generator[None, None, T]) -> T:
    """Run sliced work to its end."""
    while True:
        try:
            next(slices)
        except StopIteration as stop:
            return stop.value


class Engine:
    def __init__(
        self,
        settings: Settings | None = None,
        device: torch.device | str = "cpu",
        fetch: Fetch | None = None,
        cache_bytes: int | None = None,
        learners: Callable[[str], type[Learner]] = learner_class,
    ) -> None:
        """Without `settings`, the log's first entry or a checkpoint brings them."""
        device = torch.device(device)
        self.graph = Graph()
        self.records = FeatureRecords(self.graph, fetch)
        budget = cache_budget(CACHE_BYTES, device) if cache_bytes is None else cache_bytes
        self.models = Models(self.records, device, budget, learners)
        self.settings, self.layout = settings or Settings(), FeatureLayout()
        self.aging = GraphClock()
        self.quality: LiveQuality = LiveQuality()
        self.trend, self.calibration = LabelShift(), LiveCalibration()
        self.offset, self.at = 0, 0.0  # of the last entry applied
        self.chunk = 256 if device.type == "cpu" else 4_096  # nodes in one forward pass
        if settings:
            self.models.current = self.models.build(settings, self.layout)
            self.models.current.cursor = None

    @property
    def shape(self) -> GraphSchema:
        """The shape of what the graph holds now, without the features, classes and kinds that are gone."""
        scale: Timescale | None = None
        if self.aging.delays:
            scale = "steps" if self.aging.clock(self.at) < SMALL else "dates"
        classes, kinds = frozenset(self.graph.classes.numbers), self.graph.kinds.in_use()
        return GraphSchema(self.settings, self.layout_in_use(), classes, kinds, scale)

    def layout_in_use(self) -> FeatureLayout:
        """The layout without what no node has any more: the same object if that is nothing."""
        layout, counts = self.layout, self.records.feature_counts
        if layout.spelling and not self.graph.featured:
            return FeatureLayout(generation=layout.generation + 1)
        return layout.keeping(counts) if len(counts) < len(layout.names) else layout

    def apply(self, offset: int, at: float, event: Event) -> Generator[None, None, Reply]:
        """Apply an admitted entry, stored at the Unix time `at`. Queries may be answered at each yield."""
        yield from self.work_ahead()
        reply = yield from Write(self, offset, at, event).run()
        self.offset, self.at = offset, at
        self.graph.counters.count(event)
        return reply

    def work_ahead(self) -> Generator[None, None, None]:
        """The part of the last entry's learning that no answer shows. If no one has, the next entry does it."""
        return self.models.work_ahead()

    def write(self, event: Event, at: float | None = None) -> Reply:
        """Apply an event at once, where there is no log."""
        return run_to_end(self.apply(self.offset + 1, time.time() if at is None else at, event))

    def wanted(self, at: float) -> Event | None:
        """The entry that a quiet moment should add to the log, if any."""
        settings, models = self.settings, self.models
        if not (models.failure or models.fitting(settings, self.layout)):
            return Event("relearn")
        if models.stale() or (
            settings.aging and any(map(len, due(self.graph, settings, self.aging.clock(at))))
        ):
            # After a long silence the graph may have been stopped, so the time since may be a jump.
            return Event("tick", args={"late": True} if at - self.at > WATCHED else {})
        return None

    def probabilities(self, nodes: Ints) -> Floats:
        """[nodes, classes], for the nodes' numbers (`graph.find`) and the classes' (`graph.classes`)."""
        model = self.models.serving()
        probabilities = run_to_end(model.probabilities(nodes, self.chunk))
        if self.calibration.sharpness < 1 and model.learner.prior() is not None:
            self.calibration.adjust(probabilities, self.graph.classes.learned_sizes)
        return probabilities

    def answer(self, queries: Sequence[Event]) -> list[Reply | Refused]:
        """The predictions of stored nodes share one pass."""
        shared = [query for query in queries if query.op == "predict"]
        try:
            predictions = iter(predict(self, shared) if shared else ())
        except Refused as refusal:
            predictions = iter([refusal] * len(shared))  # type: ignore[list-item]
        replies: list[Reply | Refused] = []
        for query in queries:
            self.graph.counters.count(query)
            try:
                reply = next(predictions) if query.op == "predict" else READS[query.op](self, query)
                replies.append(reply if isinstance(reply, Refused) else {"offset": self.offset, **reply})
            except Refused as refusal:
                replies.append(refusal)
        return replies

    def read(self, query: Event) -> Reply:
        if isinstance(reply := self.answer([query])[0], Refused):
            raise reply
        return reply

    def measurements(self) -> Measurements:
        """Return everything that the worker's metrics report about this engine."""
        counters, model = self.graph.counters, self.models.current
        return Measurements(
            status=self.read(Event("status")),
            batch_bounds=SIZES,
            batches=counters.batches,
            work_seconds=counters.seconds,
            sample_sizes=sampled_sizes(self),
            expired=counters.expired,
            defaulted=counters.defaulted,
            cache_reads=model.cache.reads if model else None,
            cache_misses=model.cache.misses if model else None,
        )

    @property
    def node_count(self) -> int:
        """The number of nodes, including those that were only mentioned."""
        return len(self.graph.numbers)

    @property
    def record_count(self) -> int:
        """The number of nodes with features, each of which has one feature record."""
        return self.graph.featured

    def set_cache_budget(self, cache_bytes: int) -> None:
        """Limit the size of each model's feature cache. A cache that is already larger stops growing."""
        self.models.budget(cache_bytes)

    def unsaved_records(self) -> tuple[dict[bytes, bytes], bytes]:
        """Return the feature records that the store lacks, by name, and the joined names of obsolete ones."""
        return dict(self.records.unfolded), b"".join(names for _, names in self.records.replaced)

    def records_saved(self, offset: int) -> None:
        """Release the feature records written up to this offset, which the store now holds."""
        self.records.folded(offset)
