"""A sparse matrix in compressed rows (CSR) on any device, and its product with a dense one."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

_SUM_MODE = 0  # of `torch.embedding_bag`


class SparseRows(NamedTuple):
    """A sparse matrix whose row i has the `columns` and `values` from `starts[i]` up to `starts[i + 1]`."""

    starts: Tensor  # [rows + 1]
    columns: Tensor  # [entries]
    values: Tensor  # [entries]

    @classmethod
    def each_of(cls, tensors: Sequence[Tensor]) -> list["SparseRows"]:
        """Return the matrices whose tensors were put into one list, as for a transfer to a device."""
        return [cls(*tensors[first : first + 3]) for first in range(0, len(tensors), 3)]

    def times(self, table: Tensor) -> Tensor:
        """Multiply by a dense [columns, width] matrix, and return [rows, width] in that matrix's type."""
        values = self.values if self.values.dtype == table.dtype else self.values.to(table.dtype)
        # This is the operator behind `functional.embedding_bag`, whose checks take longer than one row's product.
        return torch.embedding_bag(table, self.columns, self.starts, False, _SUM_MODE, False, values, True)[0]
