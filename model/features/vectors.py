"""Feature records as the vectors that learners get."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import orjson
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from ocgl.model.arrays import Floats, Ints, at, kernel
from ocgl.schema.layout import FeatureLayout


@dataclass(frozen=True, slots=True)
class FeatureVectors:
    """Compressed rows, unscaled. NaN is a missing value."""

    starts: Ints  # [rows + 1]
    columns: Ints
    values: Floats
    width: int

    def __len__(self) -> int:
        return len(self.starts) - 1

    def dense(self) -> Floats:
        return _dense(self.starts, self.columns, self.values, self.width)


def vectors(records: Sequence[bytes], layout: FeatureLayout) -> FeatureVectors:
    """An empty record gives a row without entries, as does any record for a model without features."""
    if not layout.width:
        records = [b""] * len(records)
    if layout.spelling == "named":
        return FeatureVectors(*_named(records, layout), layout.width)
    sizes = np.array(list(map(len, records)), np.int64)
    starts, columns, values = _unpack(np.frombuffer(b"".join(records), "<u2"), sizes, layout.width)
    return FeatureVectors(starts, columns, values, layout.width)


def _named(records: Sequence[bytes], layout: FeatureLayout) -> tuple[Ints, Ints, Floats]:
    """Numbers in their own columns, NaN where absent; then a 1 in a hashed column for each category."""
    own, hashed, numeric = layout.columns, layout.hashed, layout.width - layout.hashed
    every = list(range(numeric))
    starts, columns, values = [0], [], []
    for record in records:
        if record:
            numbers, categories = [np.nan] * numeric, set()
            for name, value in orjson.loads(record).items():
                if type(value) is not str:
                    if name in own:
                        numbers[own[name]] = value
                elif hashed:
                    categories.add(numeric + xxh3_64_intdigest(f"{name}\0{value}".encode()) % hashed)
            columns += every + sorted(categories)
            values += numbers + [1.0] * len(categories)
        starts.append(len(columns))
    return np.array(starts), np.array(columns, np.int64), np.array(values, np.float32)


@kernel
def _unpack(words: NDArray[np.uint16], sizes: Ints, width: int) -> tuple[Ints, Ints, Floats]:
    starts = np.zeros(len(sizes) + 1, np.int64)
    columns, bits = np.empty(len(words) // 2, np.int64), np.empty(len(words) // 2, np.uint32)
    word = n = 0
    for row, size in enumerate(sizes):
        dense = size == width * 4
        for column in range(width if dense else size // 6):
            columns[at(n)] = column if dense else words[at(word)]
            word += 2 if dense else 3
            bits[at(n)] = value = np.uint32(words[at(word - 2)]) | np.uint32(words[at(word - 1)]) << 16
            n += value != 0
        starts[row + 1] = n
    return starts, columns[:n], bits[:n].view(np.float32)


@kernel
def _dense(starts: Ints, columns: Ints, values: Floats, width: int) -> Floats:
    rows = np.zeros((len(starts) - 1, width), np.float32)
    for row in range(len(rows)):
        for entry in range(starts[row], starts[row + 1]):
            rows[row, columns[entry]] = values[entry]
    return rows
