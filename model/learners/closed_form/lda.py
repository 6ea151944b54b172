"""Linear discriminant analysis (LDA) from running sums, at several shrinkages at once.

With the class means μ, the within-class scatter S of n examples, and t the mean diagonal of the total scatter
over the columns in use, the precision for the shrinkage s is P = n·(S + s·t·I)⁻¹, and class c scores
xᵀPμ_c − ½μ_cᵀPμ_c.

The mean of a class with n_c examples is noisy, which inflates every squared distance to it by tr(P·S/n) / n_c on
average. So that a small or new class isn't overlooked, ½·tr(P·S/n) / (n_c + 1) is added back to its score.

Between two solves the means follow new examples under the old P. That is only safe while those examples vary as the
earlier ones did: along a direction that had no variance, P multiplies the means' noise enormously. So `update_means`
checks the direction in which it has just moved the weights, and solves again if the variance there has grown.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear, pad

from ocgl.model.arrays import Floats, Ints, kernel
from ocgl.model.learners.closed_form.arrays import Array, product

ABSENT = -1e30  # the score of a class without examples
TINY = 1e-30  # a count up to this means no examples; it also keeps divisions finite
# From nearly full LDA to nearly the nearest mean. The stacker finds out which suits the amount of data.
SHRINKAGES = (0.05, 1.0, 20.0)

_BAND = 128  # rows of the scatter that are updated in one product; bands skip most of the upper triangle
_LEAST_VARIANCE = 1e-8  # stands in for the mean variance where all examples are equal
# A column is in use if it has this share of the typical variance. One that only a few nodes fill has far less.
_LEAST_SHARE_IN_USE = 0.01
# By how much the variance along a step of `update_means` may exceed the one that P assumes. Chance alone makes it up
# to about 1 + `_CHANCE_EXCESS` × (effective dimensions ÷ examples), and the bound is `_STALE_VARIANCE` times that.
_STALE_VARIANCE = 1.5
_CHANCE_EXCESS = 4
# That check needs this many examples for each column. With fewer, every example is new in some way, and the next
# refit ends soon anyway.
_LEAST_EXAMPLES = 2
# A class has other examples than the one left out if its count is this many times that one's weight. The margin is
# for rounding.
_HAS_OTHERS = 1.001
# Sherman–Morrison's denominator nears 0 for an example that spans a direction by itself.
_LEAST_DENOMINATOR = 1e-4


@dataclass
class Lda:
    """One expert: the sums over its examples, and the solution that was last derived from them.

    `add` changes only the sums. `solve`, `update_means` and `update_weights` bring the solution up to date, from
    most to least thoroughly. The fields' names are the tensors' names in a checkpoint.
    """

    # The sums, with each example counted by its weight
    counts: Tensor  # [classes]
    totals: Tensor  # [classes, width]: Σ x
    squares: Tensor  # [width, width]: Σ xxᵀ; only the lower triangle is kept up
    # The solution
    axes: Tensor  # [width, width]: the eigenvectors of S
    precisions: Tensor  # [shrinkages, width]: the eigenvalues of P, along the axes
    noises: Tensor  # [shrinkages, 1]: tr(P·S/n), the effective number of dimensions
    weights: Tensor  # [shrinkages, classes, width]: Pμ
    biases: Tensor  # [shrinkages, classes]

    @classmethod
    def empty(cls, width: int, device: torch.device) -> Self:
        """Return an expert without classes, examples or a solution."""
        return cls(
            counts=torch.zeros(0, dtype=torch.float64, device=device),
            totals=torch.zeros(0, width, dtype=torch.float64, device=device),
            squares=torch.zeros(width, width, device=device),
            axes=torch.zeros(0, device=device),
            precisions=torch.zeros(0, width, device=device),
            noises=torch.zeros(0, 1, device=device),
            weights=torch.zeros(0, 0, width, device=device),
            biases=torch.zeros(0, 0, device=device),
        )

    def copy(self) -> Self:
        return replace(self, **{name: tensor.clone() for name, tensor in vars(self).items()})

    def grow(self, classes: int) -> None:
        """Add empty classes until there are this many."""
        more = classes - len(self.counts)
        if more > 0:
            self.counts, self.totals = pad(self.counts, (0, more)), pad(self.totals, (0, 0, 0, more))
            self.weights = pad(self.weights, (0, 0, 0, more))
            self.biases = pad(self.biases, (0, more), value=ABSENT)

    def add(self, x: Any, labels: Tensor, weights: Tensor) -> None:
        """Add examples, [examples, width], to the sums, each with its class and its weight."""
        weighted = x * weights[:, None]
        self.counts.index_add_(0, labels, weights.double())
        if x.is_cpu:
            _add_rows(self.totals.numpy(), labels.numpy(), weighted.numpy())
        else:
            self.totals.index_add_(0, labels, weighted.double())
        for top in range(0, len(self.squares), _BAND):
            end = top + _BAND
            self.squares[top:end, :end].addmm_(weighted[:, top:end].T, x[:, :end])

    def fade(self, factor: float) -> None:
        """Multiply the weight of every example so far by a factor."""
        for sums in (self.counts, self.totals, self.squares):
            sums *= factor

    def merge(self, old: int, new: int | None) -> None:
        """Give the examples of class `old` to `new`. If that is None, only their scatter about their mean stays."""
        self.grow(max(old, new or 0) + 1)
        if new is not None:
            self.counts[new] += self.counts[old]
            self.totals[new] += self.totals[old]
        else:
            self.squares -= self._squares_of_means(slice(old, old + 1))
        self.counts[old], self.totals[old] = 0, 0
        self.update_weights(torch.tensor([old] if new is None else [old, new], device=self.counts.device))

    def variances(self) -> Tensor:
        """Return each column's variance over all examples, whatever their classes."""
        count = self.counts.sum().clamp(min=TINY)
        return (self.squares.diagonal() - self.totals.sum(0).square() / count) / count

    def solve(self, shrinkages: Tensor, mean_variance: Tensor | None = None) -> None:
        """Diagonalise S, derive P for each shrinkage, and update every class's weights. It takes O(width³).

        The shrinkages are multiples of the `mean_variance` t / n, which by default is that of the examples.
        """
        count = self.counts.sum().clamp(min=TINY)
        if mean_variance is None:
            mean_variance = _typical(self.variances())
        spread = mean_variance.clamp(min=_LEAST_VARIANCE) * count  # t
        scatter = (self.squares - self._squares_of_means(slice(None))).div_(spread)  # S / t
        # Single precision is enough under the shrinkage, but it fails to converge where many eigenvalues are 0.
        # So they are all raised by 1 meanwhile.
        scatter.diagonal().add_(1)
        variances, axes = torch.linalg.eigh(scatter)
        variances = (variances - 1).clamp(min=0)
        self.axes = axes.contiguous()
        self.precisions = (count / spread).float() / (variances + shrinkages[:, None])
        self.noises = (variances / (variances + shrinkages[:, None])).sum(1, keepdim=True)
        self._update_all_weights()

    def update_means(self, classes: Tensor) -> None:
        """Update the weights of classes that have new examples, and solve again if P no longer fits those."""
        before = self.weights[0, classes]
        self.update_weights(classes)
        enough_examples = float(self.counts.sum()) > _LEAST_EXAMPLES * len(self.squares)
        if enough_examples and self._variance_has_grown(classes, before):
            # The stacker weighs the scores at their present scale, so new columns must not add to the shrinkage.
            # Along any axis, 1 / precision is the variance plus the shrinkage times the mean variance.
            lowest, _, highest = 1 / self.precisions[:, 0]
            mean_variance = (highest - lowest) / (SHRINKAGES[-1] - SHRINKAGES[0])
            self.solve(torch.tensor(SHRINKAGES, device=classes.device), mean_variance)

    def update_weights(self, classes: Tensor) -> None:
        """Set some classes' weights and biases from their present means, under the P of the last solve."""
        if len(self.precisions):
            means = self._means(classes)
            weights = (means @ self.axes * self.precisions[:, None]) @ self.axes.T
            self.weights[:, classes] = weights
            self._set_biases(classes, (weights * means).sum(2))

    def scores(self, x: Any) -> Array:
        """Return each class's score for examples, [examples, width], as [examples, shrinkages × classes]."""
        return product(self.weights.reshape(-1, x.shape[1]), x.T).T + self.biases.reshape(-1)

    def left_out(self, x: Any, labels: Tensor, weights: Tensor) -> Tensor:
        """Return the scores that each added example would have had it not been added, [examples, shrinkages, classes].

        For an example of class y and weight w, let u = x − μ_y and a = n_y / (n_y − w). Leaving it out turns x − μ_y
        into a·u, and takes w·a·uuᵀ from the scatter. By Sherman–Morrison, with k = w·a / n and v = x − μ_c, that adds
        k·(uᵀPv)² / (1 − k·uᵀPu) to the squared distance vᵀPv.

        The scores are −½ × these distances, which differs from `scores` by a constant for each example.
        """
        shape = len(x), *self.biases.shape
        own, a = self._own_class(labels), self._stretch(labels, weights)
        u = x - self._means(slice(None)).index_select(0, labels)
        scores = self.scores(x).reshape(shape) - self._noise_correction(self.counts)
        u_mu = (self.weights.flatten(0, 1) @ u.T).T.reshape(shape)  # uᵀPμ_c
        uu = linear((u @ self.axes).square_(), self.precisions)[..., None]  # uᵀPu
        uv = uu + u_mu.gather(2, own) - u_mu  # uᵀPv
        vv = uu + 2 * (scores.gather(2, own) - scores)  # vᵀPv
        k = a * (weights / self.counts.sum().float())[:, None, None]
        distances = vv + k / (1 - k * uu).clamp(min=_LEAST_DENOMINATOR) * uv.square()
        return self._left_out_scores(distances, labels, weights, a)

    def _left_out_scores(self, distances: Tensor, labels: Tensor, weights: Tensor, a: Tensor) -> Tensor:
        """Turn squared distances to the class means into scores, and take each example out of its own class's mean."""
        own = self._own_class(labels)
        others = (self.counts[labels] - weights)[:, None, None]
        own_scores = self._noise_correction(others) - 0.5 * a.square() * distances.gather(2, own)
        return (self._noise_correction(self.counts) - 0.5 * distances).scatter_(2, own, own_scores)

    def _own_class(self, labels: Tensor) -> Tensor:
        """Return the index that gathers each example's own class from its scores, [examples, shrinkages, 1]."""
        return labels[:, None, None].expand(-1, len(self.precisions), 1)

    def _stretch(self, labels: Tensor, weights: Tensor) -> Tensor:
        """Return the a of `left_out`, [examples, 1, 1]. It is 0 for a class's only example, which so stays in."""
        counts = self.counts[labels].float()
        return torch.where(counts > _HAS_OTHERS * weights, counts / (counts - weights), 0)[:, None, None]

    def _variance_has_grown(self, classes: Tensor, before: Tensor) -> bool:
        """Return whether the variance is far above what P assumes, along the step of the largest class's weights.

        `before` has the classes' earlier weights at the lowest shrinkage. Along that step d, the variance is dᵀSd / n
        by the present sums, and P assumes dᵀP⁻¹d.
        """
        steps, count = self.weights[0, classes] - before, self.counts.sum()
        step = steps.index_select(0, self.counts[classes].argmax()[None])[0]
        assumed = ((step @ self.axes).square() / self.precisions[0]).sum()
        squares = 2 * step @ self.squares.tril() @ step - self.squares.diagonal() @ step.square()
        of_means = ((self.totals @ step.double()).square() / self.counts.clamp(min=TINY)).sum()
        bound = _STALE_VARIANCE * (1 + _CHANCE_EXCESS * self.noises[0, 0] / count)
        return bool((squares - of_means) / count > bound * assumed)

    def _noise_correction(self, counts: Tensor) -> Tensor:
        """Return what is added back to the scores of classes of these sizes, as the module's docstring explains."""
        return 0.5 * self.noises / (counts.float() + 1)

    def _means(self, classes: Tensor | slice) -> Tensor:
        return self.totals[classes].float() / self.counts[classes, None].clamp(min=TINY).float()

    def _squares_of_means(self, classes: slice) -> Tensor:
        """Return Σ n_c·μ_cμ_cᵀ over some classes. Over all of them, `squares` less this is S."""
        return self.totals[classes].float().T @ self._means(classes)

    def _update_all_weights(self) -> None:
        self.weights = self.precisions.new_empty(len(self.precisions), *self.totals.shape)
        self.biases = self.precisions.new_empty(len(self.precisions), len(self.counts))
        self.update_weights(torch.arange(len(self.counts), device=self.counts.device))

    def _set_biases(self, classes: Tensor, squared_lengths: Tensor) -> None:
        """Set some classes' biases from their μᵀPμ, [shrinkages, classes]."""
        counts = self.counts[classes]
        biases = self._noise_correction(counts) - 0.5 * squared_lengths
        self.biases[:, classes] = torch.where(counts > TINY, biases, ABSENT)


def _typical(variances: Tensor) -> Tensor:
    """Return the sum of the columns' variances, divided by the number of columns that are in use.

    Empty columns would otherwise dilute the shrinkage, and an expert would make much of a few nodes' new features.
    """
    weighted_mean = variances.square().sum() / variances.sum().clamp(min=TINY)
    return variances.sum() / (variances >= _LEAST_SHARE_IN_USE * weighted_mean).sum().clamp(min=1)


@kernel
def _add_rows(totals: np.ndarray, labels: Ints, rows: Floats) -> None:
    """Add each row to its class's total. On the CPU, `index_add_` takes several times as long."""
    for place, label in enumerate(labels):
        for column in range(rows.shape[1]):
            totals[label, column] += rows[place, column]
