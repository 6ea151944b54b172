"""The schedule of `boosted`: when a fit begins, how fast it goes, and when its classifier takes over.

All of it is counted in labels, so the log fixes every takeover. A fit gets an *allowance* of labels when it begins.
Up to the first half of those pay for its replay, between the writes. Its forest then grows on a thread, and takes over
when the allowance is used up, or sooner in an idle moment. A batch waits if the thread hasn't finished by then.
Single arrivals go on, and leave the takeover to a tick, which the worker appends once the thread has finished.
"""

from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ocgl.model.arrays import NO_NODES, Ints, under
from ocgl.model.features.vectors import FeatureVectors
from ocgl.model.graph.timelines import Timelines
from ocgl.model.learner import Changes, Learner, Pause, Spec
from ocgl.model.learners.boosted import checkpoint
from ocgl.model.learners.boosted.classifier import Classifier
from ocgl.model.learners.boosted.contributions import contributions
from ocgl.model.learners.boosted.fit import MOST_NODES, STEPS_PER_SLICE, Fit
from ocgl.model.learners.boosted.plan import CACHED_NUMBERS
from ocgl.model.learners.boosted.rows import RowReader
from ocgl.model.learners.boosted.sample import is_mature
from ocgl.model.learners.closed_form.contributions import label_contributions
from ocgl.model.learners.closed_form.roles import smoothed_shares
from ocgl.model.reasons.subject import Contribution, Subject
from ocgl.model.view import GraphView
from ocgl.schema import limits

_LINKS_PER_FANOUT = 3  # links of each relation that are read, as closed-form's first hop does

# A fit is due when the labels that have changed since the last one began are this share of its sample. With many
# classes a fit costs several times as much, and the online models carry more of the answer.
_DUE_SHARE, _DUE_SHARE_FOR_MANY_CLASSES, _IDLE_SHARE = 0.15, 0.3, 0.05
# A fit is also put off until this many requests have come, so that it is spread over them, but not beyond the second
# share. That is also the share for a dormant member.
_REQUESTS_PER_FIT, _LATEST_SHARE = 32, 0.6
# Requests with this many new labels are a *load*, whose predictions nobody waits for. A fit is then due only at this
# share, so all the fits of a load together read each label less than twice.
_LOAD_LABELS, _LOAD_SHARE = 100, 1.0
# An entry that this many requests share shows a *rush*: they come faster than they could be served one by one. While
# most labels come in a rush, fits wait for `_LATEST_SHARE` and get time as in a load, or they would hold it up.
_RUSH_REQUESTS = 4
_ALLOWANCE_SHARE = 0.06  # of the sample
_LOAD_ALLOWANCE_SHARE = 0.4  # the same in a load, so that it goes on while the forest grows
# At most this share of the sample pays for a refit's replay, which leaves most of a load's allowance to the forest.
_REPLAY_SHARE = 0.1
# Single arrivals may overdraw the allowance by this share of the sample, which bounds how stale the trees get.
_OVERDRAFT_SHARE = 0.4
# The inputs are checked after this many arrivals, and twice as many after each change until the next ordinary fit.
_CHECKED_ARRIVALS = 16
# After a change the classifier is blind to what arrives. So the next fit is *urgent*: its allowance is this share of
# the sample or else this many, and arrivals use it up too.
_URGENT_SHARE, _URGENT_ALLOWANCE = 0.01, 32
_SMALL_FIT = 1_024  # labels; such a fit takes about a tenth of a second, so it is done at once
# A new model's first fit has this share of the stored labels that it has yet to be told of, or of its sample if that is
# smaller, as its allowance.
_CATCH_UP_SHARE = 0.9
# The online models learn one label at a time at first, and one more for each `_SMALL_FIT` labels up to this many, since
# a batch has a fixed cost. The histories have each label at once.
_TAUGHT_TOGETHER = 16
# Without times they learn this many together, which is enough to tell whether they come in the order of their classes.
_UNTIMED_BATCH = 48
_QUIET_STEPS = 2_048  # of a replay for one entry in idle time, which bounds how long a write may wait
_FLUSH_STEPS = 512  # the same during a flush, when writes are to be expected


