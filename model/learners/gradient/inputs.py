"""Scales raw features into a network's input, so that users can send them as they are."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from ocgl.model.arrays import Ints
from ocgl.model.features.vectors import FeatureVectors
from ocgl.model.learner import Spec
from ocgl.model.learners.gradient.sparse import CachedRows, SparseMatrix
from ocgl.model.view import GraphView
from ocgl.schema.layout import Block

# With fewer numeric columns than this, the features are taken for a table whose columns have different units, and
# each column is standardised. With more, they are taken for word counts or an embedding, and each row is normalised.
_WIDE_COLUMNS = 200
# The Euclidean length of a normalised row. It sets the size of the first layer's activations, and so how far one
# update at a given learning rate moves them.
_ROW_LENGTH = 8.0
# The length of a text, a set of tags or a wide named vector beside standardised columns: that of four of those.
_BLOCK_LENGTH = 2.0
# Adam moves every weight by about as much, so an input's effect on a step grows with the sum of its sizes and not with
# its length. A long text is shortened until that sum is this, which is that of a word or two.
_LARGEST_BLOCK_SUM = 10.0
# Standardised values are clipped at this many standard deviations, so that an outlier can't dominate an update.
_MAX_DEVIATIONS = 5.0
# A variance below this share of the column's mean square is rounding error, so the column counts as constant.
_MIN_RELATIVE_VARIANCE = 1e-13
# A layer also reads unlabelled neighbours, so this many of each labelled node's count towards the columns' statistics.
_OBSERVED_NEIGHBORS = 10
# A whole graph's rows stay sparse if less than this share of their entries is set. Denser rows multiply faster dense.
_MAX_SPARSE_DENSITY = 0.1
# The multiplier of Knuth's multiplicative hash: a prime near 2³² divided by the golden ratio.
_HASH_MULTIPLIER = 2_654_435_761


class InputScaler:
    """Turns feature vectors into the input of a gradient learner's network, or of `slda`'s.

    It works in two stages, because the feature cache may hold only what does not depend on learning:

    1. `encode` takes sign(x) · log(1 + |x|), gives wide rows one length, and folds surplus columns. This is cached.
    2. `rows` standardises the columns of narrow rows, by the statistics that `observe` has gathered so far.

    Args:
        spec: The learner's spec, which gives the features' width.
        scale: Whether to scale at all. If false, missing values become 0 and surplus columns are still folded.
        columns: The most columns of the result.
    """

    def __init__(self, spec: Spec, scale: bool, columns: int) -> None:
        self.spec, self.scale = spec, scale
        self.width = min(max(spec.width, 1), columns)
        numeric = spec.width - spec.hashed
        # How many of the first columns are standardised. The columns of hashed categories follow them, and are not.
        self.standardised_columns = numeric if scale and numeric < _WIDE_COLUMNS else 0
        # Each of those columns' count, sum and sum of squares.
        self.sums = torch.zeros(3, self.standardised_columns, dtype=torch.float64, device=spec.device)

    def encode(self, features: FeatureVectors) -> Tensor:
        """Returns the rows to cache, [nodes, width]. A missing value stays NaN if its column will be standardised."""
        return torch.from_numpy(self._encode_sparse(features).toarray())

    def observe(self, graph: GraphView, nodes: Ints) -> None:
        """Adds newly labelled nodes and a sample of their neighbours to the columns' statistics."""
        if self.standardised_columns:
            observed = np.append(nodes, graph.sampled(nodes, _OBSERVED_NEIGHBORS))
            self.observe_rows(graph.rows(observed[graph.featured(observed)]))

    def observe_rows(self, rows: Tensor) -> None:
        """Adds rows from `encode` to the columns' statistics, leaving out missing values."""
        x = rows[:, : self.standardised_columns].to(self.sums)
        self.sums += torch.stack([x.isfinite().sum(0), x.nansum(0), x.square().nansum(0)])

    def rows(self, graph: GraphView, nodes: Ints) -> Tensor | CachedRows:
        """Returns the network's input for these nodes, [nodes, width], from the feature cache."""
        if not self.standardised_columns:
            return CachedRows(graph, nodes)
        return self._standardise(graph.rows(nodes), graph.featured(nodes))

    def uncached_rows(self, features: FeatureVectors, has_features: np.ndarray) -> Tensor | SparseMatrix:
        """Returns the same input as `rows` without using the cache, for a network that trains on a whole graph."""
        mostly_zeros = len(features.values) < _MAX_SPARSE_DENSITY * len(features) * self.width
        if mostly_zeros and not self.standardised_columns:
            return SparseMatrix.of(self._encode_sparse(features))
        return self._standardise(self.encode(features).to(self.spec.device), has_features)

    def _encode_sparse(self, features: FeatureVectors) -> csr_array:
        columns, values = features.columns, features.values
        if self.scale:
            values = np.copysign(np.log1p(np.abs(values)), values)
        if np.isnan(values).any():
            values = np.where(columns < self.standardised_columns, values, np.nan_to_num(values))
        if self.scale and not self.standardised_columns:
            values = _normalised_rows(values, features.starts)
        kept_apart = 0
        if self.spec.blocks and self.standardised_columns:
            values = _scaled_blocks(values, features, self.spec.blocks)
            kept_apart = self.standardised_columns
        if features.width > self.width:
            columns, values = _folded(columns, values, kept_apart, self.width)
        return csr_array((values, columns, features.starts), (len(features), self.width))

    def _standardise(self, rows: Tensor, has_features: np.ndarray) -> Tensor:
        """Standardises the rows in place, and returns them.

        A missing value becomes 0, which is the column's mean. So does every value of a column that has not varied so
        far, and of a node without features.
        """
        mean, mean_square = self.sums[1:] / self.sums[0]
        variance = mean_square - mean**2
        factor = torch.where(variance > _MIN_RELATIVE_VARIANCE * mean_square, variance.rsqrt(), 0)
        numeric = rows[:, : self.standardised_columns]
        numeric.sub_(mean.float()).mul_(factor.float())
        numeric.nan_to_num_().clamp_(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)
        return rows.mul_(torch.from_numpy(has_features[:, None]).to(rows))


