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
        weights, columns = self.terms(inputs, self.bag_scores(bag))
        return (weights @ columns)[:, 0] + self.offsets

    def bag_scores(self, bag: Sequence[Tensor]) -> list[Tensor]:
        return [self.experts[-1].scores(Bag(*bag))] if bag else []

    def terms(self, inputs: Inputs, bag_scores: Sequence[Tensor]) -> tuple[Array, Array]:
        """The weights [nodes, 1, columns] and the columns [nodes, columns, classes]."""
        counts = self.experts[0].counts
        votes, gates = self.reader.votes(inputs, counts)
        parts = [expert.scores(x) for expert, x in zip(self.experts, inputs.views, strict=False)]
        scores = library(votes).concatenate(parts + [like(votes, each) for each in bag_scores], 1)
        return gates @ self.weights, columns_of(scores.reshape(len(votes), -1, len(counts)), votes)


def columns_of(scores: Array, votes: Array) -> Array:
    """A score counts by the log of how far it is behind the best: one sure expert can't outvote all."""
    xp = library(scores)
    return xp.concatenate([-xp.log(xp.amax(scores, 2)[..., None] - scores + _LINEAR), votes], 1)
