"""A solved ensemble's logits: each class's columns, from the experts and the votes, times the mixing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ocgl.model.arrays import Ints
from ocgl.model.features.sparse_rows import SparseRows
from ocgl.model.learners.closed_form.arrays import Array, in_numpy, library, like
from ocgl.model.learners.closed_form.diagonal_lda import DiagonalLda
from ocgl.model.learners.closed_form.feature_transform import FeatureTransform
from ocgl.model.learners.closed_form.lda import ABSENT, SHRINKAGES, TINY, Lda
from ocgl.model.learners.closed_form.neighborhood import NeighborhoodReader, NodeInputs
from ocgl.model.view import GraphView

_LINEAR = 3.0  # a score counts in full up to about this far behind the best
_OWN_COLUMN = len(SHRINKAGES)  # the expert on the own row comes second, and its lowest shrinkage first
_HANDFUL = 16  # labels
_NEGLECTED = (
    0.01  # where such classes together have a larger share of the labels, the mixing learns to weigh them
)
# A class with a handful of labels is often new, and commoner than they show. At this weight of its log prior, a
# mistyped label among thousands still takes under one node in 5,000 from the other classes.
_PRIOR_WEIGHT = 0.75


@dataclass(frozen=True)
class EnsembleScorer:
    reader: NeighborhoodReader
    transform: FeatureTransform
    experts: list[Lda]
    weights: Array  # [gates, columns]
    offsets: Array  # [classes]
    head_starts: Array | None  # see `head_starts`

    def in_numpy(self) -> Self:
        """But for the expert on sparse rows, whose product NumPy lacks."""
        experts = [each if isinstance(each, DiagonalLda) else in_numpy(each) for each in self.experts]
        weights, offsets = self.weights.numpy(), self.offsets.numpy()
        starts = None if self.head_starts is None else self.head_starts.numpy()
        return type(self)(self.reader, in_numpy(self.transform), experts, weights, offsets, starts)

    def logits(self, graph: GraphView, nodes: Ints) -> Array:
        inputs, bag = self.reader.inputs(graph, nodes, self.transform, self.reader.bag(graph, nodes))
        return self.finished(*self.mixed(*self.terms(inputs, self.bag_scores(bag))))

    def bag_scores(self, bag: Sequence[Tensor]) -> list[Tensor]:
        return [self.experts[-1].scores(SparseRows(*bag))] if bag else []

    def terms(self, inputs: NodeInputs, bag_scores: Sequence[Tensor]) -> tuple[Array, Array]:
        """The gates [gates, nodes] and the columns [columns, classes, nodes].

        The nodes are the last axis, since loops over a few classes are slow.
        """
        counts = self.experts[0].counts
        votes, gates = self.reader.votes(inputs, counts)
        parts = [expert.scores(x).T for expert, x in zip(self.experts, inputs.views, strict=False)]
        scores = library(votes).concatenate(parts + [like(votes, each).T for each in bag_scores])
        return gates, columns_of(scores.reshape(-1, *votes.shape[1:]), votes)

    def mixed(self, gates: Array, columns: Array) -> tuple[Array, Array]:
        """The logits without their offsets, and the column of the own row's expert: each [nodes, classes]."""
        by_gate = (self.weights @ columns.reshape(len(columns), -1)).reshape(-1, *columns.shape[1:])
        return (by_gate * gates[:, None]).sum(0).T, columns[_OWN_COLUMN].T

    def finished(self, mixed: Array, own_column: Array) -> Array:
        """The logits. That of a class with a handful of labels is at least what the node's own row alone gives."""
        logits = mixed + self.offsets
        if self.head_starts is None:
            return logits
        xp, scores = library(logits), -library(logits).exp(-own_column)
        leads = scores - xp.amax(scores + self.head_starts[1], 1)[:, None]
        return xp.maximum(logits, xp.amax(logits, 1)[:, None] + leads + self.head_starts[0])


def head_starts(counts: Tensor) -> Tensor | None:
    """What `finished` needs to find the nodes of classes with a handful of labels; None if there are none.

    The mixing is fitted to the bulk of the labels, and never lets an expert's score outweigh odds of thousands to one.
    So it would overlook such a class even where that lies far from all others. Row 0 has the log prior of each of
    these classes, and row 1 has 0 for each of the others. All else is `ABSENT`.
    """
    shares = counts / counts.sum()
    small = (counts > TINY) & (counts < _HANDFUL)
    if not 0 < float((shares * small).sum()) < _NEGLECTED:
        return None
    priors = torch.where(small, _PRIOR_WEIGHT * shares.log(), ABSENT)
    return torch.stack([priors, torch.where(counts < _HANDFUL, ABSENT, 0)]).float()


def columns_of(scores: Array, votes: Array) -> Array:
    """A score counts by the log of how far it is behind the best: one sure expert can't outvote all."""
    xp = library(scores)
    return xp.concatenate([-xp.log(xp.amax(scores, 1)[:, None] - scores + _LINEAR), votes])
