"""Computes a solved ensemble's logits: each class's columns from the experts and the votes, weighed by the stacker."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ocgl.model.arrays import Ints
from ocgl.model.features.sparse_rows import SparseRows
from ocgl.model.learners.closed_form.arrays import Array, in_numpy, library, like, product
from ocgl.model.learners.closed_form.diagonal_lda import DiagonalLda
from ocgl.model.learners.closed_form.feature_transform import FeatureTransform
from ocgl.model.learners.closed_form.lda import ABSENT, SHRINKAGES, TINY, Lda
from ocgl.model.learners.closed_form.neighborhood import NeighborhoodReader, NodeInputs
from ocgl.model.view import GraphView

# An expert's score counts about linearly up to this far behind its best, then logarithmically.
_LINEAR_RANGE = 3.0
# The column of the own view's expert at its lowest shrinkage. The pooled view's columns come before it.
_OWN_COLUMN = len(SHRINKAGES)

# A class with fewer is rare, and has too few nodes in the stacker's sample to affect the fit.
_RARE_CLASS_LABELS = 16
# If the rare classes together have this share of the labels, the fit does weigh them.
_RARE_CLASSES_SHARE = 0.01
# A rare class is often new, and commoner than its labels show. At this weight of its log prior, a mistyped label among
# thousands still takes under one node in 5,000 from the other classes.
_RARE_PRIOR_WEIGHT = 0.75


@dataclass(frozen=True)
class EnsembleScorer:
    """What scoring needs of an `Ensemble`, as tensors or as NumPy arrays. It shares the experts' memory."""

    reader: NeighborhoodReader
    transform: FeatureTransform
    experts: list[Lda]
    weights: Array  # [gates, columns]: the stacker's
    offsets: Array  # [classes]: the stacker's, with `ABSENT` for a class without labels
    rare_classes: Array | None  # from `rare_class_terms`

    def in_numpy(self) -> Self:
        """Return the same scorer on NumPy arrays. The sparse expert stays in torch, since NumPy lacks its product."""
        experts = [each if isinstance(each, DiagonalLda) else in_numpy(each) for each in self.experts]
        weights, offsets = self.weights.numpy(), self.offsets.numpy()
        rare_classes = None if self.rare_classes is None else self.rare_classes.numpy()
        return type(self)(self.reader, in_numpy(self.transform), experts, weights, offsets, rare_classes)

    def logits(self, graph: GraphView, nodes: Ints) -> Array:
        """Return [nodes, classes]. The methods below are its steps, in order."""
        sparse = self.reader.sparse_features(graph, nodes)
        inputs, sparse = self.reader.inputs(graph, nodes, self.transform, sparse)
        gates, columns = self.gates_and_columns(inputs, self.sparse_scores(sparse))
        return self.finished(*self.mixed(gates, columns))

    def sparse_scores(self, sparse: Sequence[Tensor]) -> list[Tensor]:
        """Return the scores of each expert on sparse features, given the reader's `sparse_features`."""
        parts = SparseRows.each_of(sparse)
        experts = self.experts[len(self.experts) - len(parts) :]
        return [expert.scores(part) for expert, part in zip(experts, parts, strict=True)]

    def gates_and_columns(self, inputs: NodeInputs, sparse_scores: Sequence[Tensor]) -> tuple[Array, Array]:
        """Return the gates, [gates, nodes], and the columns, [columns, classes, nodes].

        The nodes are the last axis, since inner loops over a few classes are slow.
        """
        votes, gates = self.reader.votes(inputs, self.experts[0].counts)
        parts = [expert.scores(view).T for expert, view in zip(self.experts, inputs.views, strict=False)]
        parts += [like(votes, each).T for each in sparse_scores]
        return gates, columns_of([part.reshape(-1, *votes.shape[1:]) for part in parts], votes)

    def mixed(self, gates: Array, columns: Array) -> tuple[Array, Array]:
        """Return the weighted sum of the columns, and the own view's column for `finished`, each [nodes, classes]."""
        by_gate = product(self.weights, columns.reshape(len(columns), -1))
        return (by_gate.reshape(-1, *columns.shape[1:]) * gates[:, None]).sum(0).T, columns[_OWN_COLUMN].T

    def finished(self, mixed: Array, own_column: Array) -> Array:
        """Add the offsets, and raise the logit of a rare class where the node's own features speak for it.

        Such a logit is at least the best logit, plus the class's lead over the best common class in the own view's
        uncompressed score, plus its weighted log prior.
        """
        logits = mixed + self.offsets
        if self.rare_classes is None:
            return logits
        xp = library(logits)
        rare_priors, common_only = self.rare_classes
        own_scores = -xp.exp(-own_column)  # undoes `columns_of`, up to a constant
        leads = own_scores - xp.amax(own_scores + common_only, 1)[:, None]
        return xp.maximum(logits, xp.amax(logits, 1)[:, None] + leads + rare_priors)


def rare_class_terms(class_sizes: Tensor) -> Tensor | None:
    """Return the [2, classes] terms with which `finished` finds the nodes of rare classes, or None if it needn't.

    The stacker is fitted to the bulk of the labels, and never lets an expert's score outweigh odds of thousands to one.
    So it would overlook a rare class even where that lies far from all others. Row 0 has the weighted log prior of
    each rare class, and row 1 has 0 for each common class. Every other element is `ABSENT`.
    """
    shares = class_sizes / class_sizes.sum()
    rare = (class_sizes > TINY) & (class_sizes < _RARE_CLASS_LABELS)
    if not 0 < float((shares * rare).sum()) < _RARE_CLASSES_SHARE:
        return None
    rare_priors = torch.where(rare, _RARE_PRIOR_WEIGHT * shares.log(), ABSENT)
    common_only = torch.where(class_sizes < _RARE_CLASS_LABELS, ABSENT, 0)
    return torch.stack([rare_priors, common_only]).float()


def columns_of(scores: Sequence[Array], votes: Array) -> Array:
    """Join each expert's scores and the vote columns, all [any, classes, nodes], into the stacker's columns.

    A score s becomes −log(best − s + `_LINEAR_RANGE`), so that one overconfident expert can't outvote all the others.
    """
    xp = library(votes)
    columns = xp.concatenate([*scores, votes])
    of_experts = columns[: -len(votes)]
    xp.subtract(xp.amax(of_experts, 1)[:, None], of_experts, out=of_experts)
    of_experts += _LINEAR_RANGE
    xp.negative(xp.log(of_experts, out=of_experts), out=of_experts)
    return columns
