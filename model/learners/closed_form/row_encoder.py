"""A node's features as the row that is cached for it. Nothing here is learned.

Narrow features are *numbers*: the row holds each as it was sent, and then whether it was there, so
that a mean of rows gives each number's mean over the nodes that have it. Wide features and hashed
categories are a *bag*: sign(x)·log(1 + |x|), scaled to unit length and projected at random.

One entry on a far larger scale, such as a price beside an embedding, would take all of a bag's length and silence the
others. Such an *outlier* counts for the length as an ordinary large entry does, and keeps its size in compressed form.
"""

import numpy as np
import torch
from torch import Tensor

from ocgl.model.arrays import Floats, Ints, at, kernel
from ocgl.model.features.sparse_rows import SparseRows
from ocgl.model.features.vectors import FeatureVectors
from ocgl.model.learner import Spec

NARROW = 256  # the most columns that are kept as numbers
PROJECTED = 512  # columns of a projected bag; half as many beside numbers
MASS = 1 / 16  # the scale of a row's last column, the log of the bag's sum: about that of the others
_LARGEST = 1e30  # of a number, so that sums stay finite
_ORTHOGONAL = 4_096  # in wider bags, random directions are nearly orthogonal as they are
OUTLIER = 3.0  # an entry is one if it is this many times the bag's fourth largest, which few word counts are
_LEAST_ENTRIES = 8  # a bag with fewer has no ordinary size to compare with
_OUTLIER_SCALE = (
    1 / 16
)  # of an outlier's log of its log: then even 1e30 adds only a quarter of the bag's length


class RowEncoder:
    def __init__(self, spec: Spec) -> None:
        plain = spec.width - spec.hashed
        self.numbers = max(plain, 1) if plain <= NARROW else 0  # without features: one, which is always 0
        self.bagged = max(spec.width - self.numbers, 0)
        self.outlier = (
            OUTLIER  # stored with the model, whose sums hold only for the rows that they were made of
        )
        if self.bagged:
            width = min(self.bagged + 1, PROJECTED // 2 if self.numbers else PROJECTED)
            table = torch.randn(self.bagged, width, generator=torch.Generator().manual_seed(spec.seed))
            if self.bagged <= _ORTHOGONAL:
                table[:, :-1] = torch.linalg.qr(table[:, :-1]).Q * self.bagged**0.5
            self.table = table.div_(width**0.5).half()

    def rows(self, features: FeatureVectors) -> Tensor:
        parts = []
        if self.numbers:
            numbers = _numbers(features.starts, features.columns, features.values, self.numbers)
            parts.append(torch.from_numpy(numbers))
        if self.bagged:
            bag, masses = self._bag(features)
            parts.append(bag.times(self.table))
            parts[-1][:, -1] = torch.from_numpy(masses)
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0]

    def bag(self, features: FeatureVectors) -> SparseRows:
        return self._bag(features)[0]

    def _bag(self, features: FeatureVectors) -> tuple[SparseRows, Floats]:
        logs = np.log1p(np.abs(features.values))
        starts, columns, values, masses = _bag(
            features.starts, features.columns, features.values, logs, self.numbers, self.outlier
        )
        return SparseRows(*map(torch.from_numpy, (starts, columns, values))), masses


@kernel
def _numbers(starts: Ints, columns: Ints, values: Floats, count: int) -> Floats:
    rows = np.zeros((len(starts) - 1, 2 * count), np.float32)
    rows[:, count:] = 1
    for row in range(len(rows)):
        for entry in range(starts[row], starts[row + 1]):
            column, value = columns[entry], values[entry]
            if column < count and np.isnan(value):
                rows[row, count + column] = 0
            elif column < count:
                rows[row, column] = value if abs(value) < _LARGEST else np.sign(value) * _LARGEST
    return rows


@kernel
def _bag(
    starts: Ints, columns: Ints, values: Floats, logs: Floats, first: int, outlier: float
) -> tuple[Ints, Ints, Floats, Floats]:
    """The entries from the column `first` on, less the missing ones; and each row's mass."""
    ends, places, scaled = np.zeros_like(starts), np.empty_like(columns), np.empty_like(values)
    masses, n = np.empty(len(starts) - 1, np.float32), 0
    for row in range(len(masses)):
        for entry in range(at(starts[row]), at(starts[row + 1])):
            if columns[entry] >= first and logs[entry] > 1e-30:
                places[at(n)], scaled[at(n)] = columns[entry] - first, np.copysign(logs[entry], values[entry])
                n += 1
        ends[row + 1], masses[row] = n, np.log1p(_normalise(scaled[ends[row] : n], outlier)) * MASS
    return ends, places[:n], scaled[:n], masses


@kernel
def _normalise(entries: Floats, outlier: float) -> float:
    """Scale a bag's entries to unit length, in place. Returns the sum of their sizes before that."""
    ordinary = _fourth_largest(entries) if len(entries) >= _LEAST_ENTRIES else np.inf
    total = squares = 0.0
    for entry in entries:
        size = np.float64(abs(entry) if abs(entry) <= outlier * ordinary else ordinary)
        total += size
        squares += size**2
    scale = np.float32(1 / np.sqrt(squares))
    for place, entry in enumerate(entries):
        if abs(entry) <= outlier * ordinary:
            entries[place] = entry * scale
        else:
            entries[place] = np.copysign(ordinary * scale + np.log1p(abs(entry)) * _OUTLIER_SCALE, entry)
    return total


@kernel
def _fourth_largest(entries: Floats) -> float:
    """By size. So up to three outliers in one bag are found."""
    first = second = third = fourth = 0.0
    for entry in entries:
        size = np.float64(abs(entry))
        if size > fourth:
            fourth, third = min(size, third), max(min(size, second), third)
            second, first = max(min(size, first), second), max(size, first)
    return fourth
