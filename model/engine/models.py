"""The model that answers, the one that is being taught to replace it, and their failures."""

import logging
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager

import torch

from ocgl.model.arrays import Floats, Ints
from ocgl.model.engine.model import Model
from ocgl.model.features.records import FeatureRecords
from ocgl.model.learner import Changes, Learner
from ocgl.schema.errors import Refused
from ocgl.schema.layout import FeatureLayout
from ocgl.schema.settings import Settings

log = logging.getLogger(__name__)
CATCH_UP = 1_024  # labels that a successor learns at its start, and in each quiet moment


class Models:
    def __init__(
        self,
        records: FeatureRecords,
        device: torch.device,
        cache_bytes: int,
        learners: Callable[[str], type[Learner]],
    ) -> None:
        self.records, self.device, self.cache_bytes, self.learners = records, device, cache_bytes, learners
        self.current: Model | None = None
        self.successor: Model | None = None
        self.failure: str | None = None  # why a model was given up; the graph itself goes on

    def __iter__(self) -> Iterator[Model]:
        return (model for model in (self.current, self.successor) if model)

    def build(self, settings: Settings, layout: FeatureLayout) -> Model:
        return Model(
            self.learners(settings.learner), settings, layout, self.records, self.device, self.cache_bytes
        )

    @contextmanager
    def _guard(self, role: str) -> Iterator[None]:
        try:
            yield
        except ConnectionError:
            raise  # the store's fault, not the learner's
        except Exception as error:
            log.exception("A learner failed")
            setattr(self, role, None)
            self.failure = f"The learner failed ({type(error).__name__}: {str(error)[:200]})."

    def fitting(self, settings: Settings, layout: FeatureLayout) -> Model | None:
        """The model that has these settings, and whose columns mean what this layout's do."""
        for model in self:
            if model.cache.layout.generation == layout.generation and model.fits(settings, layout):
                return model
        return None

    def follow(self, old: FeatureLayout, new: FeatureLayout) -> None:
        """Keep every model from misreading the records, now that the graph's layout has changed."""
        for role in ("current", "successor"):
            if model := getattr(self, role):
                model.cache.layout = model.cache.layout.retiring(old.names.keys() - new.names.keys())
                if not model.cache.layout.reads(new):
                    setattr(self, role, None)

    def adapt(
        self, offset: int, settings: Settings, layout: FeatureLayout, anew: bool = False
    ) -> Iterator[None]:
        """Start a successor unless there is a model for these settings and features."""
        fitting = None if anew else self.fitting(settings, layout)
        self.failure = None
        if fitting:
            fitting.cache.layout = layout
            self.successor = None if fitting is self.current else fitting
            return
        with self._guard("successor"):
            self.successor = self.build(settings, layout)
        yield from self.catch_up(offset, CATCH_UP)

    def catch_up(self, offset: int, count: int) -> Iterator[None]:
        if successor := self.successor:
            with self._guard("successor"):
                yield from successor.catch_up(offset, count)
                if successor.cursor is None:
                    self.current, self.successor, self.failure = successor, None, None

    def learn(self, changes: Changes) -> Iterator[None]:
        return self._each(lambda model: model.learn(changes))

    def work_ahead(self) -> Generator[None, None, None]:
        return self._each(lambda model: model.counters.learning(model.learner.work_ahead(model.view)))

    def _each(self, work: Callable[[Model], Iterator[None]]) -> Generator[None, None, None]:
        for role in ("current", "successor"):
            if model := getattr(self, role):
                with self._guard(role):
                    yield from work(model)

    def merge(self, old: int, new: int | None) -> None:
        for role in ("current", "successor"):
            if model := getattr(self, role):
                with self._guard(role):
                    model.learner.merge(old, new)

    def refresh(self, offset: int, whole: bool) -> Iterator[None]:
        while whole and self.successor:
            yield from self.catch_up(offset, CATCH_UP)
            yield
        if self.successor:
            yield from self.catch_up(offset, CATCH_UP)
        elif (model := self.current) and (whole or self.stale()):
            with self._guard("current"):
                yield from model.counters.learning(model.learner.refresh(model.view, whole))

    def stale(self) -> bool:
        return bool(self.successor or (self.current and self.current.learner.stale(self.current.view)))

    def serving(self) -> Model:
        if self.current:
            return self.current
        if self.failure and not self.successor:
            raise Refused(f"{self.failure} Writes are kept; change the graph's settings to learn again.", 503)
        raise Refused("The model is being learned again from the store; try again shortly.", 503)

    def arrivals(self, nodes: Ints, chunk: int) -> Generator[None, None, Floats | None]:
        """Probabilities for a write, which goes on without them if the learner fails."""
        if self.current:
            with self._guard("current"):
                return (yield from self.current.probabilities(nodes, chunk))
        return None

    def drop(self, nodes: Ints) -> None:
        for model in self:
            model.cache.drop(nodes)

    def budget(self, cache_bytes: int) -> None:
        """A cache that is already larger stops growing."""
        self.cache_bytes = cache_bytes
        for model in self:
            model.cache.budget = cache_bytes
