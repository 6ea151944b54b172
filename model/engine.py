"""The engine: a graph and its model, as a function of the log. It knows nothing of Redis or HTTP."""

import time
from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

import torch

from ocgl.model.adjacency import Ints
from ocgl.model.aging import Aging
from ocgl.model.device.choice import affordable
from ocgl.model.graph import Graph
from ocgl.model.learner import Learner
from ocgl.model.learners import learner_class
from ocgl.model.models import Models
from ocgl.model.quality import Quality
from ocgl.model.reads import READS, predict
from ocgl.model.records import Fetch, Records
from ocgl.model.sparse import Floats
from ocgl.model.trend import Trend
from ocgl.model.writes import Reply, Write
from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.schema.settings import Settings
from ocgl.schema.shape import Layout, Shape

T = TypeVar("T")
CACHE_BYTES = 4 * 2**30


def finish(slices: Generator[None, None, T]) -> T:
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
        self.records = Records(self.graph, fetch)
        budget = affordable(CACHE_BYTES, device) if cache_bytes is None else cache_bytes
        self.models = Models(self.records, device, budget, learners)
        self.settings, self.layout = settings or Settings(), Layout()
        self.aging = Aging()
        self.quality: Quality = Quality()
        self.trend = Trend()
        self.offset, self.at = 0, 0.0  # of the last entry applied
        self.chunk = 256 if device.type == "cpu" else 4_096  # nodes in one forward pass
        if settings:
            self.models.current = self.models.build(settings, self.layout)
            self.models.current.cursor = None

    @property
    def shape(self) -> Shape:
        return Shape(self.settings, self.layout, frozenset(self.graph.classes.numbers))

    def apply(self, offset: int, at: float, event: Event) -> Generator[None, None, Reply]:
        """Apply an admitted entry, stored at the Unix time `at`. Queries may be answered at each yield."""
        yield from self.work_ahead()
        reply = yield from Write(self, offset, at, event).run()
        self.offset, self.at = offset, at
        self.graph.meter.count(event)
        return reply

    def work_ahead(self) -> Generator[None, None, None]:
        """The part of the last entry's learning that no answer shows. If no one has, the next entry does it."""
        return self.models.work_ahead()

    def write(self, event: Event, at: float | None = None) -> Reply:
        """Apply an event at once, where there is no log."""
        return finish(self.apply(self.offset + 1, time.time() if at is None else at, event))

    def wanted(self, at: float) -> Event | None:
        """The entry that a quiet moment should add to the log, if any."""
        settings, models = self.settings, self.models
        if not (models.failure or any(model.fits(settings, self.layout) for model in models)):
            return Event("relearn")
        aging = settings.retention or settings.default_label
        if models.stale() or (
            aging and any(map(len, self.aging.due(self.graph, settings, at, 0, len(self.graph.ids))))
        ):
            return Event("tick")
        return None

    def probabilities(self, nodes: Ints) -> Floats:
        """[nodes, classes], for the nodes' numbers (`graph.find`) and the classes' (`graph.classes`)."""
        return finish(self.models.serving().probabilities(nodes, self.chunk))

    def answer(self, queries: Sequence[Event]) -> list[Reply | Refused]:
        """The predictions of stored nodes share one pass."""
        shared = [query for query in queries if query.op == "predict"]
        try:
            predictions = iter(predict(self, shared) if shared else ())
        except Refused as refusal:
            predictions = iter([refusal] * len(shared))  # type: ignore[list-item]
        replies: list[Reply | Refused] = []
        for query in queries:
            self.graph.meter.count(query)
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
