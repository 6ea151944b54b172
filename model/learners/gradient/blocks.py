"""The edges that one layer reads, as sparse matrices that multiply tensors."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import embedding_bag

from ocgl.model.arrays import Ints
from ocgl.model.graph.sampling import Subgraph
from ocgl.model.view import GraphView


@dataclass(frozen=True)
class Matrix:
    """Constant compressed rows. `matrix @ tensor` is repeatable on a GPU and differentiable to any order."""

    starts: np.ndarray  # [rows + 1]
    columns: np.ndarray
    values: np.ndarray
    width: int
    copies: dict = field(default_factory=dict, init=False)  # the arrays as tensors, for each device

    @staticmethod
    def of(matrix: csr_array) -> "Matrix":
        return Matrix(matrix.indptr, matrix.indices, matrix.data, matrix.shape[1])

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, first: slice) -> "Matrix":
        """The first rows, `matrix[:count]`."""
        if first.stop == len(self):
            return self
        end = self.starts[first.stop]
        return Matrix(self.starts[: first.stop + 1], self.columns[:end], self.values[:end], self.width)

    def __matmul__(self, dense: Tensor) -> Tensor:
        return _Product.apply(self, dense)

    @cached_property
    def transposed(self) -> "Matrix":
        rows = csr_array((self.values, self.columns, self.starts), (len(self), self.width))
        return Matrix.of(rows.T.tocsr())


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, matrix: Matrix, dense: Tensor) -> Tensor:
        context.matrix = matrix
        if (key := (dense.device, dense.dtype)) not in matrix.copies:
            matrix.copies[key] = (
                torch.as_tensor(matrix.columns, dtype=torch.int64, device=dense.device),
                torch.as_tensor(matrix.starts, dtype=torch.int64, device=dense.device),
                torch.as_tensor(matrix.values, dtype=dense.dtype, device=dense.device),
            )
        columns, starts, values = matrix.copies[key]
        table = dense.detach().contiguous()
        return embedding_bag(
            columns, table, starts, mode="sum", per_sample_weights=values, include_last_offset=True
        )

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        return None, context.matrix.transposed @ gradients[0]


@dataclass(frozen=True)
class Cached:
    """Nodes' rows, left in the cache: summing them there saves a copy of the whole neighbourhood."""

    graph: GraphView
    nodes: Ints

    def __getitem__(self, first: slice) -> "Cached":
        return Cached(self.graph, self.nodes[first])

    def gathered(self) -> Tensor:
        return self.graph.rows(self.nodes)

    def summed(self, edges: Matrix) -> Tensor:
        table, slots = self.graph.table(self.nodes)
        return replace(edges, columns=slots[edges.columns], width=len(table)) @ table


@dataclass(frozen=True)
class Block:
    """Each target's (sampled) neighbours among the sources. The targets are the first sources."""

    starts: np.ndarray  # [targets + 1]
    neighbours: np.ndarray
    degree: np.ndarray  # [sources], in the whole graph

    @staticmethod
    def whole(adjacency: csr_array) -> "Block":
        """All of a symmetric adjacency without self-loops."""
        return Block(adjacency.indptr, adjacency.indices, np.diff(adjacency.indptr))

    @staticmethod
    def of(subgraph: Subgraph, layers: int) -> list["Block"]:
        """One for each layer, the widest first. A layer past the subgraph's hops sees no edges."""
        (neighbours, owners), ends = subgraph.edges, subgraph.node_ends
        starts = np.searchsorted(owners, np.arange(ends[max(len(ends) - 2, 0)] + 1))
        blocks = []
        for hop in reversed(range(layers)):
            targets, sources = ends.take([hop, hop + 1], mode="clip")
            edges = starts[targets]
            blocks.append(Block(starts[: targets + 1], neighbours[:edges], subgraph.degrees[:sources]))
        return blocks

    @property
    def targets(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def mean(self) -> Matrix:
        """1 / |S(v)| for each u in S(v), the sample of v's neighbours."""
        counts = np.diff(self.starts)
        weights = np.repeat(1 / np.maximum(counts, 1, dtype=np.float32), counts)
        return Matrix(self.starts, self.neighbours, weights, len(self.degree))

    @cached_property
    def symmetric(self) -> Matrix:
        """1 / √((d_u + 1)(d_v + 1)) for u = v, and d_v / |S(v)| times that for u in S(v): unbiased."""
        counts, own = np.diff(self.starts), np.arange(self.targets)
        starts = self.starts + np.arange(self.targets + 1)
        columns = np.insert(self.neighbours, self.starts[:-1], own)
        root = (self.degree + 1).astype(np.float32) ** -0.5
        stands_for = (self.degree[own] / np.maximum(counts, 1)).astype(np.float32)
        weights = np.repeat(root[own] * stands_for, counts + 1)
        weights[starts[:-1]] = root[own]
        return Matrix(starts, columns, weights * root[columns], len(self.degree))

    @cached_property
    def edges(self) -> "BlockEdges":
        """The block's edges, with a self-loop on each target."""
        looped = self.symmetric
        count = len(looped.columns)
        places, ones = np.arange(count + 1), np.ones(count, np.float32)
        return BlockEdges(
            of_source=Matrix(places, looped.columns, ones, looped.width),
            to_target=Matrix(looped.starts, places[:-1], ones, count),
        )


@dataclass(frozen=True)
class BlockEdges:
    """Moves rows between nodes and edges, for layers that compute a value on each edge.

    Indexing and scattering would do the same, but on a GPU they add in no fixed order, either
    forwards or in their gradients. Training magnifies those rounding differences until two runs
    disagree, so each move here is a product with a `Matrix`.
    """

    of_source: Matrix  # [edges, sources]; gives each edge its source's row
    to_target: Matrix  # [targets, edges]; sums the rows of each target's edges

    @property
    def of_target(self) -> Matrix:
        """[edges, targets]. It gives each edge its target's row."""
        return self.to_target.transposed

    def softmax(self, scores: Tensor) -> Tensor:
        """Normalises scores of [edges, heads] over the edges of each target."""
        starts = torch.as_tensor(self.to_target.starts, dtype=torch.int64, device=scores.device)
        highest = torch.segment_reduce(scores.detach(), "max", offsets=starts)  # keeps `exp` finite
        shares = (scores - self.of_target @ highest).exp()
        return shares / (self.of_target @ (self.to_target @ shares))