def _normalised_rows(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Returns the values of sparse rows, with each row scaled to the length `_ROW_LENGTH` unless it is all zeros."""
    squares = np.append(values * values, np.float32(0))  # `reduceat` needs an entry for empty rows at the end
    lengths = np.sqrt(np.maximum(np.add.reduceat(squares, starts[:-1]), 1e-30))
    return values * np.repeat(_ROW_LENGTH / lengths, np.diff(starts))


def _scaled_blocks(values: np.ndarray, features: FeatureVectors, blocks: Sequence[Block]) -> np.ndarray:
    """Returns the features' `values`, with each block scaled from unit length to its size in a network's input."""
    # The blocks are counted from 1, and 0 stands for the columns before the first.
    block_of = np.searchsorted([block.start for block in blocks], features.columns, "right")
    groups = np.arange(len(features)).repeat(np.diff(features.starts)) * (len(blocks) + 1) + block_of
    sums = np.bincount(groups, np.abs(values))[groups]
    factors = _LARGEST_BLOCK_SUM / np.maximum(sums, _LARGEST_BLOCK_SUM / _BLOCK_LENGTH)
    return np.where(block_of > 0, values * factors, values).astype(np.float32)


def _folded(columns: np.ndarray, values: np.ndarray, first: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Applies the hashing trick: each column from `width` on is added to one from `first` on, with a hashed sign."""
    hashes = columns * _HASH_MULTIPLIER
    signs = (1 - (hashes >> 30 & 2)).astype(np.float32)  # from bit 31
    surplus = columns >= width
    targets = first + (hashes >> 8) % (width - first)
    return np.where(surplus, targets, columns), np.where(surplus, values * signs, values)
