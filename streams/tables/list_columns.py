"""Decides whether a column of lists holds tags or vectors, and converts its cells."""

from collections.abc import Sequence
from decimal import Decimal
from itertools import chain
from math import isfinite
from typing import Any, Literal

import orjson

from ocgl.schema import limits
from ocgl.schema.errors import quoted
from ocgl.schema.features import LARGEST
from ocgl.schema.values import without_zero_fraction
from ocgl.streams.tables.cells import MISSING, split_tags
from ocgl.streams.tables.column_types import BadCell

_NUMBERS = {int, float, Decimal}


def holds_plain_lists(cells: Sequence[Any]) -> bool:
    """Whether the cells are lists of only strings or only numbers. Others, such as lists of objects, are flattened."""
    if not {list, tuple, str, type(None)}.issuperset(map(type, cells)):
        return False
    types = _item_types(cells)
    return types == {str} or (bool(types) and types <= _NUMBERS)


def written_vectors(texts: Sequence[str]) -> list[Any] | None:
    """Returns the lists in a column of cells such as `[0.1, -0.4]`, or None if it has any other value or none."""
    given = (text for text in texts if text not in MISSING)
    if not next(given, "").startswith("["):
        return None
    try:
        cells = [None if text in MISSING else orjson.loads(text) for text in texts]
    except orjson.JSONDecodeError:
        return None
    are_lists = {list, type(None)}.issuperset(map(type, cells))
    return cells if are_lists and _item_types(cells) <= _NUMBERS else None


def as_strings(cell: Any) -> list[str]:
    """Returns the items of a list of ids or tags as text. A cell that is no list is one item."""
    items = cell if isinstance(cell, list | tuple) else [cell]
    given = (item for item in items if item is not None and item == item)
    return [item.strip() if type(item) is str else without_zero_fraction(str(item)) for item in given]


def _item_types(cells: Sequence[Any]) -> set[type]:
    lists = (cell for cell in cells if isinstance(cell, list | tuple))
    return set(map(type, chain.from_iterable(lists))) - {type(None)}


class ListColumn:
    """Narrows down the type of a column of lists, a chunk at a time.

    Lists of numbers are vectors if all have one length. Whole numbers in lists of different lengths, such as the ids
    of a basket's products, are tags, like strings.

    Attributes:
        name: The type of the values, as the rows so far show it.
        width: The length of the first list of numbers.
    """

    def __init__(self, are_tags: bool, stored_type: str | None) -> None:
        self.name: Literal["tags", "vector"] = "tags" if are_tags or stored_type == "tags" else "vector"
        self.width = 0
        self.has_values = False
        self._may_be_tags = stored_type != "vector"

    def observe(self, cells: Sequence[Any]) -> None:
        """Takes in a chunk's cells, and raises `BadCell` at the first that doesn't fit the earlier ones."""
        for row, cell in enumerate(cells):
            if not cell and not isinstance(cell, int | float):
                continue
            self.has_values = True
            types = _item_types([cell]) if isinstance(cell, list | tuple) else {type(cell)}
            if not types <= _NUMBERS | {str}:
                raise BadCell(row, f"holds lists of strings or numbers, but this row has {quoted(str(cell))}")
            if self.name == "vector":
                self._observe_vector(row, cell, types)

    def _observe_vector(self, row: int, cell: Any, types: set[type]) -> None:
        self._may_be_tags = self._may_be_tags and types <= {int, str}
        if types <= _NUMBERS and isinstance(cell, list | tuple) and self.width in (0, len(cell)):
            self.width = len(cell)
            if (
                self.width > limits.VECTOR_WIDTH
                or max(map(abs, filter(None, _vector(cell))), default=0) > LARGEST
            ):
                raise BadCell(row, f"takes at most {limits.VECTOR_WIDTH:,} numbers, each below 3.4e38")
        elif self._may_be_tags:
            self.name = "tags"
        else:
            width = f"{self.width:,} " if self.width else ""
            raise BadCell(row, f"holds vectors of {width}numbers, but this row has {quoted(str(cell))}")

    def values(self, cells: Sequence[Any]) -> list[Any]:
        """Returns each cell's tags or vector, or None where it has none."""
        if self.name == "vector":
            return [_vector(cell) if cell else None for cell in cells]
        return [split_tags(cell) if type(cell) is str else as_strings(cell) for cell in cells]


def _vector(cell: Sequence[Any]) -> list[float | None]:
    return [float(item) if item is not None and isfinite(item) else None for item in cell]
