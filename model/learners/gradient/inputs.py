"""Features as a network's input. Users scale nothing, so this does."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from ocgl.model.arrays import Ints
from ocgl.model.features.vectors import FeatureVectors
from ocgl.model.learner import Spec
from ocgl.model.learners.gradient.blocks import Cached, Matrix
from ocgl.model.view import GraphView

WIDE = 200  # numeric columns from which rows are scaled, not columns
LENGTH = 8.0  # of a scaled row
CLIP = 5.0  # standard deviations
OBSERVED = 10  # neighbours of a labelled node that count towards the columns' statistics
SPARSE = 0.1  # the share of entries below which a whole graph's rows stay compressed


class InputScaler:
    """With `scale`: sign(x) · log(1 + |x|), then standard columns if few, else rows of one length."""

    def __init__(self, spec: Spec, scale: bool, columns: int) -> None:
        self.spec, self.scale = spec, scale
        self.width = min(max(spec.width, 1), columns)
        numeric = spec.width - spec.hashed
        self.standard = numeric if scale and numeric < WIDE else 0  # the first columns
        self.sums = torch.zeros(3, self.standard, dtype=torch.float64, device=spec.device)  # of 1, x and x²

    def squashed(self, features: FeatureVectors) -> csr_array:
        """Stateless. Only a column that is still to be standardised keeps its NaNs."""
        columns, values = features.columns, features.values
        if self.scale:
            values = np.copysign(np.log1p(np.abs(values)), values)
        if np.isnan(values).any():
            values = np.where(columns < self.standard, values, np.nan_to_num(values))
        if self.scale and not self.standard:
            counts = np.diff(features.starts)
            squares = np.add.reduceat(np.append(values * values, np.float32(0)), features.starts[:-1])
            values = values * np.repeat(LENGTH / np.sqrt(np.maximum(squares, 1e-30)), counts)
        if features.width > self.width:  # the hashing trick: columns share a place, with random signs
            mixed = columns * 2_654_435_761
            folded, signs = columns >= self.width, (1 - (mixed >> 30 & 2)).astype(np.float32)
            values = np.where(folded, values * signs, values)
            columns = np.where(folded, (mixed >> 8) % self.width, columns)
        return csr_array((values, columns, features.starts), (len(features), self.width))

    def encode(self, features: FeatureVectors) -> Tensor:
        return torch.from_numpy(self.squashed(features).toarray())

    def observe(self, graph: GraphView, nodes: Ints) -> None:
        if self.standard:
            near = np.append(nodes, graph.sampled(nodes, OBSERVED))
            self.add(graph.rows(near[graph.featured(near)]))

    def add(self, rows: Tensor) -> None:
        x = rows[:, : self.standard].to(self.sums)
        self.sums += torch.stack([x.isfinite().sum(0), x.nansum(0), x.square().nansum(0)])

    def standardised(self, rows: Tensor, featured: np.ndarray) -> Tensor:
        """In place. A missing value becomes the mean, as does all of a column that hasn't varied."""
        mean, square = self.sums[1:] / self.sums[0]
        variance = square - mean**2
        factor = torch.where(variance > 1e-13 * square, variance.rsqrt(), 0)
        rows[:, : self.standard].sub_(mean.float()).mul_(factor.float()).nan_to_num_().clamp_(-CLIP, CLIP)
        return rows.mul_(torch.from_numpy(featured[:, None]).to(rows))

    def rows(self, graph: GraphView, nodes: Ints) -> Tensor | Cached:
        if not self.standard:
            return Cached(graph, nodes)
        return self.standardised(graph.rows(nodes), graph.featured(nodes))

    def uncached(self, features: FeatureVectors, featured: np.ndarray) -> Tensor | Matrix:
        """Like `rows`, for a network that trains on whole graphs."""
        if not self.standard and len(features.values) < SPARSE * len(features) * self.width:
            return Matrix.of(self.squashed(features))
        return self.standardised(self.encode(features).to(self.spec.device), featured)
