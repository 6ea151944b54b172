"""A solved ensemble's logits: each class's columns, from the experts and the votes, times the mixing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from ocgl.model.adjacency import Ints
from ocgl.model.bag import Bag
from ocgl.model.learners.closed_form.arrays import Array, in_numpy, library, like
from ocgl.model.learners.closed_form.diagonal import DiagonalLda
from ocgl.model.learners.closed_form.frame import Frame
from ocgl.model.learners.closed_form.lda import Lda
from ocgl.model.learners.closed_form.reader import Inputs, Reader
from ocgl.model.view import GraphView

_LINEAR = 3.0  # a score counts in full up to about this far behind the best


@dataclass(frozen=True)
class Scorer:
    reader: Reader
    frame: Frame
    experts: list[Lda]
    weights: Array  # [gates, columns]
    offsets: Array  # [classes]

    def in_numpy(self) -> Self:
        """But for the expert on sparse rows, whose product NumPy lacks."""
        experts = [each if isinstance(each, DiagonalLda) else in_numpy(each) for each in self.experts]
        weights, offsets = self.weights.numpy(), self.offsets.numpy()
        return replace(self, frame=in_numpy(self.frame), experts=experts, weights=weights, offsets=offsets)

    def logits(self, graph: GraphView, nodes: Ints) -> Array:
        inputs, bag = self.reader.inputs(graph, nodes, self.frame, self.reader.bag(graph, nodes))
        return self.mixed(*self.terms(inputs, self.bag_scores(bag))) + self.offsets

    def bag_scores(self, bag: Sequence[Tensor]) -> list[Tensor]:
        return [self.experts[-1].scores(Bag(*bag))] if bag else []

    def terms(self, inputs: Inputs, bag_scores: Sequence[Tensor]) -> tuple[Array, Array]:
        """The gates [gates, nodes] and the columns [columns, classes, nodes].

        The nodes are the last axis, since loops over a few classes are slow.
        """
        counts = self.experts[0].counts
        votes, gates = self.reader.votes(inputs, counts)
        parts = [expert.scores(x).T for expert, x in zip(self.experts, inputs.views, strict=False)]
        scores = library(votes).concatenate(parts + [like(votes, each).T for each in bag_scores])
        return gates, columns_of(scores.reshape(-1, *votes.shape[1:]), votes)

    def mixed(self, gates: Array, columns: Array) -> Array:
        """[nodes, classes], without the offsets."""
        by_gate = (self.weights @ columns.reshape(len(columns), -1)).reshape(-1, *columns.shape[1:])
        return (by_gate * gates[:, None]).sum(0).T


def columns_of(scores: Array, votes: Array) -> Array:
    """A score counts by the log of how far it is behind the best: one sure expert can't outvote all."""
    xp = library(scores)
    return xp.concatenate([-xp.log(xp.amax(scores, 1)[:, None] - scores + _LINEAR), votes])
