"""Linear discriminant analysis from sums, at several shrinkages at once.

With the class means μ, the within-class scatter S of n examples, and t the mean diagonal of the total
scatter, the precision for the shrinkage s is P = n·(S + s·t·I)⁻¹, and class c scores xᵀPμ_c − ½μ_cᵀPμ_c.

A mean of n_c examples is noisy, which makes it look further from every x by tr(P·S/n) / n_c. So that a
small or new class isn't overlooked for it, its score gets back half of that, with one example more.

Between two solves the means follow new examples under the old P. That is only safe while those examples vary
as the earlier ones did: along a direction that had no variance, P multiplies the means' noise enormously.
So `update_means` checks the direction in which it has just moved, and solves again if the variance there has grown.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

from ocgl.model.learners.closed_form.arrays import Array

ABSENT = -1e30  # the score of a class without examples
TINY = 1e-30
SHRINKAGES = (0.05, 1.0, 20.0)
_BAND = 128  # rows of the scatter that are added together
# By how much the variance along a step of `update_means` may exceed the one that P assumes. Chance alone makes it up
# to about 1 + 4 × (effective dimensions ÷ examples), so the bound is this multiple of that.
_STALE_VARIANCE = 1.5
_LEAST_EXAMPLES = (
    2  # for each column; with fewer, every example is new in some way, and a sweep soon ends anyway
)


@dataclass
class Lda:
    counts: Tensor  # [classes]
    totals: Tensor  # [classes, width]
    squares: Tensor  # [width, width]: the sum of xxᵀ, in its lower triangle
    axes: Tensor  # [width, width]: the scatter's eigenvectors
    precisions: Tensor  # [shrinkages, width], along the axes
    noises: Tensor  # [shrinkages, 1]: tr(P·S/n)
    weights: Tensor  # [shrinkages, classes, width]: Pμ
    biases: Tensor  # [shrinkages, classes]

    @classmethod
    def empty(cls, width: int, device: torch.device) -> Self:
        sums = [torch.zeros(shape, dtype=torch.float64, device=device) for shape in (0, (0, width))]
        shapes = (width, width), 0, (0, width), (0, 1), (0, 0, width), (0, 0)
        return cls(*sums, *(torch.zeros(shape, device=device) for shape in shapes))

    def copy(self) -> Self:
        return replace(self, **{name: tensor.clone() for name, tensor in vars(self).items()})

    def grow(self, classes: int) -> None:
        if (more := classes - len(self.counts)) > 0:
            self.counts, self.totals = pad(self.counts, (0, more)), pad(self.totals, (0, 0, 0, more))
            self.weights = pad(self.weights, (0, 0, 0, more))
            self.biases = pad(self.biases, (0, more), value=ABSENT)

    def add(self, x: Any, labels: Tensor, weights: Tensor) -> None:
        weighted = x * weights[:, None]
        self.counts.index_add_(0, labels, weights.double())
        self.totals.index_add_(0, labels, weighted.double())
        for top in range(0, len(self.squares), _BAND):
            end = top + _BAND
            self.squares[top:end, :end].addmm_(weighted[:, top:end].T, x[:, :end])

    def fade(self, factor: float) -> None:
        for sums in (self.counts, self.totals, self.squares):
            sums *= factor

    def merge(self, old: int, new: int | None) -> None:
        self.grow(max(old, new or 0) + 1)
        if new is not None:
            self.counts[new] += self.counts[old]
            self.totals[new] += self.totals[old]
        else:
            self.squares -= self._between(slice(old, old + 1))
        self.counts[old], self.totals[old] = 0, 0
        self.update_weights(torch.tensor([old] if new is None else [old, new], device=self.counts.device))

    def solve(self, shrinkages: Tensor) -> None:
        """Factorise the scatter, and aim at every class."""
        count = self.counts.sum().clamp(min=TINY)
        spread = (self.squares.trace() - self.totals.sum(0).square().sum() / count) / len(self.squares)
        spread = spread.clamp(min=1e-8 * count)
        scatter = (self.squares - self._between(slice(None))).div_(spread)
        # Single precision is enough under the shrinkage, but fails to converge on a cluster of zeros.
        scatter.diagonal().add_(1)
        variances, axes = torch.linalg.eigh(scatter)
        self.axes, variances = axes.contiguous(), (variances - 1).clamp(min=0)
        self.precisions = (count / spread).float() / (variances + shrinkages[:, None])
        self.noises = (variances / (variances + shrinkages[:, None])).sum(1, keepdim=True)
        self._update_all_weights()

    def update_means(self, classes: Tensor) -> None:
        """Take account of the examples of some classes that were added since the last solve."""
        before = self.weights[0, classes]
        self.update_weights(classes)
        settled = float(self.counts.sum()) > _LEAST_EXAMPLES * len(self.squares)
        if settled and self._outgrown(self.weights[0, classes] - before, self.counts[classes]):
            self.solve(torch.tensor(SHRINKAGES, device=classes.device))

    def _outgrown(self, steps: Tensor, sizes: Tensor) -> bool:
        """Whether the scatter along the step of the largest class's weights is far above what P assumes."""
        step, count = steps.index_select(0, sizes.argmax()[None])[0], self.counts.sum()
        assumed = ((step @ self.axes).square() / self.precisions[0]).sum()
        squares = 2 * step @ self.squares.tril() @ step - self.squares.diagonal() @ step.square()
        between = ((self.totals @ step.double()).square() / self.counts.clamp(min=TINY)).sum()
        bound = _STALE_VARIANCE * (1 + 4 * self.noises[0, 0] / count)
        return bool((squares - between) / count > bound * assumed)

    def update_weights(self, classes: Tensor) -> None:
        """Bring some classes' scores up to their present means."""
        if len(self.precisions):
            means = self._means(classes)
            weights = (means @ self.axes * self.precisions[:, None]) @ self.axes.T
            self.weights[:, classes] = weights
            self._set_biases(classes, (weights * means).sum(2))

    def scores(self, x: Any) -> Array:
        """[examples, shrinkages × classes]"""
        return (self.weights.reshape(-1, x.shape[1]) @ x.T).T + self.biases.reshape(-1)

    def left_out(self, x: Any, labels: Tensor, weights: Tensor) -> Tensor:
        """[examples, shrinkages, classes]: each added example's scores had it not been added.

        With u = x − μ_y and a = n_y / (n_y − w), leaving x out turns x − μ_y into a·u, and takes w·a·uuᵀ
        from the scatter. By Sherman–Morrison, with k = w·a / n and v = x − μ_c, that adds
        k·(uᵀPv)² / (1 − k·uᵀPu) to the squared distance vᵀPv.
        """
        shape, (own, a) = (len(x), *self.biases.shape), self._own(labels, weights)
        u = x - self._means(slice(None)).index_select(0, labels)
        scores = self.scores(x).reshape(shape) - self._allowance(self.counts)
        along = (self.weights.flatten(0, 1) @ u.T).T.reshape(shape)
        uu = linear((u @ self.axes).square_(), self.precisions)[..., None]
        uv = uu + along.gather(2, own) - along
        k = a * (weights / self.counts.sum().float())[:, None, None]
        distances = uu + 2 * (scores.gather(2, own) - scores) + k / (1 - k * uu).clamp(min=1e-4) * uv.square()
        return self._left_out_scores(distances, labels, weights)

    def _left_out_scores(self, distances: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        """From squared distances to means that still hold the example."""
        own, a = self._own(labels, weights)
        others = (self.counts[labels] - weights)[:, None, None]
        from_others = self._allowance(others) - 0.5 * a.square() * distances.gather(2, own)
        return (self._allowance(self.counts) - 0.5 * distances).scatter_(2, own, from_others)

    def _allowance(self, counts: Tensor) -> Tensor:
        return 0.5 * self.noises / (counts.float() + 1)

    def _own(self, labels: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The index of each example's own class among its scores, and a. An only example stays in."""
        counts = self.counts[labels].float()
        a = torch.where(counts > 1.001 * weights, counts / (counts - weights), 0)
        return labels[:, None, None].expand(-1, len(self.precisions), 1), a[:, None, None]

    def _means(self, classes: Tensor | slice) -> Tensor:
        return self.totals[classes].div(self.counts[classes, None].clamp(min=TINY)).float()

    def _between(self, classes: slice) -> Tensor:
        """Σ n·μμᵀ"""
        return self.totals[classes].float().T @ self._means(classes)

    def _update_all_weights(self) -> None:
        self.weights = self.precisions.new_empty(len(self.precisions), *self.totals.shape)
        self.biases = self.precisions.new_empty(len(self.precisions), len(self.counts))
        self.update_weights(torch.arange(len(self.counts), device=self.counts.device))

    def _set_biases(self, classes: Tensor, lengths: Tensor) -> None:
        counts = self.counts[classes]
        self.biases[:, classes] = torch.where(counts > TINY, self._allowance(counts) - 0.5 * lengths, ABSENT)
