"""One whole classifier: a transform, an expert on each view, and the stacker that combines them with the votes."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ocgl.model.arrays import NO_NODES, Ints
from ocgl.model.features.sparse_rows import SparseRows
from ocgl.model.learner import Pause
from ocgl.model.learners.closed_form.diagonal_lda import DiagonalLda
from ocgl.model.learners.closed_form.feature_transform import FeatureTransform
from ocgl.model.learners.closed_form.lda import ABSENT, SHRINKAGES, TINY, Lda
from ocgl.model.learners.closed_form.neighborhood import NeighborhoodReader, NodeInputs
from ocgl.model.learners.closed_form.on_device import DeviceScorer
from ocgl.model.learners.closed_form.regression import StackingSample
from ocgl.model.learners.closed_form.roles import (
    ROLES,
    entity_kinds,
    find_unfamiliar,
    smoothed_shares,
    unfamiliar_roles,
)
from ocgl.model.learners.closed_form.scorer import EnsembleScorer, columns_of, rare_class_terms
from ocgl.model.learners.closed_form.stacker import Stacker, rivals, spreads_of
from ocgl.model.threads import awaited, started
from ocgl.model.transfer import upload
from ocgl.model.view import GraphView

# The stacker isn't fitted to a smaller class, whose left-out scores say little about its next node.
_LEAST_LABELS = 2
# An expert whose scatter has this many entries takes over five milliseconds to solve, so that is done on a thread.
_SLOW_TO_SOLVE = 480**2


def _solve(expert: Lda) -> None:
    torch.get_num_threads()  # on a new thread, this makes torch adopt the process's number of threads
    expert.solve(torch.tensor(SHRINKAGES, device=expert.counts.device))


@dataclass
class Ensemble:
    """A classifier, or the sums from which one will be solved.

    `IncrementalRefit` starts an `empty` one, `add`s the labelled nodes and calls `solve`. From then on it has a
    stacker and can give `logits`, and `ClosedForm` keeps it current with `update_means`.

    Attributes:
        counts: A copy on the CPU of each class's weighted number of examples, as of the last update of the solution.
        scorer: Computes its logits, once it is solved.
    """

    reader: NeighborhoodReader
    transform: FeatureTransform
    kinds: Ints  # the prefixes of the neighbours that it reads (see `neighbor_kinds.py`)
    experts: list[Lda]  # one for each view, and then a `DiagonalLda` for each part of the sparse features
    clock: int  # `GraphView.labels_taught` when the sums were last faded
    stacker: Stacker | None = None
    unfamiliar: np.ndarray = field(default_factory=lambda: np.zeros(ROLES, bool))  # by role (see `roles.py`)
    entity_kinds: Ints = field(default_factory=lambda: NO_NODES)  # those of its `kinds` that name entities

    def __post_init__(self) -> None:
        self._rebuild_scorer()

    @classmethod
    def empty(
        cls, reader: NeighborhoodReader, graph: GraphView, sample: Ints, kinds: Ints
    ) -> Generator[None, None, Self]:
        """Return an ensemble without examples, whose transform is estimated on a sample of nodes."""
        graph = graph.reading(kinds)
        transform = yield from reader.estimate_transform(graph, sample)
        yield
        one_node, _ = reader.inputs(graph, sample[:1], transform)  # to learn the views' widths
        experts = [Lda.empty(view.shape[1], reader.device) for view in one_node.views]
        experts += [DiagonalLda.empty(width, reader.device) for width in reader.encoder.sparse_widths]
        return cls(reader, transform, kinds, experts, graph.labels_taught)

    def logits(self, graph: GraphView, nodes: Ints) -> Tensor:
        """Return [nodes, classes], on the CPU. An unfamiliar node gets the log shares of the labels around it."""
        logits = torch.as_tensor(self._query_scorer.logits(graph.reading(self.kinds), nodes))
        places = find_unfamiliar(graph, nodes, self.unfamiliar, self.entity_kinds)
        if len(places):
            shares = smoothed_shares(self.reader.label_counts(graph, nodes[places]), graph.class_sizes)
            logits[places] = torch.from_numpy(shares[:, : logits.shape[1]]).log()
        return logits

    def left_out_logits(self, graph: GraphView, nodes: Ints, not_added: Ints) -> Tensor:
        """Return labelled nodes' logits, each with the node taken out of the sums unless it is among `not_added`.

        This is exact after a flush. Later, the nodes are taken out as they are now, and not as they were added.
        """
        parts = []
        for chunk in self.reader.chunks(graph, nodes):
            labels, weights, *sparse = self.reader.training_tensors(graph, chunk)
            added = torch.from_numpy(~np.isin(chunk, not_added)) & (labels < len(self.counts))
            on_cpu = [labels * added, weights * added, *sparse]
            inputs, on_device = self.reader.inputs(graph.reading(self.kinds), chunk, self.transform, on_cpu)
            gates, columns = self._left_out_columns(inputs, on_device)
            parts.append(self.scorer.finished(*self.scorer.mixed(gates, columns)))
        return torch.cat(parts)

    def add(self, graph: GraphView, nodes: Ints) -> NodeInputs:
        """Add labelled nodes to the experts' sums, and return the inputs that were read. No logit changes."""
        if self.reader.half_life:
            for expert in self.experts:
                expert.fade(0.5 ** ((graph.labels_taught - self.clock) / self.reader.half_life))
            self.clock = graph.labels_taught
        on_cpu = self.reader.training_tensors(graph, nodes)
        inputs, on_device = self.reader.inputs(graph.reading(self.kinds), nodes, self.transform, on_cpu)
        labels, weights, *sparse = on_device
        for expert, x in self._experts_with_inputs(inputs, sparse):
            expert.grow(graph.classes)
            expert.add(x, labels, weights)
        return inputs

    def update_means(self, graph: GraphView, nodes: Ints) -> Iterator[None]:
        """Add labelled nodes, and then move their classes' means. The stacker stays as it is. Yields meanwhile."""
        for place, chunk in enumerate(self.reader.chunks(graph, nodes)):
            if place:
                if len(self.counts) < graph.classes:  # the experts have grown, and a query may come now
                    self._rebuild_scorer()
                yield
            self.add(graph, chunk)
        classes = torch.from_numpy(np.unique(graph.labels(nodes))).to(self.reader.device)
        for expert in self.experts:
            expert.update_means(classes)
        self._rebuild_scorer()
        yield

    def merge(self, old: int, new: int | None) -> None:
        """Fold class `old` into `new`, or forget it if that is None."""
        for expert in self.experts:
            expert.merge(old, new)
        if self.stacker:  # as slices, since it may not have a place for this class yet
            self.stacker.offsets[old : old + 1] = 0
            self.stacker.recalls[old : old + 1] = torch.nan
        self._rebuild_scorer()

    def copy(self) -> Self:
        """Return an ensemble with its own copy of the experts."""
        return replace(self, experts=[expert.copy() for expert in self.experts])

    def solve(
        self,
        graph: GraphView,
        sample: Ints,
        weights: np.ndarray,
        previous: Stacker | None,
        disturbed: Callable[[], Ints] = lambda: NO_NODES,
    ) -> Iterator[Pause | None]:
        """Add a last sample of labelled nodes, solve the experts, and fit the stacker to that sample. Yields meanwhile.

        `weights` says for how many labels each node of the sample stands in the stacker's fit. That fit starts from
        the `previous` stacker, if one is given.

        The graph may change at any yield, provided that its classes stay the same, and that `disturbed` returns the
        nodes whose labels or features have changed. Those are left out. A yield of `Pause.FOR_THREAD` only waits, and
        the number of the others is fixed.
        """
        if self.reader.voting:
            self.unfamiliar = unfamiliar_roles(graph, sample)
            self.entity_kinds = entity_kinds(graph, sample, self.kinds)
        added = []
        for places in self.reader.chunks(graph, np.arange(len(sample))):
            if len(places := places[~np.isin(sample[places], disturbed())]):
                added.append((sample[places], weights[places], self.add(graph, sample[places])))
            yield None
        for expert in self.experts:
            expert.grow(graph.classes)
            if expert.counts.is_cpu and expert.squares.numel() >= _SLOW_TO_SOLVE:
                for _ in awaited(started(partial(_solve, expert), "solve")):
                    yield Pause.FOR_THREAD
            else:
                _solve(expert)
            yield None
        self._rebuild_scorer()
        stacker = None
        if np.count_nonzero(self.counts > TINY) > 1:
            stacker = yield from self._fit_stacker(graph, added, previous, disturbed)
        if not stacker:
            expert_columns = sum(len(expert.biases) for expert in self.experts)
            spreads = torch.ones(expert_columns, device=self.reader.device)
            stacker = Stacker.default(spreads, len(self.counts))
        self.stacker = stacker
        self._rebuild_scorer()

    def _fit_stacker(
        self,
        graph: GraphView,
        added: list[tuple[Ints, np.ndarray, NodeInputs]],
        previous: Stacker | None,
        disturbed: Callable[[], Ints],
    ) -> Generator[None, None, Stacker | None]:
        """Fit a stacker to the leave-one-out scores of chunks of nodes, or return None if no node is left.

        Each chunk comes with its nodes' weights, and the inputs that they were added with.
        """
        class_sizes, parts, all_weights = self.experts[0].counts, [], []
        for nodes, weights, inputs in added:
            kept = ~np.isin(nodes, disturbed())
            if not kept.any():
                continue
            if not kept.all():
                nodes, weights, inputs = nodes[kept], weights[kept], inputs.of(kept)
            all_weights.append(weights * (graph.class_sizes[graph.labels(nodes)] >= _LEAST_LABELS))
            # The sparse features may be large, so they were not kept and are read again.
            on_cpu = self.reader.training_tensors(graph, nodes)
            on_device = upload(self.reader.device, *on_cpu)
            gates, columns = self._left_out_columns(inputs, on_device)
            classes, gaps, log_counts = rivals(columns.permute(2, 0, 1), on_device[0], class_sizes > TINY)
            parts.append((classes, gaps, gates.T))
            yield
        if not parts:
            return None
        weights = np.concatenate(all_weights)
        classes, gaps, gates = map(torch.cat, zip(*parts, strict=True))
        default = Stacker.default(spreads_of(gaps), len(self.counts))
        yield
        if not weights.any():
            return default
        # The weights are scaled to add up to the effective sample size, so that the prior has its due strength.
        scaled = torch.from_numpy(weights * weights.sum() / (weights @ weights)).to(gaps)
        used = slice(None) if weights.all() else scaled > 0  # a slice copies nothing
        sample = StackingSample(classes[used], gaps[used], log_counts, gates[used], scaled[used])
        return (yield from default.fitted(sample, previous))

    def _left_out_columns(self, inputs: NodeInputs, training: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the scorer's gates and columns from leave-one-out scores, given the reader's `training_tensors`."""
        labels, weights, *sparse = training
        scores = [
            expert.left_out(x, labels, weights).permute(1, 2, 0)  # [shrinkages, classes, nodes]
            for expert, x in self._experts_with_inputs(inputs, sparse)
        ]
        votes, gates = self.reader.votes(inputs, self.experts[0].counts)
        return gates, columns_of(scores, votes)

    def _experts_with_inputs(self, inputs: NodeInputs, sparse: Sequence[Tensor]) -> Iterator[tuple[Lda, Any]]:
        return zip(self.experts, [*inputs.views, *SparseRows.each_of(sparse)], strict=True)

    def _rebuild_scorer(self) -> None:
        """Bring `counts` and the scorers up to date, after the experts' solutions or the stacker have changed."""
        counts = self.experts[0].counts
        self.counts = counts.cpu().numpy().copy()
        if not self.stacker:
            return
        self.stacker = self.stacker.resized(len(counts))
        offsets = torch.where(counts > TINY, self.stacker.offsets, ABSENT)
        scorer_class = EnsembleScorer if counts.is_cpu else DeviceScorer
        self.scorer = scorer_class(
            self.reader, self.transform, self.experts, self.stacker.weights, offsets, rare_class_terms(counts)
        )
        self._query_scorer = self.scorer.in_numpy() if counts.is_cpu else self.scorer
