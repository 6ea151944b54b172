"""The schedule of `closed-form`: when labels reach the serving classifier, and when a new one replaces it.

One classifier answers, and its class means follow the new labels. Meanwhile a refit reads all the labelled nodes
again, as their neighbourhoods are now. Each new label gives the refit *credit* to read `refresh` nodes, which bounds
the work for a label. Once the credit covers all that the refit has left, it is solved, its classifier takes over, and
the next refit begins.

A model that starts on a graph with labels makes its first classifier in the same way. Each stored label that it is
given pays for one node, so the refit ends with the last of them.
"""

import math
from collections.abc import Generator, Iterable, Iterator
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from ocgl.model.arrays import Ints, distinct, under
from ocgl.model.features.vectors import FeatureVectors
from ocgl.model.learner import Changes, Learner, LearnerOptions, Pause, Spec
from ocgl.model.learners.closed_form.checkpoint import ensemble_state, restored_ensemble, stored_name
from ocgl.model.learners.closed_form.contributions import contributions
from ocgl.model.learners.closed_form.ensemble import Ensemble
from ocgl.model.learners.closed_form.explanation import explanation
from ocgl.model.learners.closed_form.format_1 import upgraded
from ocgl.model.learners.closed_form.neighbor_kinds import ALL_KINDS
from ocgl.model.learners.closed_form.neighborhood import NeighborhoodReader
from ocgl.model.learners.closed_form.on_device import DeviceNeighborhoodReader
from ocgl.model.learners.closed_form.refit import IncrementalRefit, NodeQueue, Unsolved
from ocgl.model.reasons.subject import Contribution, Subject
from ocgl.model.view import GraphView

# About how many labelled nodes the stacker is fitted to. More give steadier weights, and a longer pause for the solve.
SAMPLE = 2_048
FLUSH_SAMPLE = 8_192  # on a flush, which may take longer
BUFFER = 960  # under `refresh=0`, where they are the only nodes that are read again: a replay buffer of about 1,000
# Under `refresh=0` the credit only times the solves. One is due when the labels since the last one, times this, are
# as many as all labels, so the solves get rarer as the graph grows.
_CREDIT_WITHOUT_REFRESH = 3
# Beyond the one node that keeps the refit level with the labels, a graph with texts, tags or embeddings gets this share
# of the credit, once its stacker has a full sample. Such nodes cost the most to read, and what they tell doesn't go
# stale as their neighbourhoods grow.
_CREDIT_SHARE_WITH_BLOCKS = 0.25

_STEP = 128  # the fewest nodes that the refit adds between two entries, since a batch has a fixed cost
# The nodes that it adds for one entry in idle time, which bounds how long a write may wait.
_QUIET_STEP = 2_048
# A flush lets writes in after reading this many nodes, and after this many slices of its solve. Either takes 10 to 20
# milliseconds. With shorter steps, the ticks' own cost would slow it.
_FLUSH_STEP, _FLUSH_SLICES = 1_024, 4
_LISTED_AT_ONCE = 65_536  # labelled nodes that are offered to a new refit between two yields
_STALE_SHARE = 0.05  # once this share of the graph has changed, idle time is spent on the refit
_DORMANT_STALE_SHARE = 0.5  # the same for a dormant member of a blend, whose labels earn no credit

# New labels wait to be added to the serving classifier together, until there are `_STEP` / 2 of them. They don't wait
# if they could move a mean noticeably: if a class has fewer than `_SMALL_CLASS` labels plus `_LABELS_PER_WAITING` for
# each one that waits.
_SMALL_CLASS = 16
_LABELS_PER_WAITING = 4
# An update may have to solve an expert again. So on a large graph more labels wait: this share of all, up to so many.
# For a dormant member it is always that many, since its answers only keep its record going.
_WAITING_SHARE, _MOST_WAITING = 0.02, 1_024

_MODEL_PREFIX, _REFIT_PREFIX = "model/", "sums/"  # of the two ensembles' tensors in a checkpoint


class ClosedFormOptions(LearnerOptions):
    """The options of `closed-form`, which `docs/learner.md` describes."""

    votes: bool = Field(True, description="Whether the labels around a node count.")
    refresh: int = Field(3, ge=0, le=64, description="Old labelled nodes that are read again for each label.")
    half_life: float | None = Field(
        None, ge=10, le=1e12, description="The number of later labels after which a label counts half."
    )


