"""The classifier: experts on a node's views, votes of the labels around it, and their mixing."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ocgl.model.adjacency import Ints
from ocgl.model.learners.closed_form import mixing
from ocgl.model.learners.closed_form.diagonal import DiagonalLda
from ocgl.model.learners.closed_form.frame import Frame
from ocgl.model.learners.closed_form.lda import ABSENT, TINY, Lda
from ocgl.model.learners.closed_form.reader import Inputs, Reader
from ocgl.model.learners.closed_form.votes import VOTES
from ocgl.model.view import GraphView

SHRINKAGES = (0.03, 0.3, 3.0, 30.0)
_FRAME_NODES = 256
_LEAST_LABELS = 3  # a smaller class's left-out scores say little about its next node


@dataclass
class Ensemble:
    frame: Frame
    experts: list[Lda]
    clock: Tensor  # the labels taught when the sums were last faded
    counts: Tensor  # [classes], on the CPU
    absent: Tensor  # [classes]: 0, or ABSENT for a class without labels
    spreads: Tensor  # [columns]: of the left-out scores
    weights: Tensor  # [gates, columns]; empty until it is solved
    recalls: Tensor  # [classes], NaN where unknown

    @classmethod
    def untaught(cls, reader: Reader, graph: GraphView, sample: Ints) -> Self:
        frame, device = reader.frame(graph, sample[:_FRAME_NODES]), reader.device
        experts = [Lda.empty(width, device) for width in frame.widths_of_views]
        if reader.encoder.bagged:
            experts.append(DiagonalLda.empty(reader.encoder.bagged, device))
        return cls(frame, experts, torch.tensor(graph.labels_taught), *[torch.zeros(0)] * 5)

    def logits(self, reader: Reader, graph: GraphView, nodes: Ints) -> Tensor:
        inputs = reader.inputs(graph, nodes, self.frame)
        votes, gates = reader.votes(graph, nodes, inputs, self.counts)
        columns = self.columns(inputs.views, votes)
        return torch.baddbmm(self.absent, gates @ self.weights, columns).squeeze(1)

    def columns(self, views: list, votes: Tensor) -> Tensor:
        """[nodes, columns, classes]"""
        scores = torch.cat([expert.scores(x) for expert, x in zip(self.experts, views, strict=True)], 1)
        return _columns(scores.view(len(votes), -1, votes.shape[2]), votes)

    def add(self, reader: Reader, graph: GraphView, nodes: Ints) -> Inputs:
        """Add labelled nodes to the sums."""
        if reader.half_life and (age := graph.labels_taught - int(self.clock)):
            self.clock = self.clock + age
            for expert in self.experts:
                expert.fade(0.5 ** (age / reader.half_life))
        inputs, (labels, weights) = reader.inputs(graph, nodes, self.frame), reader.labels(graph, nodes)
        for expert, x in zip(self.experts, inputs.views, strict=True):
            expert.grow(graph.classes)
            expert.add(x, labels, weights)
        return inputs

    def follow(self, reader: Reader, graph: GraphView, nodes: Ints) -> None:
        """Move the class means towards new labels, without solving again."""
        self.add(reader, graph, nodes)
        classes = torch.from_numpy(np.unique(graph.labels(nodes))).to(reader.device)
        for expert in self.experts:
            expert.aim(classes)
        self._recount()

    def merge(self, old: int, new: int | None) -> None:
        for expert in self.experts:
            expert.merge(old, new)
        self._recount()
        self.recalls[old : old + 1] = torch.nan

    def solve(
        self, reader: Reader, graph: GraphView, sample: Ints, stands_for: np.ndarray, last: "Ensemble | None"
    ) -> Iterator[None]:
        """Add the sample, factorise the sums, and fit the mixing to the sample's left-out scores."""
        chunks, added = reader.chunks(graph, sample), []
        for nodes in chunks:
            added.append(self.add(reader, graph, nodes))
            yield
        for expert in self.experts:
            expert.grow(graph.classes)
            expert.solve(torch.tensor(SHRINKAGES, device=reader.device))
            expert.settle()
            yield
        self._recount()

        experts = sum(len(expert.precisions) for expert in self.experts)
        guess = mixing.first_guess(experts).to(reader.device)
        self.spreads, self.weights = torch.ones_like(guess[0]), guess
        self.recalls = torch.full((len(self.counts),), torch.nan)
        if not len(sample) or int((self.absent == 0).sum()) < 2:
            return
        gaps, gates = [], []
        for nodes, inputs in zip(chunks, added, strict=True):
            labels, weights = reader.labels(graph, nodes)
            pairs = zip(self.experts, inputs.views, strict=True)
            scores = torch.cat([expert.left_out(x, labels, weights) for expert, x in pairs], 1)
            votes, gate = reader.votes(graph, nodes, inputs, self.counts)
            gap, log_counts = mixing.rivals(_columns(scores, votes), labels, self.absent == 0)
            gaps.append(gap)
            gates.append(gate[:, 0])
            yield
        gap = torch.cat(gaps)
        variances = (gap - gap.mean(1, keepdim=True)).square().mean((0, 1))
        self.spreads = pad(variances[:experts].sqrt().clamp(min=0.1), (0, VOTES + 1), value=1)
        self.weights = guess / self.spreads

        classes = graph.labels(sample)
        stands_for = stands_for * (graph.class_sizes[classes] >= _LEAST_LABELS)
        if (used := np.flatnonzero(stands_for)).size:
            shares, places = stands_for[used], torch.from_numpy(used).to(reader.device)
            weights = torch.from_numpy(shares * shares.sum() / (shares @ shares)).to(gap)
            left_out = mixing.Sample(
                gap[places] / self.spreads, log_counts, torch.cat(gates)[places], weights
            )
            fitted, right = yield from mixing.fit(
                left_out, guess, last.weights * last.spreads if last else guess
            )
            self.weights = fitted / self.spreads
            hits, all_of = (
                torch.from_numpy(np.bincount(classes[used], shares * chosen, len(self.counts)))
                for chosen in (right.cpu().numpy(), 1)
            )
            self.recalls = hits / all_of

    def _recount(self) -> None:
        counts = self.experts[0].counts
        self.counts, self.absent = counts.to("cpu", copy=True), (counts <= TINY) * ABSENT


def _columns(scores: Tensor, votes: Tensor) -> Tensor:
    """A score counts by the log of how far it is behind the best: one sure expert can't outvote all."""
    return torch.cat([(scores.amax(2, keepdim=True) - scores).log1p_().neg_(), votes], 1)
