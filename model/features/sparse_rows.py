"""Compressed rows on a device, and their product with a table."""

from typing import NamedTuple

import torch
from torch import Tensor

_SUM = 0


class SparseRows(NamedTuple):
    starts: Tensor  # [rows + 1]
    columns: Tensor
    values: Tensor

    def times(self, table: Tensor) -> Tensor:
        values = self.values if self.values.dtype == table.dtype else self.values.to(table.dtype)
        # The operator itself: checking its arguments would take longer than one row's product.
        return torch.embedding_bag(table, self.columns, self.starts, False, _SUM, False, values, True)[0]
