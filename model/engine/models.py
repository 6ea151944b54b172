"""The models of one graph: the champion, which answers, and a challenger, which is only compared with it."""

from collections.abc import Callable, Generator, Iterator
from functools import partial
from itertools import chain
from operator import is_

import numpy as np
import torch

from ocgl.model.arrays import Floats, Ints
from ocgl.model.engine.model import Model
from ocgl.model.engine.role import Role, scorable
from ocgl.model.engine.slices import for_as_long_as, run_to_end
from ocgl.model.features.records import FeatureRecords
from ocgl.model.learner import Changes, Pause
from ocgl.model.learners import Learners
from ocgl.model.quality.alerts import AlertLog
from ocgl.model.quality.comparison import Comparison
from ocgl.model.quality.decisions import Decisions
from ocgl.model.quality.paired import PairedPredictions
from ocgl.model.quality.served import ServedPredictions
from ocgl.model.quality.track_record import TrackRecord
from ocgl.schema.layout import FeatureLayout
from ocgl.schema.results import ModelUnavailable
from ocgl.schema.settings import ModelSettings, Settings

# The nodes in one forward pass. On a CPU queries wait for each pass, while a GPU needs large ones to be busy.
_CPU_CHUNK, _GPU_CHUNK = 256, 4_096


class Models:
    """A graph's roles (see `role.py`), and the comparison of the two. Every model is told of every change.

    The keys of `roles`, `track_records`, `paired` and `columns` are the prefixes of their names in a checkpoint.
    """

    def __init__(
        self,
        records: FeatureRecords,
        settings: Settings,
        device: torch.device,
        cache_bytes: int,
        learners: Learners,
    ) -> None:
        self._records, self._graph = records, records.graph
        self._device, self.cache_bytes, self._learners = device, cache_bytes, learners
        self.chunk = _CPU_CHUNK if device.type == "cpu" else _GPU_CHUNK
        self.champion = Role(self._graph, settings.champion(), self.build)
        self.challenger: Role | None = None
        self.comparison: Comparison | None = None
        self.decisions, self.alerts = Decisions(), AlertLog()
        self.configure(settings)

    @property
    def roles(self) -> dict[str, Role]:
        """The champion and any challenger."""
        return {"": self.champion, "challenger/": self.challenger} if self.challenger else {"": self.champion}

    @property
    def track_record(self) -> TrackRecord:
        """The track record of the predictions that users have been given."""
        return self.champion.record

    @property
    def track_records(self) -> dict[str, TrackRecord]:
        """Each role's track record and, with a challenger, the champion's over the same arrivals."""
        if not (self.challenger and self.comparison):
            return {"": self.champion.record}
        return {
            "": self.champion.record,
            "challenger/": self.challenger.record,
            "champion/": self.comparison.champion,
        }

    @property
    def paired(self) -> dict[str, PairedPredictions]:
        """What the members of each blend said on arrival, and what the champion and the challenger did."""
        if not (self.champion.blend or self.challenger):  # every write asks, several times
            return {}
        paired = {
            f"{prefix}blend/": role.blend.predictions for prefix, role in self.roles.items() if role.blend
        }
        return paired | {"comparison/": self.comparison.predictions} if self.comparison else paired

    @property
    def columns(self) -> dict[str, ServedPredictions | PairedPredictions | Decisions | AlertLog]:
        """All that is kept for each node."""
        served = {prefix: record.served for prefix, record in self.track_records.items()}
        return {**served, **self.paired, "decisions/": self.decisions, "alerts/": self.alerts}

    @property
    def current(self) -> Model | None:
        """The champion's first serving member."""
        return next(iter(self.champion.serving), None)

    @property
    def failure(self) -> str | None:
        """Why one of the champion's members was removed, if one was."""
        return self.champion.failure

    @property
    def relearning(self) -> bool:
        """Whether any model is still learning the stored labels."""
        return any(role.successors for role in self.roles.values())

    def serving(self) -> Model:
        """Return the champion's first serving member, or raise `ModelUnavailable` if there is none."""
        if model := self.current:
            return model
        if self.failure and not self.champion.successors:
            raise ModelUnavailable(
                f"{self.failure} Writes are kept; change the graph's settings to learn again."
            )
        raise ModelUnavailable("The model is being learned again from the store; try again shortly.")

    def solutions(self) -> list[object]:
        """Return objects of which one is replaced whenever the model that answers is solved, refitted or swapped."""
        return [model.solution() for model in self.champion.serving]

    def count_version(self, before: list[object]) -> list[object]:
        """Give the model that answers a new version if its `solutions` are not those from `before`. Return them."""
        now = self.solutions()
        if len(now) != len(before) or not all(map(is_, now, before)):
            self.decisions.version += 1
        return now

    # Predicting

    def probabilities(self, nodes: Ints) -> Floats:
        """Return the champion's probabilities for a query, [nodes, classes], or raise `ModelUnavailable`."""
        self.serving()
        return self.champion.probabilities(nodes, self.chunk)

    def predict_arrivals(
        self, nodes: Ints, arriving: np.ndarray, hindsight: float
    ) -> Generator[None, None, Floats | None]:
        """Do `Role.predict_arrivals` for the champion and then for a challenger, and return the champion's result."""
        graph, challenger, comparison = self._graph, self.challenger, self.comparison
        answer = yield from self.champion.predict_arrivals(nodes, arriving, hindsight, self.chunk)
        if answer is None or not (challenger and comparison):
            return answer
        rival = yield from challenger.predict_arrivals(nodes, arriving, hindsight, self.chunk)
        if rival is not None:
            comparison.champion.serve(graph, nodes, arriving, answer, None, calibrated=False)
            comparison.champion.served.record_hindsight(nodes, arriving, graph, hindsight)
            kept = scorable(graph, nodes, arriving, hindsight)
            comparison.record(nodes[kept], answer[kept], rival[kept], graph.classes.learned_sizes)
        return answer

    # Learning

    def learn(self, changes: Changes) -> Iterator[None]:
        """Tell every model of one entry's changes."""
        return self._for_each(lambda model: model.learn(changes))

    def work_ahead(self) -> Iterator[None]:
        """Let every model do the learning that changes no answer yet."""
        return self._for_each(Model.work_ahead)

    def merge_class(self, old: int, new: int | None) -> None:
        """Fold class `old` into `new` or, with None, forget it: in the models, the decisions and the alerts."""
        for paired in self.paired.values():
            paired.merge_class(old)
        self.decisions.merge_class(old, new)
        self.alerts.merge_class(old, new)
        run_to_end(self._for_each(lambda model: model.merge_class(old, new)))

    def stale(self) -> bool:
        """Return whether `refresh` has work to do."""
        return any(role.stale() for role in self.roles.values())

    def busy(self) -> bool:
        """Return whether `refresh` would have to wait for a learner's thread."""
        return any(model.learner.busy() for model in self._all())

    def overdue(self) -> bool:
        """Return whether a member needs `refresh` even though writes keep coming."""
        return any(map(Role.overdue, self.roles.values()))

    def refresh(self, offset: int, ticks_follow: bool) -> Iterator[None]:
        """Do a tick's work. While a member is overdue, writes are likely to be waiting, so the others are left out."""
        overdue = self.overdue()
        for role in self.roles.values():
            yield from role.refresh(offset, overdue, ticks_follow)

    def flush(self) -> Generator[Pause | None, None, None]:
        """Do `Role.flush` for each role, unless it is removed meanwhile."""
        for role in self.roles.values():
            yield from for_as_long_as(partial(self._has, role), role.flush())

    def set_flushing(self, flushing: bool) -> None:
        """Tell every serving learner that a flush is coming, or all that none is under way any more."""
        for model in self._all():
            model.learner.flushing = flushing and not model.learner.successor

    def catch_up(self, offset: int, count: int, ticks_follow: bool) -> Iterator[None]:
        """Let each model that has yet to take over learn `count` more of the stored labels."""
        for role in self.roles.values():
            if role.successors:
                yield from role.catch_up(offset, count, ticks_follow)

    def review(self, quiet: bool) -> None:
        """Do what is due after many labels or in a `quiet` moment, at the end of an entry."""
        for role in self.roles.values():
            role.review(quiet)
        if self.comparison:
            self.comparison.update(self._graph, quiet)

    # Replacing models

    def build(self, settings: ModelSettings, layout: FeatureLayout) -> Model:
        """Return a new model that has learned nothing, and has no role yet."""
        edges = self._graph.edges_without(settings.ignored_keys)
        return Model(self._learners, settings, layout, self._records, edges, self._device, self.cache_bytes)

    def configure(self, settings: Settings) -> None:
        """Adopt settings, for which `arrange` then finds the members. A change of a model ends the comparison."""
        old, changed = self.challenger, settings.champion() != self.champion.settings
        self.champion.settings = settings.champion()
        self._graph.watched = settings.watch.label if settings.watch else None
        if not settings.challenger:
            self.challenger = self.comparison = None
        elif changed or not old or old.settings != settings.challenger:
            self._challenge(settings.challenger, old)

    def promote(self) -> bool:
        """Swap the champion and the challenger, and return whether the new champion answers at once.

        If it has yet to learn the stored labels, the old champion's members answer meanwhile, as after any change of
        the settings, and the new challenger starts afresh.
        """
        old, new = self.champion, self.challenger
        assert new and self.comparison
        if not new.serving:
            settings, old.settings, old.successors = old.settings, new.settings, new.successors
            old.retry()
            self._challenge(settings, None)
            return False
        self.comparison.swap(new.record)
        # The record of what users were given stays with the champion's role, and the corrections with the models.
        old.record.served, new.record.served = new.record.served, old.record.served
        old.record.quality, new.record.quality = new.record.quality, old.record.quality
        self.champion, self.challenger = new, old
        self._cover_nodes()
        return True

    def change_layout(self, old: FeatureLayout, new: FeatureLayout) -> None:
        """Do `Role.change_layout` for each role. `arrange` then starts the models that are missing."""
        for role in self.roles.values():
            role.change_layout(old, new)

    def arrange(
        self, offset: int, layout: FeatureLayout, retry: bool, from_scratch: bool, ticks_follow: bool
    ) -> Generator[None, None, None]:
        """Give each role the members that it needs. Those that have failed are started only on a `retry`."""
        for role in self.roles.values():
            if retry:
                role.retry()
            yield from role.arrange(offset, layout, from_scratch, ticks_follow)
        self.set_cache_budget(self.cache_bytes)

    def _challenge(self, settings: ModelSettings, old: Role | None) -> None:
        """Begin a new comparison. A challenger with new settings may keep those of the `old` one's models that fit."""
        if old and old.settings == settings:
            old.record = TrackRecord()
        else:
            self.challenger = Role(self._graph, settings, self.build)
            self.challenger.successors = old.newest if old else []
        self.comparison = Comparison()
        self._cover_nodes()

    def _cover_nodes(self) -> None:
        for columns in self.columns.values():
            columns.cover(len(self._graph.ids), self._graph.entry_offset)

    # The feature caches

    def drop_cached(self, nodes: Ints) -> None:
        """Remove nodes whose features have changed from every model's cache."""
        for model in self._all():
            model.cache.drop(nodes)

    def set_cache_budget(self, cache_bytes: int) -> None:
        """Share a budget among the members' caches. A cache that is already larger stops growing."""
        self.cache_bytes = cache_bytes
        members = sum(len(role.newest) for role in self.roles.values())
        for model in self._all():
            model.cache.budget = cache_bytes // members

    def _has(self, role: Role) -> bool:
        return role is self.champion or role is self.challenger

    def _all(self) -> Iterator[Model]:
        return chain.from_iterable(role.models for role in self.roles.values())

    def _for_each(self, work: Callable[[Model], Iterator[None]]) -> Generator[None, None, None]:
        for role in self.roles.values():
            yield from role.for_each(work)
