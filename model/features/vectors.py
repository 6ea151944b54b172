"""Turns feature records into the numeric vectors that learners get."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import orjson
from numpy.typing import NDArray

from ocgl.model.arrays import Floats, Ints, at, kernel
from ocgl.model.features.named import named_columns
from ocgl.schema.features import Row
from ocgl.schema.layout import FeatureLayout

_ENTRY = np.dtype([("column", np.int32), ("value", np.float32)])  # of a packed row


@dataclass(frozen=True, slots=True)
class FeatureVectors:
    """A [nodes, width] matrix of features in CSR form. NaN means missing.

    Numbers are as they were sent. A text, a set of tags and a wide named vector each have unit length.
    """

    starts: Ints  # [nodes + 1]: where each node's entries begin in `columns` and `values`
    columns: Ints
    values: Floats
    width: int

    def __len__(self) -> int:
        return len(self.starts) - 1

    def dense(self, width: int | None = None) -> Floats:
        """Return the matrix as a [nodes, width] array, by default with all of its columns."""
        return _dense(self.starts, self.columns, self.values, self.width if width is None else width)

    def packed(self) -> list[bytes]:
        """Return each row's entries as bytes, which `unpacked` reads."""
        entries = np.empty(len(self.values), _ENTRY)
        entries["column"], entries["value"] = self.columns, self.values
        joined = entries.tobytes()
        return [joined[start:end] for start, end in pairwise((self.starts * _ENTRY.itemsize).tolist())]

    @classmethod
    def unpacked(cls, rows: Sequence[bytes], width: int) -> Self:
        """Return the matrix that has these `packed` rows."""
        entries = np.frombuffer(b"".join(rows), _ENTRY)
        starts = np.cumsum([0, *map(len, rows)]) // _ENTRY.itemsize
        return cls(starts, entries["column"].astype(np.int64), entries["value"].copy(), width)


def vectors(
    records: Sequence[bytes],
    layout: FeatureLayout,
    decode: Callable[[bytes], Row] = orjson.loads,
    with_terms: bool = True,
) -> FeatureVectors:
    """Return one row for each record, with the columns of a layout. `decode` reads a record of named features.

    An empty record gives a row without entries, and so does every record if the layout has no columns.
    Without `with_terms`, the columns of categories, tags and texts stay empty.
    """
    if not layout.width:
        records = [b""] * len(records)
    if layout.spelling == "named":
        return FeatureVectors(
            *named_columns([decode(r) if r else None for r in records], layout, with_terms), layout.width
        )
    sizes = np.array(list(map(len, records)), np.int64)
    starts, columns, values = _unpack(np.frombuffer(b"".join(records), "<u2"), sizes, layout.width)
    return FeatureVectors(starts, columns, values, layout.width)


@kernel
def _unpack(words: NDArray[np.uint16], sizes: Ints, width: int) -> tuple[Ints, Ints, Floats]:
    """Return joined vector records, of these `sizes` in bytes, as a CSR matrix without zeros.

    The bytes are read as 16-bit words: two for each value of a dense record, three for each entry of a sparse one.
    """
    starts = np.zeros(len(sizes) + 1, np.int64)
    columns, bits = np.empty(len(words) // 2, np.int64), np.empty(len(words) // 2, np.uint32)
    word = n = 0
    for row, size in enumerate(sizes):
        dense = size == width * 4
        for column in range(width if dense else size // 6):
            columns[at(n)] = column if dense else words[at(word)]
            word += 2 if dense else 3
            value = np.uint32(words[at(word - 2)]) | np.uint32(words[at(word - 1)]) << 16
            bits[at(n)] = value
            n += value != 0  # the next entry overwrites a zero, which avoids a branch
        starts[row + 1] = n
    return starts, columns[:n], bits[:n].view(np.float32)


@kernel
def _dense(starts: Ints, columns: Ints, values: Floats, width: int) -> Floats:
    rows = np.zeros((len(starts) - 1, width), np.float32)
    for row in range(len(rows)):
        for entry in range(starts[row], starts[row + 1]):
            if columns[entry] < width:
                rows[row, columns[entry]] = values[entry]
    return rows
