"""Turns feature records into the numeric vectors that learners get."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import orjson
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from ocgl.model.arrays import Floats, Ints, at, kernel
from ocgl.schema.features import Row
from ocgl.schema.layout import FeatureLayout


@dataclass(frozen=True, slots=True)
class FeatureVectors:
    """A [nodes, width] matrix of features in CSR form. The values are not scaled, and NaN means missing."""

    starts: Ints  # [nodes + 1]: where each node's entries begin in `columns` and `values`
    columns: Ints
    values: Floats
    width: int

    def __len__(self) -> int:
        return len(self.starts) - 1

    def dense(self) -> Floats:
        """Return the matrix as a [nodes, width] array."""
        return _dense(self.starts, self.columns, self.values, self.width)


def vectors(
    records: Sequence[bytes], layout: FeatureLayout, decode: Callable[[bytes], Row] = orjson.loads
) -> FeatureVectors:
    """Return one row for each record, with the columns of a layout. `decode` reads a record of named features.

    An empty record gives a row without entries, and so does every record if the layout has no columns.
    """
    if not layout.width:
        records = [b""] * len(records)
    if layout.spelling == "named":
        return FeatureVectors(*_named(records, layout, decode), layout.width)
    sizes = np.array(list(map(len, records)), np.int64)
    starts, columns, values = _unpack(np.frombuffer(b"".join(records), "<u2"), sizes, layout.width)
    return FeatureVectors(starts, columns, values, layout.width)


def _named(
    records: Sequence[bytes], layout: FeatureLayout, decode: Callable[[bytes], Row]
) -> tuple[Ints, Ints, Floats]:
    """Return named features as the starts, columns and values of a CSR matrix.

    Each number has a column of its own, which is NaN where a node lacks it. Those are followed by the hashed
    columns, where each of a node's categories sets one to 1.
    """
    column_of, hashed, numeric = layout.columns, layout.hashed, layout.width - layout.hashed
    numeric_columns = list(range(numeric))
    starts, columns, values = [0], [], []
    for record in records:
        if record:
            numbers, categories = [np.nan] * numeric, set()
            for name, value in decode(record).items():
                if type(value) is not str:
                    if name in column_of:
                        numbers[column_of[name]] = value
                elif hashed:
                    categories.add(numeric + xxh3_64_intdigest(f"{name}\0{value}".encode()) % hashed)
            columns += numeric_columns + sorted(categories)
            values += numbers + [1.0] * len(categories)
        starts.append(len(columns))
    return np.array(starts), np.array(columns, np.int64), np.array(values, np.float32)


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
            rows[row, columns[entry]] = values[entry]
    return rows
