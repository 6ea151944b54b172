"""Products of a constant sparse matrix and a tensor, from which all message passing here is built.

torch's scattering sums add in no fixed order on a GPU, and training magnifies the rounding differences until two runs
disagree. These products always add in the same order, so a restart or a replica reaches the same weights.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import embedding_bag

from ocgl.model.arrays import Ints
from ocgl.model.view import GraphView


@dataclass(frozen=True)
class SparseMatrix:
    """A constant matrix in compressed sparse row (CSR) form.

    `matrix @ tensor` is repeatable on a GPU. It can be differentiated to any order with respect to the tensor, which
    TWP needs because its loss contains a gradient.
    """

    starts: np.ndarray  # [rows + 1]: where each row starts in `columns` and `values`
    columns: np.ndarray
    values: np.ndarray
    width: int
    tensors: dict = field(default_factory=dict, init=False)  # copies of the arrays, by device and dtype

    @staticmethod
    def of(matrix: csr_array) -> "SparseMatrix":
        """Wraps a SciPy matrix without copying it."""
        return SparseMatrix(matrix.indptr, matrix.indices, matrix.data, matrix.shape[1])

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, first: slice) -> "SparseMatrix":
        """Returns the first rows. Only slices of the form `matrix[:count]` are supported."""
        if first.stop == len(self):
            return self
        end = self.starts[first.stop]
        return SparseMatrix(self.starts[: first.stop + 1], self.columns[:end], self.values[:end], self.width)

    def __matmul__(self, dense: Tensor) -> Tensor:
        return _SparseProduct.apply(self, dense)

    @cached_property
    def transposed(self) -> "SparseMatrix":
        return SparseMatrix.of(self._as_scipy().T.tocsr())

    def dense(self) -> Tensor:
        """Returns the matrix as a tensor on the CPU."""
        return torch.from_numpy(self._as_scipy().toarray())

    def _as_scipy(self) -> csr_array:
        return csr_array((self.values, self.columns, self.starts), (len(self), self.width))


class _SparseProduct(torch.autograd.Function):
    """Computes `matrix @ dense`. Its gradient is a product of the same kind, with the transposed matrix."""

    @staticmethod
    def forward(context: Any, matrix: SparseMatrix, dense: Tensor) -> Tensor:
        context.matrix = matrix
        key = dense.device, dense.dtype
        if key not in matrix.tensors:
            matrix.tensors[key] = (
                torch.as_tensor(matrix.columns, dtype=torch.int64, device=dense.device),
                torch.as_tensor(matrix.starts, dtype=torch.int64, device=dense.device),
                torch.as_tensor(matrix.values, dtype=dense.dtype, device=dense.device),
            )
        columns, starts, values = matrix.tensors[key]
        table = dense.detach().contiguous()
        return embedding_bag(
            columns, table, starts, mode="sum", per_sample_weights=values, include_last_offset=True
        )

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        return None, context.matrix.transposed @ gradients[0]


@dataclass(frozen=True)
class CachedRows:
    """Stands for some nodes' feature rows while they are still in the feature cache.

    A layer that aggregates first can sum the rows where they lie, which saves a copy of the whole neighbourhood.
    """

    graph: GraphView
    nodes: Ints

    def __getitem__(self, first: slice) -> "CachedRows":
        return CachedRows(self.graph, self.nodes[first])

    def gathered(self) -> Tensor:
        """Copies the rows out of the cache, [nodes, width]."""
        return self.graph.rows(self.nodes)

    def aggregated(self, edges: SparseMatrix) -> Tensor:
        """Returns `edges @ self.gathered()` without making that copy."""
        table, slots = self.graph.table(self.nodes)
        return replace(edges, columns=slots[edges.columns], width=len(table)) @ table
