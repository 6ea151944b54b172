"""A node's features as the row that is cached for it. Nothing here is learned.

Narrow features are *numbers*: the row holds each as it was sent, and then whether it was there, so
that a mean of rows gives each number's mean over the nodes that have it. Wide features and hashed
categories are a *bag*: sign(x)·log(1 + |x|), scaled to unit length and projected at random.
"""

import numpy as np
import torch
from torch import Tensor

from ocgl.model.adjacency import Ints, at, kernel
from ocgl.model.bag import Bag
from ocgl.model.learner import Spec
from ocgl.model.sparse import Floats, Sparse

NARROW = 256  # the most columns that are kept as numbers
PROJECTED = 512  # columns of a projected bag; half as many beside numbers
MASS = 1 / 16  # the scale of a row's last column, the log of the bag's sum: about that of the others
_LARGEST = 1e30  # of a number, so that sums stay finite
_ORTHOGONAL = 4_096  # in wider bags, random directions are nearly orthogonal as they are


class Encoder:
    def __init__(self, spec: Spec) -> None:
        plain = spec.width - spec.hashed
        self.numbers = max(plain, 1) if plain <= NARROW else 0  # without features: one, which is always 0
        self.bagged = max(spec.width - self.numbers, 0)
        if self.bagged:
            width = min(self.bagged + 1, PROJECTED // 2 if self.numbers else PROJECTED)
            table = torch.randn(self.bagged, width, generator=torch.Generator().manual_seed(spec.seed))
            if self.bagged <= _ORTHOGONAL:
                table[:, :-1] = torch.linalg.qr(table[:, :-1]).Q * self.bagged**0.5
            self.table = table.div_(width**0.5).half()

    def rows(self, features: Sparse) -> Tensor:
        parts = []
        if self.numbers:
            numbers = _numbers(features.starts, features.columns, features.values, self.numbers)
            parts.append(torch.from_numpy(numbers))
        if self.bagged:
            bag, masses = self._bag(features)
            parts.append(bag.times(self.table))
            parts[-1][:, -1] = torch.from_numpy(masses)
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0]

    def bag(self, features: Sparse) -> Bag:
        return self._bag(features)[0]

    def _bag(self, features: Sparse) -> tuple[Bag, Floats]:
        logs = np.log1p(np.abs(features.values))
        starts, columns, values, masses = _bag(
            features.starts, features.columns, features.values, logs, self.numbers
        )
        return Bag(*map(torch.from_numpy, (starts, columns, values))), masses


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
    starts: Ints, columns: Ints, values: Floats, logs: Floats, first: int
) -> tuple[Ints, Ints, Floats, Floats]:
    """The entries from the column `first` on, less the missing ones; and each row's mass."""
    ends, places, scaled = np.zeros_like(starts), np.empty_like(columns), np.empty_like(values)
    masses, n = np.empty(len(starts) - 1, np.float32), 0
    for row in range(len(masses)):
        total = squares = 0.0
        for entry in range(at(starts[row]), at(starts[row + 1])):
            log = logs[entry]
            if columns[entry] >= first and log > 1e-30:
                places[at(n)], scaled[at(n)] = columns[entry] - first, np.copysign(log, values[entry])
                total += log
                squares += np.float64(log) ** 2
                n += 1
        kept = scaled[ends[row] : n]
        kept *= np.float32(1 / np.sqrt(squares))
        ends[row + 1], masses[row] = n, np.log1p(total) * MASS
    return ends, places[:n], scaled[:n], masses
