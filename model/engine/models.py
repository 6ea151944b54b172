"""The models of one graph: which role each has, how one replaces another, and what happens when one fails."""

import logging
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from enum import StrEnum

import numpy as np
import torch

from ocgl.model.arrays import Floats, Ints
from ocgl.model.engine.model import Model
from ocgl.model.engine.slices import run_to_end
from ocgl.model.features.records import FeatureRecords
from ocgl.model.learner import Changes, Learner
from ocgl.model.quality.track_record import TrackRecord
from ocgl.schema.layout import FeatureLayout
from ocgl.schema.results import ModelUnavailable
from ocgl.schema.settings import Settings

log = logging.getLogger(__name__)
# The stored labels that a successor learns at its start and in each quiet moment. A graph with no more than this gets
# its new model at once. With more, a write that comes meanwhile would wait longer.
_CATCH_UP_LABELS = 1_024
# The nodes in one forward pass. On a CPU queries wait for each pass, while a GPU needs large ones to be busy.
_CPU_CHUNK, _GPU_CHUNK = 256, 4_096
_ERROR_CHARACTERS = 200  # of a learner's exception that the status shows


class ModelRole(StrEnum):
    """What a model does for its graph. The values name the parts of a checkpoint."""

    CURRENT = "current"  # it makes the predictions
    SUCCESSOR = (
        "successor"  # it is learning the stored labels, and replaces the current model when it is done
    )


