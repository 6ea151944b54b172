"""Discriminant analysis on sparse rows of any width, with only the scatter's diagonal."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from ocgl.model.features.sparse_rows import SparseRows
from ocgl.model.learners.closed_form.lda import ABSENT, TINY, Lda

SHRINKAGES = (0.3, 5.0)
_SOLVED_FOR_A_LABEL = 4_096  # entries of `totals`: bounds the work of solving again


@dataclass
class DiagonalLda(Lda):
    """Here `squares` is [width], `weights` is [width, shrinkages, classes], and there are no `axes`."""

    solved_at: Tensor  # the sum of the counts

    @classmethod
    def empty(cls, width: int, device: torch.device) -> Self:
        counts, squares = (torch.zeros(size, dtype=torch.float64, device=device) for size in (0, width))
        shapes = (0, width), 0, (0, width), (0, 1), (width, 0, 0), (0, 0), ()
        totals, *solution = (torch.zeros(shape, device=device) for shape in shapes)
        return cls(counts, totals, squares, *solution)

    def grow(self, classes: int) -> None:
        if (more := classes - len(self.counts)) > 0:
            self.counts, self.totals = pad(self.counts, (0, more)), pad(self.totals, (0, 0, 0, more))
            self.weights = pad(self.weights, (0, more))
            self.biases = pad(self.biases, (0, more), value=ABSENT)

    def add(self, x: SparseRows, labels: Tensor, weights: Tensor) -> None:
        rows = torch.repeat_interleave(x.starts.diff(), output_size=len(x.values))
        weighted = weights.index_select(0, rows).mul_(x.values)
        places = (labels * self.totals.shape[1]).index_select(0, rows).add_(x.columns)
        self.counts.index_add_(0, labels, weights.double())
        self.totals.view(-1).scatter_add_(0, places, weighted)
        self.squares.scatter_add_(0, x.columns, (weighted * x.values).double())

    def solve(self, shrinkages: Tensor | None = None) -> None:
        """Its own shrinkages replace the given ones: two towards the mean variance, one free of scale."""
        count = self.counts.sum().clamp(min=TINY)
        within = (self.squares - self._between(slice(None))).clamp(min=0)
        total = (self.squares - self.totals.sum(0).square() / count).clamp(min=0)
        spread = total.mean().clamp(min=1e-12 * count)
        variances = [within + shrinkage * spread for shrinkage in SHRINKAGES]
        variances.append(torch.where(self.squares > TINY, within + self.squares, torch.inf))
        self.precisions = (count / torch.stack(variances)).float()
        self.noises, self.solved_at = self.precisions @ (within / count).float()[:, None], count
        self._update_all_weights()

    def update_means(self, classes: Tensor) -> None:
        if (self.counts.sum() - self.solved_at) * _SOLVED_FOR_A_LABEL >= self.totals.numel():
            self.solve()
        else:
            self.update_weights(classes)

    def update_weights(self, classes: Tensor) -> None:
        if len(self.precisions):
            means = self._means(classes)
            self.weights[:, :, classes] = self.precisions.T[:, :, None] * means.T[:, None]
            self._set_biases(classes, self.precisions @ means.square().T)

    def scores(self, x: SparseRows) -> Tensor:
        return x.times(self.weights.flatten(1)).add_(self.biases.view(-1))

    def left_out(self, x: SparseRows, labels: Tensor, weights: Tensor) -> Tensor:
        """Only the own class's mean moves; the variances stay."""
        lengths = SparseRows(x.starts, x.columns, x.values.square()).times(self.precisions.T.contiguous())
        scores = self.scores(x).view(len(labels), *self.biases.shape) - self._allowance(self.counts)
        return self._left_out_scores(lengths[..., None] - 2 * scores, labels, weights)

    def _between(self, classes: slice) -> Tensor:
        return (self.totals[classes] * self._means(classes)).sum(0)

    def _update_all_weights(self) -> None:
        shape = len(self.precisions), len(self.counts)
        self.weights = self.precisions.new_empty(self.totals.shape[1], *shape)
        self.biases = self.precisions.new_empty(shape)
        self.update_weights(torch.arange(len(self.counts), device=self.counts.device))
