"""Linear discriminant analysis with a diagonal covariance, for sparse rows of any width.

It is the expert on wide features as they were sent, which keeps what their random projection loses.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ocgl.model.arrays import Floats, Ints, at, kernel
from ocgl.model.features.sparse_rows import SparseRows
from ocgl.model.learners.closed_form.lda import ABSENT, TINY, Lda
from ocgl.model.learners.closed_form.trust import trust_in_share

_SHRINKAGES = (0.3, 5.0)  # towards the mean variance: a light one and a heavy one, for the stacker to weigh
_LEAST_VARIANCE = 1e-12  # stands in for the mean variance where all examples are equal
# `update_means` solves again once there has been a new label for every this many elements of `totals`. That bounds
# the work for each label, however wide the rows are.
_ELEMENTS_PER_LABEL = 4_096


@dataclass
class DiagonalLda(Lda):
    """An `Lda` whose examples are `SparseRows`, and whose P is diagonal.

    So `squares` is [width] and there are no `axes`. `weights` is [width, shrinkages, classes], which lets a sparse
    row read only its own columns.
    """

    solved_at: Tensor  # the sum of the counts at the last solve

    @classmethod
    def empty(cls, width: int, device: torch.device) -> Self:
        return cls(
            counts=torch.zeros(0, dtype=torch.float64, device=device),
            totals=torch.zeros(0, width, device=device),
            squares=torch.zeros(width, dtype=torch.float64, device=device),
            axes=torch.zeros(0, device=device),
            precisions=torch.zeros(0, width, device=device),
            noises=torch.zeros(0, 1, device=device),
            weights=torch.zeros(width, 0, 0, device=device),
            biases=torch.zeros(0, 0, device=device),
            solved_at=torch.zeros((), device=device),
        )

    def grow(self, classes: int) -> None:
        more = classes - len(self.counts)
        if more > 0:
            self.counts, self.totals = pad(self.counts, (0, more)), pad(self.totals, (0, 0, 0, more))
            self.weights = pad(self.weights, (0, more))
            self.biases = pad(self.biases, (0, more), value=ABSENT)

    def add(self, x: SparseRows, labels: Tensor, weights: Tensor) -> None:
        self.counts.index_add_(0, labels, weights.double())
        if labels.is_cpu:
            _add_entries(*(tensor.numpy() for tensor in (self.totals, self.squares, *x, labels, weights)))
            return
        row_of_entry = torch.repeat_interleave(x.starts.diff(), output_size=len(x.values))
        weighted = weights.index_select(0, row_of_entry).mul_(x.values)
        places_in_totals = (labels * self.totals.shape[1]).index_select(0, row_of_entry).add_(x.columns)
        self.totals.view(-1).scatter_add_(0, places_in_totals, weighted)
        self.squares.scatter_add_(0, x.columns, (weighted * x.values).double())

    def solve(self, shrinkages: Tensor | None = None, mean_variance: Tensor | None = None) -> None:
        """Derive three diagonal precisions, and update every class's weights. `shrinkages` is ignored.

        Two are shrunk towards the mean variance, as in `Lda`. The third shrinks each column towards its own mean
        square, so a column counts the same whatever its scale. A column that has only been 0 gets no weight there.

        While few examples have sparse features at all, the stacker can't learn how much this expert is worth. So the
        precisions are multiplied by the trust in those features.
        """
        count = self.counts.sum().clamp(min=TINY)
        means = self._means(slice(None))
        squared_means = means.square()
        within = (self.squares - self.counts.float() @ squared_means).clamp(min=0)
        total = (self.squares - self.totals.sum(0).square() / count).clamp(min=0)
        spread = total.mean().clamp(min=_LEAST_VARIANCE * count)
        scatters = [within + shrinkage * spread for shrinkage in _SHRINKAGES]
        scatters.append(torch.where(self.squares > TINY, within + self.squares, torch.inf))
        trust = trust_in_share(self.squares.sum() / count)  # a row that isn't empty has about unit length
        self.precisions = (trust * count / torch.stack(scatters)).float()
        self.noises = self.precisions @ (within / count).float()[:, None]
        self.solved_at = count
        self.weights = self.precisions.T.contiguous()[:, :, None] * means.T.contiguous()[:, None]
        self.biases = self.precisions.new_empty(len(self.precisions), len(self.counts))
        self._set_biases(torch.arange(len(means), device=means.device), self.precisions @ squared_means.T)

    def update_means(self, classes: Tensor) -> None:
        """Update the weights of classes that have new examples, or solve again if enough labels have paid for it."""
        if (self.counts.sum() - self.solved_at) * _ELEMENTS_PER_LABEL >= self.totals.numel():
            self.solve()
        else:
            self.update_weights(classes)

    def update_weights(self, classes: Tensor) -> None:
        if len(self.precisions):
            means = self._means(classes)
            if means.is_cpu:
                _set_weights(*(tensor.numpy() for tensor in (self.weights, self.precisions, means, classes)))
            else:
                self.weights[:, :, classes] = self.precisions.T[:, :, None] * means.T[:, None]
            self._set_biases(classes, self.precisions @ means.square().T)

    def scores(self, x: SparseRows) -> Tensor:
        return x.times(self.weights.flatten(1)).add_(self.biases.view(-1))

    def left_out(self, x: SparseRows, labels: Tensor, weights: Tensor) -> Tensor:
        """As `Lda.left_out`, but an example is only taken out of its class's mean. P stays as it is."""
        xx = SparseRows(x.starts, x.columns, x.values.square()).times(self.precisions.T.contiguous())  # xᵀPx
        scores = self.scores(x).view(len(labels), *self.biases.shape) - self._noise_correction(self.counts)
        distances = xx[..., None] - 2 * scores
        return self._left_out_scores(distances, labels, weights, self._stretch(labels, weights))

    def _squares_of_means(self, classes: slice) -> Tensor:
        return (self.totals[classes] * self._means(classes)).sum(0)


@kernel
def _add_entries(
    totals: Floats,
    squares: np.ndarray,
    starts: Ints,
    columns: Ints,
    values: Floats,
    labels: Ints,
    weights: Floats,
) -> None:
    """Add weighted sparse rows to the sums in one pass, where tensors take seven."""
    for row, label in enumerate(labels):
        for entry in range(at(starts[row]), at(starts[row + 1])):
            column, weighted = at(columns[entry]), weights[row] * values[entry]
            totals[at(label), column] += weighted
            squares[column] += weighted * values[entry]


@kernel
def _set_weights(weights: Floats, precisions: Floats, means: Floats, classes: Ints) -> None:
    """Write some classes' Pμ in the order of memory. Indexing a tensor's last axis takes several times as long."""
    for column in range(len(weights)):
        for shrinkage in range(len(precisions)):
            for place, label in enumerate(classes):
                weights[column, shrinkage, at(label)] = precisions[shrinkage, column] * means[place, column]