class Models:
    """A graph's models, at most one in each role. All of them are told of every change to the graph.

    A model whose learner raises an exception is removed, and `failure` says why. The graph goes on taking writes.
    """

    def __init__(
        self,
        records: FeatureRecords,
        device: torch.device,
        cache_bytes: int,
        learners: Callable[[str], type[Learner]],
    ) -> None:
        self._records, self._device, self.cache_bytes, self._learners = (
            records,
            device,
            cache_bytes,
            learners,
        )
        self._graph = records.graph
        self.by_role: dict[ModelRole, Model] = {}
        # Each role that predicts arrivals has a track record, which outlives the models that fill the role.
        self.track_records = {ModelRole.CURRENT: TrackRecord()}
        self.failure: str | None = None
        self.chunk = _CPU_CHUNK if device.type == "cpu" else _GPU_CHUNK

    @property
    def current(self) -> Model | None:
        return self.by_role.get(ModelRole.CURRENT)

    @property
    def successor(self) -> Model | None:
        return self.by_role.get(ModelRole.SUCCESSOR)

    @property
    def track_record(self) -> TrackRecord:
        """The track record of the predictions that users have been given."""
        return self.track_records[ModelRole.CURRENT]

    def serving(self) -> Model:
        """Return the current model, or raise `ModelUnavailable` if there is none."""
        if model := self.current:
            return model
        if self.failure and not self.successor:
            raise ModelUnavailable(
                f"{self.failure} Writes are kept; change the graph's settings to learn again."
            )
        raise ModelUnavailable("The model is being learned again from the store; try again shortly.")

    # Predicting

    def probabilities(self, nodes: Ints) -> Floats:
        """Return the current model's probabilities for a query, [nodes, classes], with the live calibration."""
        model, calibration = self.serving(), self.track_record.calibration
        probabilities = run_to_end(model.probabilities(nodes, self.chunk))
        if calibration.sharpness < 1 and model.learner.prior() is not None:
            calibration.adjust(probabilities, self._graph.classes.learned_sizes)
        return probabilities

    def predict_arrivals(
        self, nodes: Ints, arriving: np.ndarray, hindsight: float
    ) -> Generator[None, None, Floats | None]:
        """Predict the nodes of a write, and add those that the mask `arriving` selects to the track records.

        Nodes whose time is before `hindsight` are predicted with labels from their future, so they won't be scored.
        Returns the current model's probabilities, [nodes, classes], or None if there is no model or it fails.
        """
        results: dict[ModelRole, Floats] = {}
        for role, record in self.track_records.items():
            record.quality.add_arrivals(nodes, arriving)
            if model := self.by_role.get(role):
                with self._guard(role):
                    results[role] = yield from model.probabilities(nodes, self.chunk)
                if role in results:
                    record.serve(self._graph, nodes, arriving, results[role], model.learner.prior())
                    record.served.record_hindsight(nodes, arriving, self._graph, hindsight)
        return results.get(ModelRole.CURRENT)

    # Learning

    def learn(self, changes: Changes) -> Iterator[None]:
        return self._for_each(lambda model: model.learn(changes))

    def work_ahead(self) -> Iterator[None]:
        return self._for_each(Model.work_ahead)

    def merge_class(self, old: int, new: int | None) -> None:
        run_to_end(self._for_each(lambda model: model.merge_class(old, new)))

    def stale(self) -> bool:
        """Return whether `refresh` has work to do."""
        current = self.current
        return bool(self.successor or (current and current.learner.stale(current.view)))

    def busy(self) -> bool:
        """Return whether `refresh` would have to wait for a learner's thread."""
        return any(model.learner.busy() for model in self.by_role.values())

    def refresh(self, offset: int, whole: bool) -> Iterator[None]:
        """Advance the successor or, without one, refit the current model: a bounded part, or the `whole`."""
        while whole and self.successor:
            yield from self.catch_up(offset, _CATCH_UP_LABELS)
            yield
        if self.successor:
            yield from self.catch_up(offset, _CATCH_UP_LABELS)
        elif self.current and (whole or self.stale()):
            with self._guard(ModelRole.CURRENT):
                yield from self.current.refresh(whole)

    def review_recall(self, quiet: bool) -> None:
        """Show each track record its model's held-back recall, if it is time to."""
        for role, record in self.track_records.items():
            if model := self.by_role.get(role):
                record.quality.review(self._graph, model.learner.recall, quiet)

    # Replacing a model

    def build(self, settings: Settings, layout: FeatureLayout) -> Model:
        """Return a new model that has learned nothing, and has no role yet."""
        learner = self._learners(settings.learner)
        return Model(learner, settings, layout, self._records, self._device, self.cache_bytes)

    def fitting(self, settings: Settings, layout: FeatureLayout) -> Model | None:
        """Return the model that fits these settings and this layout, if there is one."""
        return next((model for model in self.by_role.values() if model.fits(settings, layout)), None)

    def change_layout(self, old: FeatureLayout, new: FeatureLayout) -> None:
        """Retire the freed features' columns in each model, and remove the models that can't read new records."""
        for role, model in list(self.by_role.items()):
            model.cache.layout = model.cache.layout.retiring(old.names.keys() - new.names.keys())
            if not model.cache.layout.reads(new):
                del self.by_role[role]

    def ensure_fitting(
        self, offset: int, settings: Settings, layout: FeatureLayout, from_scratch: bool
    ) -> Iterator[None]:
        """Start a successor, unless a model fits these settings and this layout and may be kept."""
        fitting = None if from_scratch else self.fitting(settings, layout)
        self.failure = None
        if fitting:
            fitting.cache.layout = layout
            if fitting is self.current:
                self.by_role.pop(ModelRole.SUCCESSOR, None)
            return
        with self._guard(ModelRole.SUCCESSOR):
            self.by_role[ModelRole.SUCCESSOR] = self.build(settings, layout)
        yield from self.catch_up(offset, _CATCH_UP_LABELS)

    def catch_up(self, offset: int, count: int) -> Iterator[None]:
        """Let the successor learn `count` more stored labels, and promote it once it has learned them all."""
        if successor := self.successor:
            with self._guard(ModelRole.SUCCESSOR):
                yield from successor.catch_up(offset, count)
                if successor.cursor is None:
                    self.by_role[ModelRole.CURRENT] = self.by_role.pop(ModelRole.SUCCESSOR)
                    self.failure = None

    # The feature caches

    def drop_cached(self, nodes: Ints) -> None:
        """Remove nodes whose features have changed from every model's cache."""
        for model in self.by_role.values():
            model.cache.drop(nodes)

    def set_cache_budget(self, cache_bytes: int) -> None:
        """Limit the size of each model's cache. A cache that is already larger stops growing."""
        self.cache_bytes = cache_bytes
        for model in self.by_role.values():
            model.cache.budget = cache_bytes

    def _for_each(self, work: Callable[[Model], Iterator[None]]) -> Generator[None, None, None]:
        """Do sliced work with each model. One that fails is removed, and the others go on."""
        for role, model in list(self.by_role.items()):
            with self._guard(role):
                yield from work(model)

    @contextmanager
    def _guard(self, role: ModelRole) -> Iterator[None]:
        """Remove the model in this role if the block raises an exception, and record the failure."""
        try:
            yield
        except ConnectionError:
            raise  # the store's fault, not the learner's
        except Exception as error:
            log.exception("A learner failed")
            self.by_role.pop(role, None)
            self.failure = f"The learner failed ({type(error).__name__}: {str(error)[:_ERROR_CHARACTERS]})."
