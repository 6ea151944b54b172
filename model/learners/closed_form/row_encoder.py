"""Turns a node's feature vector into the row that is cached for it. Nothing here is learned.

A row holds up to three sorts of features:

- Up to `_MOST_NUMERIC` plain columns are *numeric features*. The row holds each as it was sent, with 0 for a missing
  one, and then a flag for each that says whether it was present. So a mean of rows gives each feature's mean over the
  nodes that have it. Of more named numbers than that, the oldest stay numeric, since a table may grow at any time.
- Wider vectors, further numbers and hashed categories are *sparse features*, like a bag of words. Each entry becomes
  sign(x)·log(1 + |x|), the vector is scaled to unit length, and the row holds a random projection of it. The row's
  last column keeps the log of the entries' sum, which the scaling would lose. Numbers and categories are scaled apart.
- Each text, set of tags and wide named vector (a *block*) is a further *part* of the sparse features. It is scaled and
  projected by itself, onto columns of its own, so that it neither drowns the others nor adds noise to them.

One sparse entry on a far larger scale, such as a price beside an embedding, would take all of the unit length and
silence the others. Such an *outlier* counts for the length as an ordinary large entry does, and keeps its size in
compressed form.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ocgl.model.arrays import Floats, Ints, at, kernel, summing_kernel
from ocgl.model.features.sparse_rows import SparseRows
from ocgl.model.features.vectors import FeatureVectors
from ocgl.model.learner import Spec

# The next two bound a row's width, since the work for a label grows with its square.
_MOST_NUMERIC = 256
_PROJECTED_WIDTH = 512  # of the sparse features; half as many beside numeric ones
# The most projected columns of a block, by its type, and of all blocks together. Beside blocks, the categories get as
# many as tags do. Few are enough for hashed values, since a part's own expert reads them before their projection.
_BLOCK_PROJECTIONS = {"text": 64, "tags": 64, "vector": 256}
_ALL_BLOCK_PROJECTIONS = 640
_MOST_ORTHOGONALIZED = 4_096  # columns; beyond that, random directions are nearly orthogonal as they are
_LOG_SUM_SCALE = 1 / 16  # brings the last column to about the size of the projected ones
_LARGEST_VALUE = 1e30  # a numeric feature is clipped to this size, so that sums in float32 stay finite
_SMALLEST_ENTRY = 1e-30  # a smaller sparse entry counts as 0

# An entry is an outlier if it is this many times the fourth largest, which few word counts are.
_OUTLIER_RATIO = 3.0
_ALL_BUT_SIGN = 0x7FFFFFFF  # of the bits of a float32
_LEAST_ENTRIES = 8  # a vector with fewer has no ordinary size to compare with
# The factor on the log of an outlier's log. With it, even 1e30 adds only a quarter of the unit length.
_OUTLIER_SCALE = 1 / 16


class _Part(NamedTuple):
    """A run of sparse features that is scaled and projected by itself, and has an expert of its own."""

    start: int  # its first column in a feature vector
    end: int
    projection: Tensor  # [its columns, its columns in a row]


class RowEncoder:
    """Encodes feature vectors for one `Spec`.

    Attributes:
        numeric: The number of leading columns that are numeric features.
        parts: The parts of the sparse features, which follow those.
        sparse_widths: The number of columns in each part.
        projected_widths: The number of columns that each of those parts has in a row, without the log sum.
        row_width: The number of columns in a row.
        outlier_ratio: It is stored with the model, whose sums only fit rows that were encoded with the same ratio.
    """

    def __init__(self, spec: Spec) -> None:
        plain = spec.width - spec.hashed
        # A graph without features gets one numeric feature, which is always 0, so that no row is empty.
        self.numeric = max(plain, 1) if plain <= _MOST_NUMERIC else _MOST_NUMERIC * spec.named
        self._first_hashed = plain
        self._first_block = spec.blocks[0].start if spec.blocks else spec.width
        self.outlier_ratio = _OUTLIER_RATIO

        runs = []  # the start, the width and the most projected columns of each part
        if self._first_block > self.numeric:
            widest = _PROJECTED_WIDTH // 2 if self.numeric else _PROJECTED_WIDTH
            widest = _BLOCK_PROJECTIONS["tags"] if spec.blocks else widest - 1
            runs.append((self.numeric, self._first_block - self.numeric, widest))
        for block in spec.blocks:
            widest = min(_BLOCK_PROJECTIONS[block.type], _ALL_BLOCK_PROJECTIONS // len(spec.blocks))
            runs.append((block.start, block.width, widest))
        self.sparse_widths = [width for _, width, _ in runs]
        self.projected_widths = [min(width, widest) for _, width, widest in runs]
        self.row_width = 2 * self.numeric + sum(self.projected_widths) + bool(runs)
        self.parts = [
            _Part(start, start + width, _random_projection(width, min(width, widest) + 1, spec.seed))
            for start, width, widest in runs
        ]

    def rows(self, features: FeatureVectors) -> Tensor:
        """Return the rows to cache, [nodes, row width]. They are in half precision if they have no numeric part."""
        pieces = []
        if self.numeric:
            numeric = _values_and_flags(features.starts, features.columns, features.values, self.numeric)
            pieces.append(torch.from_numpy(numeric))
        log_sums = np.zeros(len(features), np.float32)
        for part, (sparse, sums) in zip(self.parts, self._normalized(features), strict=True):
            projected = sparse.times(part.projection)
            pieces.append(projected if part is self.parts[-1] else projected[:, :-1])
            if part.start < self._first_block:  # a block was sent at unit length, so its sum says little
                log_sums = sums
        if self.parts:
            pieces[-1][:, -1] = torch.from_numpy(log_sums)
        return torch.cat(pieces, 1) if len(pieces) > 1 else pieces[0]

    def sparse_rows(self, features: FeatureVectors) -> list[SparseRows]:
        """Return each part of the sparse features at unit length, before its projection, for its `DiagonalLda`."""
        return [sparse for sparse, _ in self._normalized(features)]

    def _normalized(self, features: FeatureVectors) -> Iterator[tuple[SparseRows, Floats]]:
        if not self.parts:
            return
        logs = np.log1p(np.abs(features.values))
        for part in self.parts:
            *matrix, log_sums = _sparse_part(
                features.starts,
                features.columns,
                features.values,
                logs,
                (part.start, self._first_hashed, part.end),
                self.outlier_ratio,
            )
            yield SparseRows(*map(torch.from_numpy, matrix)), log_sums


def _random_projection(columns: int, width: int, seed: int) -> Tensor:
    """Draw a [columns, width] matrix that roughly keeps lengths. Its last column is a placeholder for the log sum."""
    matrix = torch.randn(columns, width, generator=torch.Generator().manual_seed(seed))
    if columns <= _MOST_ORTHOGONALIZED:
        matrix[:, :-1] = torch.linalg.qr(matrix[:, :-1]).Q * columns**0.5
    return matrix.div_(width**0.5).half()


@kernel
def _values_and_flags(starts: Ints, columns: Ints, values: Floats, numeric: int) -> Floats:
    """Return [rows, 2 × numeric]: the first columns' values, and then 1 for each that isn't missing."""
    rows = np.zeros((len(starts) - 1, 2 * numeric), np.float32)
    rows[:, numeric:] = 1
    for row in range(len(rows)):
        for entry in range(starts[row], starts[row + 1]):
            column, value = columns[entry], values[entry]
            if column < numeric and np.isnan(value):
                rows[row, numeric + column] = 0
            elif column < numeric:
                rows[row, column] = value if abs(value) < _LARGEST_VALUE else np.sign(value) * _LARGEST_VALUE
    return rows


@kernel
def _sparse_part(
    starts: Ints,
    columns: Ints,
    values: Floats,
    logs: Floats,
    bounds: tuple[int, int, int],
    outlier_ratio: float,
) -> tuple[Ints, Ints, Floats, Floats]:
    """Return one part's columns as normalised compressed rows, and each row's scaled log sum.

    `logs` has log(1 + |x|) for each of the values. Missing values are dropped. `bounds` has the part's first column,
    the first column that isn't a number, and the part's end.
    """
    first, first_hashed, end = bounds
    new_starts, new_columns, new_values = np.zeros_like(starts), np.empty_like(columns), np.empty_like(values)
    log_sums, n = np.empty(len(starts) - 1, np.float32), 0
    for row in range(len(log_sums)):
        for entry in range(at(starts[row]), at(starts[row + 1])):
            if first <= columns[entry] < end and logs[entry] > _SMALLEST_ENTRY:  # which is false for NaN
                new_columns[at(n)] = columns[entry] - first
                new_values[at(n)] = np.copysign(logs[entry], values[entry])
                n += 1
        new_starts[row + 1] = n
        split = n  # where the row's categories begin
        while split > new_starts[row] and new_columns[split - 1] + first >= first_hashed:
            split -= 1
        total = _normalize(new_values[new_starts[row] : split], outlier_ratio)
        total += _normalize(new_values[split:n], outlier_ratio)
        log_sums[row] = np.log1p(total) * _LOG_SUM_SCALE
    return new_starts, new_columns[:n], new_values[:n], log_sums


@summing_kernel
def _normalize(entries: Floats, outlier_ratio: float) -> float:
    """Scale one row's entries to unit length in place, and compress its outliers. Return their sizes' sum before."""
    total = squares = 0.0
    if len(entries) < _LEAST_ENTRIES or not _has_outliers(entries, outlier_ratio):
        for place in range(len(entries)):  # the usual case, in loops that can be vectorised
            total += np.float64(abs(entries[place]))
            squares += np.float64(entries[place]) ** 2
        scale = np.float32(1 / np.sqrt(squares))
        for place in range(len(entries)):
            entries[place] *= scale
        return total
    ordinary = _fourth_largest(entries)
    for entry in entries:
        size = np.float64(abs(entry) if abs(entry) <= outlier_ratio * ordinary else ordinary)
        total += size
        squares += size**2
    scale = np.float32(1 / np.sqrt(squares))
    for place, entry in enumerate(entries):
        if abs(entry) <= outlier_ratio * ordinary:
            entries[place] = entry * scale
        else:
            entries[place] = np.copysign(ordinary * scale + np.log1p(abs(entry)) * _OUTLIER_SCALE, entry)
    return total


@kernel
def _has_outliers(entries: Floats, outlier_ratio: float) -> bool:
    """Return whether fewer than four entries are within `outlier_ratio` of the largest."""
    bits, most, large = entries.view(np.int32), np.int32(0), 0
    for place in range(len(bits)):  # without their signs, floats are ordered as their bits are
        most = max(most, np.int32(bits[place] & _ALL_BUT_SIGN))
    least = np.float32(np.int32(most).view(np.float32) / outlier_ratio)
    for place in range(len(entries)):
        large += abs(entries[place]) >= least
    return large < 4


@kernel
def _fourth_largest(entries: Floats) -> float:
    """Return the fourth largest absolute value, which is an ordinary one even in a row with three outliers."""
    first = second = third = fourth = 0.0
    for entry in entries:
        size = np.float64(abs(entry))
        if size > fourth:
            fourth = min(size, third)
            third = max(min(size, second), third)
            second = max(min(size, first), second)
            first = max(size, first)
    return fourth