@dataclass
class Progress:
    """The counters behind the schedule. They are part of a checkpoint."""

    credit: int = 0  # how many nodes the refit may still read
    offered: int = 0  # `GraphView.labels_taught` when the refit was offered all the labelled nodes
    changed: int = 0  # how many changes to nodes there have ever been
    refit_began: int = 0  # `changed` when the refit added its first node
    model_began: int = 0  # the same for the refit that made the serving classifier


def _weight_of_corrections(graph: GraphView, changes: Changes) -> int:
    """Return for how many changed nodes the labels that were taken away count towards a stale model.

    A class that loses a tenth of its labels counts as a tenth of the graph. So one wrong label in a tiny class, which
    shapes that class's mean, leaves the model in the next idle time.
    """
    if not len(changes.withdrawn):
        return 0
    taken = changes.withdrawn_from[graph.labels(changes.withdrawn) != changes.withdrawn_from]
    classes, lost = np.unique(taken, return_counts=True)
    return int(graph.size * (lost / (lost + graph.class_sizes[classes])).max(initial=0))


class ClosedForm(Learner):
    """The learner `closed-form`. The package's docstring lists its parts.

    Attributes:
        model: The serving classifier, or None while there are no labels.
        refit: The pass that builds the next one. Under `refresh=0` there is only ever one, which reads each node once
            when its label comes, and is solved again from time to time.
        recent: The newly labelled nodes that neither of the two has been given yet.
    """

    Options = ClosedFormOptions
    tolerates_new_inputs = True

    def __init__(self, spec: Spec, options: Any) -> None:
        super().__init__(spec, options)
        reader_class = NeighborhoodReader if spec.device.type == "cpu" else DeviceNeighborhoodReader
        self.reader = reader_class(spec, options.votes, options.half_life)
        self.model: Ensemble | None = None
        self.refit = self._new_refit()
        self.recent = NodeQueue()
        self.progress = Progress()
        # What has happened while a flush solves: the nodes whose labels or features changed, and any merge of classes.
        self._disturbed: NodeQueue | None = None
        self._merged = False

    def encode(self, features: FeatureVectors) -> Tensor:
        return self.reader.encoder.rows(features)

    def logits(self, graph: GraphView, nodes: Ints) -> Tensor:
        if self.model is None:
            return torch.zeros(len(nodes), graph.classes)
        return self.model.logits(graph, nodes)

    def left_out_logits(self, graph: GraphView, nodes: Ints) -> Tensor | None:
        if self.model is None:
            return None
        return self.model.left_out_logits(graph, nodes, self.recent.peek())

    def learn(self, graph: GraphView, changes: Changes) -> Iterator[None]:
        """Queue the new labels, then replace the classifier or update its means if either is due.

        A withdrawn label is not taken out of the sums. It earns credit, and is gone when the next refit takes over.
        """
        self.progress.changed += max(changes.touched, _weight_of_corrections(graph, changes))
        count = max(len(changes.labelled), len(changes.withdrawn))
        if not count:
            return
        self.recent.put(changes.labelled)
        if self._disturbed is not None:
            self._disturbed.put(np.append(changes.labelled, changes.withdrawn))
        if self.model is None and self.options.refresh:
            self.progress.credit += count
            if not self._refit_has_begun():
                yield from self._restart_refit(graph)
            self._pass_on_recent(graph)
        elif not self.dormant:
            self.progress.credit += self._credit_for(graph, count)
        if self._replacement_is_due():
            yield from self._replace_model(graph)
        elif self.model and self._update_is_due(graph, changes.labelled):
            yield from self._update_means(graph)

    def work_ahead(self, graph: GraphView) -> Iterator[None]:
        """Spend the credit on the refit, if that makes a batch."""
        count = min(self.progress.credit, len(self.refit.waiting))
        if self.options.refresh and count >= _STEP and not self.flushing:
            self.progress.credit -= count
            yield from self._advance_refit(graph, count)

    def stale(self, graph: GraphView) -> bool:
        changed = self.progress.changed - self.progress.model_began
        share = _DORMANT_STALE_SHARE if self.dormant else _STALE_SHARE
        return bool(self.options.refresh and self.model and changed > share * graph.size)

    def ready(self) -> bool:
        return bool(self.model or not self.options.refresh or not self._refit_has_begun())

    def refresh(self, graph: GraphView, whole: bool) -> Iterator[Pause | None]:
        """Go on with the refit without credit. On a flush, fit from scratch, so that the history leaves no trace."""
        if whole and self.options.refresh:
            yield from self._fit_from_scratch(graph)
        elif whole or len(self.refit.waiting) < _QUIET_STEP:
            yield from self._replace_model(graph, warm_start=not whole)
        else:
            yield from self._advance_refit(graph, _QUIET_STEP)

    def merge(self, old: int, new: int | None) -> None:
        self._merged = True
        for ensemble in (self.model, self.refit.sums):
            if ensemble:
                ensemble.merge(old, new)

    def fanouts(self) -> tuple[int, int]:
        return self.reader.first, self.reader.second

    def prior(self) -> np.ndarray | None:
        return self.model.counts if self.model else None

    def fitted(self) -> object:
        """Return the stacker, since under `refresh=0` the classifier itself is solved in place."""
        return self.model.stacker if self.model else None

    def follows_drift(self) -> bool:
        return bool(self.options.refresh)  # without a refit, a withdrawn label stays in the sums

    def recall(self) -> dict[int, float]:
        recalls = self.model.stacker.recalls.tolist() if self.model and self.model.stacker else []
        return {label: recall for label, recall in enumerate(recalls) if not np.isnan(recall)}

    def explain(
        self, graph: GraphView, node: int, predicted: int, against: int | None = None
    ) -> dict[str, Any] | None:
        return explanation(self.model, graph, node, predicted, against) if self.model else None

    def contributions(self, graph: GraphView, subject: Subject) -> Iterable[Contribution]:
        return contributions(self.model, graph, subject) if self.model else ()

    def state_dict(self) -> dict[str, Tensor]:
        state = {stored_name(name): torch.tensor(count) for name, count in asdict(self.progress).items()}
        state["outlier"] = torch.tensor(self.reader.encoder.outlier_ratio)
        state |= {name: torch.from_numpy(queue.peek()).int() for name, queue in self._queues().items()}
        for prefix, ensemble in ((_MODEL_PREFIX, self.model), (_REFIT_PREFIX, self.refit.sums)):
            if ensemble:
                state |= {prefix + name: tensor for name, tensor in ensemble_state(ensemble).items()}
        return state

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        if "outlier" not in state:
            if self.spec.named and self.reader.encoder.numeric < self.spec.width - self.spec.hashed:
                # The engine then learns the model again from the records.
                raise ValueError("format 1 encoded so many named numbers in another way")
            state = upgraded(state)
        self.reader.encoder.outlier_ratio = float(state["outlier"])
        self.progress = Progress(*(int(state[stored_name(field.name)]) for field in fields(Progress)))
        self.model = self._stored_ensemble(state, _MODEL_PREFIX)
        self.recent, self.refit = NodeQueue(), self._new_refit()
        self.refit.sums = self._stored_ensemble(state, _REFIT_PREFIX)
        for name, queue in self._queues().items():
            queue.put(state[name].numpy())

    def _credit_for(self, graph: GraphView, labels: int) -> int:
        """Return how many nodes the refit may read for so many new labels."""
        refresh = self.options.refresh
        if refresh > 1 and self.spec.blocks and graph.labels_taught > SAMPLE:
            return labels + math.ceil(labels * (refresh - 1) * _CREDIT_SHARE_WITH_BLOCKS)
        return labels * (refresh or _CREDIT_WITHOUT_REFRESH)

    def _refit_has_begun(self) -> bool:
        return bool(len(self.refit) or self.refit.sums)

    def _replacement_is_due(self) -> bool:
        """Return whether the credit pays for finishing the refit."""
        if self.model is None:
            return not (self.successor and self.options.refresh) or self.progress.credit >= len(self.refit)
        if self.flushing:
            return False
        if self.options.refresh:
            return self.progress.credit >= len(self.refit) + len(self.recent)
        return self.progress.credit >= float(self.model.counts.sum())

    def _update_is_due(self, graph: GraphView, labelled: Ints) -> bool:
        """Return whether the `recent` labels should reach the serving classifier now.

        Under `refresh=0` they always do, since a node may then be read only when its label comes.
        """
        assert self.model
        sizes, waiting = self.model.counts, len(self.recent)
        if waiting >= _MOST_WAITING or not self.options.refresh:
            return True
        if not self.dormant and waiting >= _STEP // 2 and waiting >= _WAITING_SHARE * sizes.sum():
            return True
        small = _LABELS_PER_WAITING * waiting + _SMALL_CLASS
        return any(label >= len(sizes) or sizes[label] < small for label in graph.labels(labelled))

    def _update_means(self, graph: GraphView) -> Iterator[None]:
        """Add the `recent` labels to the serving classifier, and pass them on to the refit."""
        assert self.model
        if len(nodes := self._pass_on_recent(graph)):
            yield from self.model.update_means(graph, nodes)
        if not self.options.refresh and len(self.refit.waiting):
            yield from self._advance_refit(graph, len(self.refit.waiting))

    def _pass_on_recent(self, graph: GraphView) -> Ints:
        """Empty `recent`, and offer the refit the nodes whose labels came after it began. Return those nodes.

        A model that starts on a graph with labels is told of older ones too, but its first refit was offered them all.
        """
        nodes = self.recent.take()
        nodes = nodes[graph.labels(nodes) >= 0]
        nodes = nodes[graph.label_ages(nodes) < graph.labels_taught - self.progress.offered]
        self.refit.offer(graph, nodes)
        return nodes

    def _advance_refit(self, graph: GraphView, count: int) -> Iterator[None]:
        if self.refit.sums is None:
            self.progress.refit_began = self.progress.changed
        yield from self.refit.advance(graph, count)

    def _replace_model(self, graph: GraphView, warm_start: bool = True) -> Iterator[None]:
        """Finish the refit, serve its classifier, and begin the next. A warm start begins at the old stacker."""
        model, sample, weights = yield from self._unsolved(graph)
        if model:
            previous = self.model.stacker if self.model and warm_start else None
            for _ in model.solve(graph, sample, weights, previous):
                yield
        yield from self._serve(graph, model)

    def _unsolved(self, graph: GraphView) -> Generator[None, None, Unsolved]:
        """Finish the refit's reading, with the `recent` labels."""
        self._pass_on_recent(graph)
        if self.refit.sums is None:
            self.progress.refit_began = self.progress.changed
        return (yield from self.refit.finish(graph))

    def _serve(self, graph: GraphView, model: Ensemble | None) -> Iterator[None]:
        """Serve the refit's classifier, and begin the next refit."""
        self.model, self.progress.model_began, self.progress.credit = model, self.progress.refit_began, 0
        if self.options.refresh:
            yield from self._restart_refit(graph)

    def _fit_from_scratch(self, graph: GraphView) -> Iterator[Pause | None]:
        """Replace the classifier with that of a new refit, and let writes in meanwhile."""
        yield from self._restart_refit(graph, flushing=True)
        while len(self.refit.waiting) > _FLUSH_STEP:
            yield from self._advance_refit(graph, _FLUSH_STEP)
            yield Pause.FOR_WRITES
        model, sample, weights = yield from self._unsolved(graph)
        if not model:
            yield from self._serve(graph, None)
            return
        disturbed = self._disturbed = NodeQueue()
        classes, self._merged, slices = graph.classes, False, 0
        try:
            for pause in model.solve(graph, sample, weights, None, disturbed.peek):
                slices += pause is None  # the waits for a thread don't count, since their number varies
                yield None if pause or slices % _FLUSH_SLICES else Pause.FOR_WRITES
                if self._merged or graph.classes != classes:
                    # What the solve has read no longer fits together, so it is done again without pauses.
                    yield from self._replace_model(graph, warm_start=False)
                    return
        finally:
            self._disturbed = None
        late = distinct(disturbed.peek())
        if len(late := late[graph.labels(late) >= 0]):
            yield from model.update_means(graph, late)
        yield from self._serve(graph, model)

    def _new_refit(self, flushing: bool = False) -> IncrementalRefit:
        # This one pass never ends, so a kind of neighbour that it skipped would stay out.
        if not self.options.refresh:
            return IncrementalRefit(self.reader, BUFFER, None)
        if flushing:  # the result must not depend on the models before it
            return IncrementalRefit(self.reader, FLUSH_SAMPLE, ALL_KINDS)
        if self.model is None:
            return IncrementalRefit(self.reader, SAMPLE, ALL_KINDS, cold=True)
        return IncrementalRefit(self.reader, SAMPLE, self.model.kinds)

    def _restart_refit(self, graph: GraphView, flushing: bool = False) -> Iterator[None]:
        """Begin a new refit, and offer it every labelled node."""
        self.refit = self._new_refit(flushing)
        self.progress.offered = graph.labels_taught
        start = 0
        while start < graph.size:
            yield
            nodes, start = graph.labelled(start, _LISTED_AT_ONCE)
            self.refit.offer(graph, nodes)

    def _queues(self) -> dict[str, NodeQueue]:
        """Return the queues by their names in a checkpoint."""
        return {"recent": self.recent, "waiting": self.refit.waiting, "held": self.refit.held}

    def _stored_ensemble(self, state: dict[str, Tensor], prefix: str) -> Ensemble | None:
        own = under(prefix, state)
        return restored_ensemble(self.reader, own) if own else None