@dataclass
class Progress:
    """The counters behind the schedule. They are part of a checkpoint."""

    told: int = 0  # how many labels it has ever been given or had withdrawn
    changed: int = 0  # how many of those the latest fit's sample lacks
    sampled_at: int = 0  # `GraphView.labels_taught` when that sample was drawn
    size: int = 0  # the number of labels that it was drawn from, up to the most that a sample holds
    began: int = 0  # `told` when the fit began
    allowance: int = 0  # how many labels may come before the fit has to take over
    urgent_from: int = -1  # `GraphView.arrivals` when the fit began, if arrivals use up its allowance too
    checked_at: int = 0  # `GraphView.arrivals` when the inputs were last checked
    check_after: int = _CHECKED_ARRIVALS
    rushed: int = 0  # how many of the `changed` labels came in a rush
    comebacks: int = 0  # `GraphView.comebacks` when the inputs were last checked

    @property
    def in_rush(self) -> bool:
        return 2 * self.rushed > self.changed


class Boosted(Learner):
    """The learner `boosted`. The package's docstring lists its parts.

    Attributes:
        model: The serving classifier, or None until there are two classes.
        fit: The fit that makes the next one, if one is under way.
    """

    tolerates_new_inputs = True
    runs_on_cpu = True
    hashes_terms = True

    def __init__(self, spec: Spec, options: Any) -> None:
        super().__init__(spec, options)
        self.model: Classifier | None = None
        self.fit: Fit | None = None
        self.progress = Progress()
        self._cached_numbers = max(min(spec.width - spec.hashed, CACHED_NUMBERS), 1)
        self._timelines: dict[bool, Timelines] = {}  # by whether they are timed; two only while that changes

    def encode(self, features: FeatureVectors) -> Tensor:
        """Return the first numbers on an asinh scale, which is a logarithm for large ones. NaN means missing."""
        return torch.from_numpy(np.arcsinh(features.dense(self._cached_numbers)))

    def logits(self, graph: GraphView, nodes: Ints) -> Tensor:
        if self.model is None:
            return torch.from_numpy(np.log(graph.class_sizes + 1.0)).expand(len(nodes), -1)
        logits = self.model.logits(self._reader(graph, self.model), nodes)
        if not self.model.plan.knows_entities and len(places := np.flatnonzero(~graph.arrived(nodes))):
            label_counts = graph.tallies(nodes[places], self.fanouts()[0])
            with np.errstate(divide="ignore"):  # a class without labels has no share
                logits[places] = np.log(smoothed_shares(label_counts, graph.class_sizes))
        return torch.from_numpy(logits)

    def learn(self, graph: GraphView, changes: Changes) -> Iterator[None]:
        """Teach the online models the new labels, and then begin or finish a fit if that is due."""
        progress, labelled = self.progress, changes.labelled
        count = max(len(labelled), len(changes.withdrawn))
        if not self.flushing and self._inputs_have_changed(graph):
            yield from self._begin(graph, urgent=True)
        if not (count or self.fit):
            return
        fresh = labelled[graph.label_ages(labelled) < graph.labels_taught - progress.sampled_at]
        progress.told += count
        progress.changed += max(len(fresh), len(changes.withdrawn))
        if changes.requests >= _RUSH_REQUESTS:
            progress.rushed += len(fresh)
        for classifier in self._classifiers():
            classifier.waiting = np.append(classifier.waiting, fresh)
        overdraft = _OVERDRAFT_SHARE * progress.size if changes.live else 0
        if (
            not self.successor
            and self.overdue(graph)
            and self._spent(graph) >= progress.allowance + overdraft
        ):
            yield from self._take_over(graph)
        elif self.model and len(self.model.waiting) >= self._taught_together(self.model):
            yield from self._teach(graph, self.model)
        loading = len(labelled) - len(changes.withdrawn) >= _LOAD_LABELS
        if not (self.fit or self.flushing) and self._fit_is_due(count, loading):
            yield from self._begin(graph, loading=loading or progress.in_rush)
            if self.fit and not progress.allowance:
                yield from self._take_over(graph)

    def work_ahead(self, graph: GraphView) -> Iterator[None]:
        """Bring the timelines up to date, and take as much of the replay as the labels have paid for."""
        if self.model:
            yield from self._timelines_for(graph, self.model.plan.timed).update()
        if (fit := self.fit) and not self.flushing:
            progress, timelines = self.progress, self._timelines_for(graph, fit.classifier.plan.timed)
            yield from timelines.update()
            price = progress.allowance / 2
            if self.model:
                price = min(price, _REPLAY_SHARE * progress.size)
            paid = int(len(fit.steps) * self._spent(graph) / max(price, 0.5))
            yield from fit.replay(graph, timelines, paid)

    def stale(self, graph: GraphView) -> bool:
        share = _LATEST_SHARE if self.dormant else _IDLE_SHARE
        return bool(self.fit or (self.model and self.progress.changed > share * self.progress.size))

    def busy(self) -> bool:
        return bool(self.fit and self.fit.growing and not self.fit.growing.done())

    def overdue(self, graph: GraphView) -> bool:
        return bool(self.fit) and not self.flushing and self._spent(graph) >= self.progress.allowance

    def ready(self) -> bool:
        return bool(self.model or not self.fit)

    def indexes(self, graph: GraphView) -> list[Timelines]:
        return [self._timelines_for(graph, graph.timed)] if np.count_nonzero(graph.class_sizes) > 1 else []

    def refresh(self, graph: GraphView, whole: bool) -> Iterator[Pause | None]:
        """Go on with a fit without waiting for labels. A flush fits from scratch, so nothing deleted leaves a trace."""
        if whole or not self.fit:
            yield from self._begin(graph)
        if not (fit := self.fit):
            return
        timelines = self._timelines_for(graph, fit.classifier.plan.timed)
        if whole:
            while not fit.replayed:
                yield Pause.FOR_WRITES
                yield from fit.replay(graph, timelines, fit.taken + _FLUSH_STEPS)
            yield Pause.FOR_THREAD
        if fit.replayed or not self.progress.allowance:
            yield from self._take_over(graph)
        else:
            yield from fit.replay(graph, timelines, fit.taken + _QUIET_STEPS)

    def merge(self, old: int, new: int | None) -> None:
        for classifier in self._classifiers():
            classifier.merge(old, new)
        if new is not None:
            self.progress.changed += self.progress.size

    def fanouts(self) -> tuple[int, int]:
        fanout = self.spec.fanout or limits.FANOUT
        return _LINKS_PER_FANOUT * fanout, fanout

    def explain(
        self, graph: GraphView, node: int, predicted: int, against: int | None = None
    ) -> dict[str, Any] | None:
        """Split the log odds into the classes' sizes and the rest. `contributions` has the detail."""
        logits, sizes = self.logits(graph, np.array([node]))[0].tolist(), graph.class_sizes
        others = [
            each for each in np.flatnonzero(sizes).tolist() if each != predicted and against in (None, each)
        ]
        if not (self.model and others):
            return None
        against = max(others, key=logits.__getitem__)
        score, prior = logits[predicted] - logits[against], float(np.log(sizes[predicted] / sizes[against]))
        parts = {"prior": prior, "trees": score - prior}
        return {"against": graph.label(against), "score": score, "parts": parts, "neighbors": []}

    def contributions(self, graph: GraphView, subject: Subject) -> Iterable[Contribution]:
        if not self.model:
            return ()
        if self.model.plan.knows_entities or graph.arrived(subject.nodes)[0]:
            return contributions(self.model, self._reader(graph, self.model), subject)
        first = self.fanouts()[0]
        return label_contributions(graph, subject, graph.tallies(subject.nodes, first), first)

    def state_dict(self) -> dict[str, Tensor]:
        arrays = {"progress": np.array(astuple(self.progress))}
        if self.model:
            arrays |= checkpoint.prefixed("model/", checkpoint.classifier_arrays(self.model))
        if self.fit:
            arrays |= checkpoint.prefixed("fit/", checkpoint.fit_arrays(self.fit))
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        arrays = {name: tensor.numpy().copy() for name, tensor in state.items()}
        self.progress = Progress(*arrays["progress"].tolist())
        model, fit = under("model/", arrays), under("fit/", arrays)
        self.model = checkpoint.restored_classifier(model, self._cached_numbers) if model else None
        self.fit = checkpoint.restored_fit(fit, self._cached_numbers, self.spec.seed) if fit else None

    def _classifiers(self) -> list[Classifier]:
        """Return the serving classifier and the one that is being fitted, as far as there are any."""
        return [each for each in (self.model, self.fit.classifier if self.fit else None) if each]

    def _fit_is_due(self, count: int, loading: bool) -> bool:
        """Return whether a fit should begin after an entry that changed this many labels."""
        if self.model is None:
            return True
        size = self.progress.size
        if loading:
            return self.progress.changed >= _LOAD_SHARE * size
        share = _DUE_SHARE_FOR_MANY_CLASSES if self.model.candidates > 1 else _DUE_SHARE
        latest = _LATEST_SHARE * size
        if self.dormant or self.progress.in_rush:
            return self.progress.changed >= latest
        return self.progress.changed >= max(share * size, min(_REQUESTS_PER_FIT * count, latest))

    def _inputs_have_changed(self, graph: GraphView) -> bool:
        """Return whether an input that the newest classifier reads has become unreliable, or the reverse."""
        if not (classifiers := self._classifiers()):
            return False
        progress, plan = self.progress, classifiers[-1].plan
        may_be_back = plan.unread and graph.comebacks != progress.comebacks
        if not may_be_back and graph.arrivals < progress.checked_at + progress.check_after:
            return False
        progress.checked_at, progress.comebacks = graph.arrivals, graph.comebacks
        return sorted(set(plan.inputs).intersection(graph.unreliable_inputs())) != plan.unread

    def _spent(self, graph: GraphView) -> int:
        """Return how much of the fit's allowance has been used."""
        progress = self.progress
        arrivals = graph.arrivals - progress.urgent_from if progress.urgent_from >= 0 else 0
        return progress.told - progress.began + arrivals

    def _begin(self, graph: GraphView, urgent: bool = False, loading: bool = False) -> Iterator[None]:
        """Begin a fit in place of any that is under way. With under two classes there is nothing to fit."""
        progress = self.progress
        self.fit, progress.changed, progress.rushed = None, 0, 0
        if np.count_nonzero(graph.class_sizes) < 2:
            self.model = None
            return
        timelines = self._timelines_for(graph, graph.timed)
        yield from timelines.update()
        self.fit = yield from Fit.begun(graph, timelines, self.spec.seed)
        total = int(graph.class_sizes.sum())
        progress.sampled_at, progress.began = graph.labels_taught, progress.told
        progress.size = min(total, MOST_NODES)
        progress.check_after = 2 * progress.check_after if urgent else _CHECKED_ARRIVALS
        progress.urgent_from = graph.arrivals if urgent else -1
        if total <= _SMALL_FIT:
            progress.allowance = 0
        elif urgent:
            progress.allowance = max(int(_URGENT_SHARE * progress.size), _URGENT_ALLOWANCE)
        elif self.model:
            progress.allowance = int((_LOAD_ALLOWANCE_SHARE if loading else _ALLOWANCE_SHARE) * progress.size)
        else:
            progress.allowance = int(_CATCH_UP_SHARE * min(max(total - progress.told, 0), progress.size))

    def _take_over(self, graph: GraphView) -> Iterator[None]:
        """Finish the fit, and serve its classifier."""
        assert self.fit
        timed = self.fit.classifier.plan.timed
        classifier = yield from self.fit.finish(graph, self._timelines_for(graph, timed))
        yield from self._teach(graph, classifier)
        self.model, self.fit = classifier, None
        self._timelines.pop(not timed, None)

    def _teach(self, graph: GraphView, classifier: Classifier) -> Iterator[None]:
        """Teach a classifier's online models those of its waiting nodes that are old enough.

        Without times, labels that come sorted by class are left to the next fit. They would only teach "the same as
        the last one".
        """
        nodes = classifier.waiting[graph.labels(classifier.waiting) >= 0]
        mature = is_mature(graph, nodes)
        nodes, classifier.waiting = nodes[mature], nodes[~mature]
        if graph.default_age:
            nodes = nodes[np.argsort(graph.times(nodes), kind="stable")]
        if not classifier.plan.timed and len(nodes):
            batches = np.array_split(nodes, max(len(nodes) // _UNTIMED_BATCH, 1))
            mixed = [batch for batch in batches if not classifier.is_lopsided(graph, batch)]
            nodes = np.concatenate([NO_NODES, *mixed])
        for start in range(0, len(nodes), STEPS_PER_SLICE):
            classifier.learn(self._reader(graph, classifier), nodes[start : start + STEPS_PER_SLICE])
            yield

    def _taught_together(self, classifier: Classifier) -> int:
        """Return how many labels wait for a classifier's online models before those learn them."""
        timed = classifier.plan.timed
        return min(_TAUGHT_TOGETHER, self.progress.size // _SMALL_FIT) if timed else _UNTIMED_BATCH

    def _reader(self, graph: GraphView, classifier: Classifier) -> RowReader:
        return RowReader(graph, self._timelines_for(graph, classifier.plan.timed), classifier.plan)

    def _timelines_for(self, graph: GraphView, timed: bool) -> Timelines:
        if timed not in self._timelines:
            self._timelines[timed] = graph.timelines(self.fanouts()[0], timed)
        return self._timelines[timed]
