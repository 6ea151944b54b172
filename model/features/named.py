"""Puts named features into the columns that a `FeatureLayout` gives them.

A model that is about to be replaced reads new records with its old layout, in which a name may have had another type.
So a value that doesn't fit the layout counts as missing.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from ocgl.model.arrays import Floats, Ints, kernel
from ocgl.model.features.text import hashed_texts
from ocgl.schema.features import Row
from ocgl.schema.layout import Block, FeatureLayout
from ocgl.schema.values import is_text_key

Matrix = tuple[Ints, Ints, Floats]  # the starts, columns and values of a CSR matrix
_VALUES_PER_STEP = 2**16  # which NumPy converts from a list in about 2 ms


def named_columns(rows: Sequence[Row | None], layout: FeatureLayout, with_terms: bool = True) -> Matrix:
    """Return a matrix with one row for each node's named features. None gives a row without entries."""
    matrix = _numbers_and_categories(rows, layout, layout.categorical * with_terms)
    for block in layout.blocks:
        if with_terms or block.type == "vector":
            matrix = _beside(
                matrix, _BLOCK_READERS[block.type]([row or {} for row in rows], block), block.start
            )
    return matrix


def _numbers_and_categories(rows: Sequence[Row | None], layout: FeatureLayout, hashed: int) -> Matrix:
    """Return the numeric columns, which are NaN where a node lacks a value, and a 1 for each of its categories."""
    column_of, numeric = layout.columns, layout.numeric
    if len(rows) > 1 and len(rows) * numeric > _VALUES_PER_STEP:  # other threads get turns between the halves
        middle = len(rows) // 2
        return _below(
            *(_numbers_and_categories(half, layout, hashed) for half in (rows[:middle], rows[middle:]))
        )
    numeric_columns = list(range(numeric))
    starts, columns, values = [0], [], []
    for row in rows:
        if row is not None:
            numbers, categories = [np.nan] * numeric, set()
            for name, value in row.items():
                if type(value) is str:
                    if hashed and not is_text_key(name):
                        categories.add(numeric + value_hash(name, value) % hashed)
                elif type(value) is not list:
                    if name in column_of:
                        numbers[column_of[name]] = value
                elif name in layout.numeric_columns and _is_vector(value, layout.vector_widths.get(name, 0)):
                    for column, number in zip(layout.numeric_columns[name], value, strict=True):
                        numbers[column] = number
            columns += numeric_columns + sorted(categories)
            values += numbers + [1.0] * len(categories)
        starts.append(len(columns))
    return np.array(starts), np.array(columns, np.int64), np.array(values, np.float32)


def _below(top: Matrix, bottom: Matrix) -> Matrix:
    """Return the matrix that has the rows of one, and then those of the other."""
    starts = np.append(top[0], top[0][-1] + bottom[0][1:])
    return starts, np.append(top[1], bottom[1]), np.append(top[2], bottom[2])


def _texts(rows: Sequence[Row], block: Block) -> Matrix:
    by_name = ([row.get(name) or "" for row in rows] for name in block.names)
    return hashed_texts(list(map(" ".join, zip(*by_name, strict=True))), block.width)


def _tags(rows: Sequence[Row], block: Block) -> Matrix:
    starts, columns = [0], []
    for row in rows:
        sets = [(name, row[name]) for name in block.names if type(row.get(name)) is list]
        columns += sorted({value_hash(name, tag) % block.width for name, tags in sets for tag in tags})
        starts.append(len(columns))
    counts = np.diff(starts)
    return np.array(starts), np.array(columns, np.int64), (counts.repeat(counts) ** -0.5).astype(np.float32)


def _vectors(rows: Sequence[Row], block: Block) -> Matrix:
    matrix = np.zeros((len(rows), block.width))
    for place, row in enumerate(rows):
        if _is_vector(vector := row.get(block.names[0]), block.width):
            matrix[place] = vector
    places, columns = np.nan_to_num(matrix, copy=False).nonzero()
    values = matrix[places, columns] / np.linalg.norm(matrix, axis=1).clip(np.finfo(float).tiny)[places]
    starts = np.searchsorted(places, np.arange(len(rows) + 1))
    return starts, np.ascontiguousarray(columns), values.astype(np.float32)


_BLOCK_READERS = {"text": _texts, "tags": _tags, "vector": _vectors}


def value_hash(name: str, value: str) -> int:
    """Return the hash that picks the column of a category or a tag."""
    return xxh3_64_intdigest(f"{name}\0{value}".encode())


def _is_vector(value: Any, width: int) -> bool:
    return type(value) is list and len(value) == width > 0 and type(value[0]) is not str


@kernel
def _beside(left: Matrix, right: Matrix, shift: int) -> Matrix:
    """Join two matrices with the same rows, with the columns of the right one moved up by `shift`."""
    starts = left[0] + right[0]
    columns, values = np.empty(starts[-1], np.int64), np.empty(starts[-1], np.float32)
    n = 0
    for row in range(len(starts) - 1):
        for entry in range(left[0][row], left[0][row + 1]):
            columns[n], values[n] = left[1][entry], left[2][entry]
            n += 1
        for entry in range(right[0][row], right[0][row + 1]):
            columns[n], values[n] = right[1][entry] + shift, right[2][entry]
            n += 1
    return starts, columns, values
