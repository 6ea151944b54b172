"""One role in a graph, champion or challenger: its members, how others replace them, and what a failure does."""

import logging
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from ocgl.model.arrays import Floats, Ints
from ocgl.model.engine.model import Model
from ocgl.model.engine.slices import for_as_long_as, run_to_end
from ocgl.model.graph.graph import Graph
from ocgl.model.learner import Pause
from ocgl.model.learners import member_settings
from ocgl.model.quality.blend import DORMANT_SAMPLE, Blend, blended
from ocgl.model.quality.track_record import TrackRecord
from ocgl.schema.layout import FeatureLayout
from ocgl.schema.settings import ModelSettings
from ocgl.schema.values import name_key, text_name

log = logging.getLogger(__name__)
# The stored labels that a new member learns at its start and in each quiet moment. A small graph with no more than
# this gets its new model at once. With more, a write that comes meanwhile would wait longer.
CATCH_UP_LABELS = 1_024
_ERROR_CHARACTERS = 200  # of a learner's exception that the status shows
_ALONE = np.ones(1)

Build = Callable[[ModelSettings, FeatureLayout], Model]


class Role:
    """The models that one `ModelSettings` stands for. A plain learner is one *member*, and `auto` may be two.

    When the settings or the graph call for other members, those that still fit are kept, and the missing ones learn
    the stored labels. They all take over together when the last is `Model.ready`. A member whose learner raises an
    exception is removed, and the other goes on.

    Attributes:
        serving: The members that make the role's predictions.
        successors: The members that will take over, which may include serving ones. It is empty if none are due.
        blend: The serving members' weights, if there are two.
        record: The role's predictions on arrival. It outlives the members.
        failure: Why a member was removed, if one was.
        failed: The learners that are not started again until the user asks for it.
    """

    def __init__(self, graph: Graph, settings: ModelSettings, build: Build) -> None:
        self._graph, self.settings, self._build = graph, settings, build
        self.serving: list[Model] = []
        self.successors: list[Model] = []
        self.blend: Blend | None = None
        self.record = TrackRecord()
        self.failure: str | None = None
        self.failed: list[str] = []

    @property
    def models(self) -> list[Model]:
        """All of its models, each once."""
        return self.serving + [model for model in self.successors if model not in self.serving]

    @property
    def newest(self) -> list[Model]:
        """The members that serve, or that will once they have caught up."""
        return self.successors or self.serving

    @property
    def progress(self) -> float | None:
        """How far the successors have got, from 0 to 1, or None if there are none."""
        size = max(len(self._graph.ids), 1)
        cursors = [size if model.cursor is None else model.cursor for model in self.successors]
        return min(cursors) / size if cursors else None

    def weights(self) -> np.ndarray:
        """Return the weight of each serving member."""
        if not self.blend:
            return _ALONE[: len(self.serving)]
        return self.blend.weights(self._graph.classes.learned_sizes, self.serving[0].view.timed)

    def recall(self) -> dict[int, float]:
        """Return the held-back recall of the first member, since a blend has none of its own."""
        return self.serving[0].learner.recall() if self.serving else {}

    # Predicting

    def probabilities(self, nodes: Ints, chunk: int, calibrated: bool = True) -> Floats:
        """Return the probabilities for a query, [nodes, classes], by default with the live calibration."""
        weights, calibration = self.weights(), self.record.calibration
        asked = [model for model, weight in zip(self.serving, weights, strict=True) if weight]
        probabilities = self._blended(
            [run_to_end(model.probabilities(nodes, chunk)) for model in asked], weights
        )
        if calibrated and calibration.sharpness < 1 and self._is_calibrated():
            calibration.adjust(probabilities, self._graph.classes.learned_sizes)
        return probabilities

    def predict_arrivals(
        self, nodes: Ints, arriving: np.ndarray, hindsight: float, chunk: int
    ) -> Generator[None, None, Floats | None]:
        """Predict the nodes of a write, and add those that the mask `arriving` selects to the record.

        Nodes whose time is before `hindsight` are predicted with labels from their future, so they won't be scored.
        Returns [nodes, classes], or None if there is no member that works.
        """
        self.record.quality.add_arrivals(nodes, arriving)
        probabilities = None
        while self.serving and probabilities is None:  # if a member fails, the other is asked again
            if self.blend:
                probabilities = yield from self._blend_arrivals(nodes, arriving, hindsight, chunk)
            else:
                probabilities = yield from self._ask(self.serving[0], nodes, chunk)
        if probabilities is not None:
            prior = self._prior()
            calibrated = prior is not None or self._is_calibrated()
            self.record.serve(self._graph, nodes, arriving, probabilities, prior, calibrated)
            self.record.served.record_hindsight(nodes, arriving, self._graph, hindsight)
        return probabilities

    def _blend_arrivals(
        self, nodes: Ints, arriving: np.ndarray, hindsight: float, chunk: int
    ) -> Generator[None, None, Floats | None]:
        """Return the blended probabilities, and keep what each member said. Return None if one of them fails."""
        graph, blend, weights = self._graph, self.blend, self.weights()
        assert blend
        if not blend.has_begun(graph.classes.learned_sizes):
            return (yield from self._ask(self.serving[0], nodes, chunk))
        kept = scorable(graph, nodes, arriving, hindsight)
        if any(model.learner.dormant for model in self.serving):
            kept &= graph.key[nodes] % DORMANT_SAMPLE == 0
        answers, of_kept = [], []
        for model, weight in zip(self.serving, weights, strict=True):
            probabilities = yield from self._ask(model, nodes if weight else nodes[kept], chunk)
            if probabilities is None:
                return None
            of_kept.append(probabilities[kept] if weight else probabilities)
            if weight:
                answers.append(probabilities)
        blend.record(nodes[kept], of_kept[0], of_kept[1], graph.classes.learned_sizes, weights)
        return self._blended(answers, weights)

    def _ask(self, model: Model, nodes: Ints, chunk: int) -> Generator[None, None, Floats | None]:
        with self._guard(model):
            return (yield from model.probabilities(nodes, chunk))
        return None

    def _blended(self, answers: list[Floats], weights: np.ndarray) -> Floats:
        """Combine the probabilities of the members that have weight."""
        if len(answers) == 1 and weights.max() == 1:
            return answers[0]
        return blended(answers[0], answers[-1], self._graph.classes.learned_sizes, weights)

    def _prior(self) -> np.ndarray | None:
        """Return the class sizes that the probabilities assume, or None if label shift must not be corrected.

        Where nodes have times, the second member follows the recent shares itself, and so does a blend that it leads.
        """
        first = self.serving[0]
        if self.blend and self.weights().argmax() and first.view.timed:
            return self.serving[1].prior()
        return first.prior()

    def _is_calibrated(self) -> bool:
        return any(model.learner.prior() is not None for model in self.serving)

    # Learning

    def for_each(self, work: Callable[[Model], Iterator[None]]) -> Iterator[None]:
        """Do sliced work with each model. One that fails is removed, and the others go on."""
        for model in self.models:
            with self._guard(model):
                yield from work(model)

    def stale(self) -> bool:
        """Return whether `refresh` has work to do."""
        return bool(self.successors) or any(model.learner.stale(model.view) for model in self.serving)

    def overdue(self) -> list[Model]:
        """Return the models that need `refresh` even though writes keep coming."""
        return [model for model in self.models if model.overdue()]

    def refresh(self, offset: int, overdue_only: bool, ticks_follow: bool) -> Iterator[None]:
        """Advance the successors or, without any, do a bounded part of the serving members' refits."""
        if overdue_only:
            yield from self._refresh(self.overdue())
        elif self.successors:
            yield from self.catch_up(offset, CATCH_UP_LABELS, ticks_follow)
        else:
            yield from self._refresh([model for model in self.serving if model.learner.stale(model.view)])

    def flush(self) -> Iterator[Pause | None]:
        """Let the successors take over, and then fit each member from scratch, unless it is replaced meanwhile."""
        while self.successors:
            yield from self.catch_up(self._graph.entry_offset, CATCH_UP_LABELS, ticks_follow=True)
            if self._overdue_successors():
                yield Pause.FOR_THREAD
                yield from self._refresh(self._overdue_successors())
            yield Pause.FOR_WRITES
        for model in self.serving:
            with self._guard(model):
                yield from for_as_long_as(partial(self._serves, model), model.flush())

    def review(self, quiet: bool) -> None:
        """Do what is due after many labels or in a `quiet` moment: note the recall, and fit the weights."""
        if self.serving:
            self.record.quality.review(self._graph, self.serving[0].learner.recall, quiet)
        if self.blend:
            self.blend.update(self._graph, self.serving[0].view.timed, quiet, self._reads_outcomes)
            self.mark_dormant()

    def start_afresh(self, offset: int) -> None:
        """Forget the corrections and the weights, which drift has outdated, and the predictions up to this offset."""
        self.record.reset_corrections()
        self.record.calibration.counts_from = offset + 1
        self.blend = None
        self.serve_with(self.serving)

    def _refresh(self, models: list[Model]) -> Iterator[None]:
        for model in models:
            with self._guard(model):
                yield from model.refresh()
        self._take_over_if_ready()

    def _overdue_successors(self) -> list[Model]:
        return [model for model in self.successors if model.learner.successor and model.overdue()]

    def _reads_outcomes(self) -> bool:
        """Return whether the first member reads a feature into which the outcome is written back."""
        graph, view = self._graph, self.serving[0].view
        names = view.layout.names.keys() - view.ignored
        return bool(graph.revisions.written_back(names, graph.learned_label, view.class_sizes))

    def mark_dormant(self) -> None:
        """Tell each serving member whether the blend takes it for dormant."""
        for place, model in enumerate(self.serving):
            model.learner.dormant = bool(self.blend and self.blend.dormant == place)

    # Replacing members

    def members_needed(self, layout: FeatureLayout) -> list[ModelSettings]:
        """Return the settings of each member that the graph calls for now, except those that have failed."""
        settings, graph, ignored = self.settings, self._graph, self.settings.ignored_keys
        tabular = any(
            name_key(text_name(key)) not in ignored for key in (*layout.names, *graph.links.types.numbers)
        )
        return [member for member in member_settings(settings, tabular) if member.learner not in self.failed]

    def fits(self, layout: FeatureLayout) -> bool:
        """Return whether the newest members are those that are needed."""
        needed, members = self.members_needed(layout), self.newest
        return len(needed) == len(members) and all(map(Model.fits, members, needed, [layout] * len(needed)))

    def change_layout(self, old: FeatureLayout, new: FeatureLayout) -> None:
        """Retire the freed features' columns in each model, and remove the models that can't read new records."""
        for model in self.models:
            model.cache.layout = model.cache.layout.retiring(old.names.keys() - new.names.keys())
            if not model.cache.layout.reads(new):
                self._remove(model)

    def retry(self) -> None:
        """Let the next `arrange` start the learners that have failed."""
        self.failure, self.failed = None, []

    def arrange(
        self, offset: int, layout: FeatureLayout, from_scratch: bool, ticks_follow: bool
    ) -> Iterator[None]:
        """Make the needed members the successors. Unless it is `from_scratch`, models that fit are kept."""
        old = [] if from_scratch else self.models
        members = []
        for settings in self.members_needed(layout):
            if kept := next((model for model in old if model.fits(settings, layout)), None):
                kept.cache.layout = layout
                members.append(kept)
                continue
            try:
                members.append(self._build(settings, layout))
            except Exception as error:
                self._note_failure(error, settings.learner)
        self.successors = members
        for model in members:
            model.learner.successor = model not in self.serving
        if not self.failed:
            self.failure = None
        if any(model not in old for model in members):
            yield from self.catch_up(offset, CATCH_UP_LABELS, ticks_follow)
        else:
            self._take_over_if_ready()

    def catch_up(self, offset: int, count: int, ticks_follow: bool) -> Iterator[None]:
        """Let each successor learn `count` more stored labels. They take over once all of them are ready.

        Unless `ticks_follow`, this also does the work that would be left to those.
        """
        for model in self.successors:
            if model.cursor is not None:
                with self._guard(model):
                    yield from model.catch_up(offset, count, ticks_follow)
        while not ticks_follow and (overdue := self._overdue_successors()):
            yield from self._refresh(overdue)
        self._take_over_if_ready()

    def serve_with(self, members: list[Model]) -> None:
        """Make these the serving members. Two of them keep the weights of the two that they replace."""
        self.serving = members
        for model in members:
            model.learner.successor = False
        if len(members) < 2:
            self.blend = None
        elif not self.blend:
            self.blend = Blend()
            self.blend.predictions.cover(len(self._graph.ids), self._graph.entry_offset)
        self.mark_dormant()

    def _take_over_if_ready(self) -> None:
        if self.successors and all(model.ready for model in self.successors):
            self.serve_with(self.successors)
            self.successors = []
            if not self.failed:
                self.failure = None

    def _serves(self, model: Model) -> bool:
        return model in self.serving

    def _remove(self, model: Model) -> None:
        self.successors = [other for other in self.successors if other is not model]
        self.serve_with([other for other in self.serving if other is not model])

    @contextmanager
    def _guard(self, model: Model) -> Iterator[None]:
        """Remove the model if the block raises an exception, and record the failure."""
        try:
            yield
        except ConnectionError:
            raise  # the store's fault, not the learner's
        except Exception as error:
            self._note_failure(error, model.settings.learner, needed=model in self.newest)
            self._remove(model)

    def _note_failure(self, error: Exception, learner: str, needed: bool = True) -> None:
        log.error("A learner failed", exc_info=error)
        which = f"member {learner}" if len(self.newest) > 1 else "learner"
        self.failure = f"The {which} failed ({type(error).__name__}: {str(error)[:_ERROR_CHARACTERS]})."
        if needed:
            self.failed.append(learner)


def scorable(graph: Graph, nodes: Ints, arriving: np.ndarray, hindsight: float) -> np.ndarray:
    """Return which nodes of a write are arrivals that have no label yet, and whose time is not before `hindsight`."""
    return arriving & (graph.label[nodes] < 0) & ~(graph.time[nodes] < hindsight)
