"""The types that a column of features or times can have. Each converts a chunk's cells into values."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from ocgl.schema.errors import quoted
from ocgl.schema.features import LARGEST
from ocgl.streams.tables import cells
from ocgl.streams.tables.cells import MISSING, MISSING_NUMBER, Parse, parse_each


class BadCell(Exception):
    """A cell doesn't fit its column's type. `row` is its index in the chunk."""

    def __init__(self, row: int, cause: str) -> None:
        self.row, self.cause = row, cause


@dataclass(frozen=True)
class ColumnType:
    """One way to read a column, such as "numbers with a decimal comma".

    Attributes:
        name: The type of the values.
        parse: Converts the text of one cell.
        notation: For numbers, the decimal mark. For dates, `day` or `month`, whichever comes first, or
            `milliseconds`.
        missing: The texts that mean "no value".
    """

    name: Literal["number", "date", "boolean", "category", "text", "tags"]
    parse: Parse = str
    notation: str = ""
    missing: frozenset[str] = MISSING_NUMBER

    def values(self, texts: Sequence[str]) -> list[Any]:
        """Returns each cell's value, with None or NaN for a missing one. Raises `BadCell` at the first misfit."""
        missing = self.missing
        if self.name == "tags":
            return [None if text in missing else self.parse(text) for text in texts]
        if self.name in ("category", "text"):
            return [None if text in missing else text for text in texts]
        if self.name == "number":
            with contextlib.suppress(ValueError):
                return self._plain_numbers(texts)
        distinct = list(set(texts) - missing)
        values = dict(zip(distinct, parse_each(self.parse, distinct), strict=True))
        if None in values.values():
            row = next(row for row, text in enumerate(texts) if text in values and values[text] is None)
            raise BadCell(row, f"holds {self.name}s, but {quoted(texts[row])} can't be read as one")
        return list(map(values.get, texts))

    def _plain_numbers(self, texts: Sequence[str]) -> list[float]:
        """Converts numbers that have no symbols or grouped digits, and raises ValueError for any others.

        Most columns are like that, and `float` reads them ten times as fast as `parse` does.
        """
        joined = "\n".join(texts)
        if "_" in joined or (self.notation == "," and "." in joined):  # `float` would accept or misread these
            raise ValueError
        if self.notation == ",":
            texts = [text.replace(",", ".") for text in texts]
        try:
            numbers = list(map(float, texts))
        except ValueError:
            numbers = [np.nan if text in self.missing else float(text) for text in texts]
        if (np.abs(np.fromiter(numbers, float, len(numbers))) > LARGEST).any():
            raise ValueError
        return numbers


CATEGORY = ColumnType("category", missing=MISSING)
# In a column that the user named with --category, `NA` is a value, such as Namibia or North America.
DECLARED_CATEGORY = ColumnType("category", missing=MISSING - {"NA"})
TEXT = ColumnType("text", missing=MISSING)
TAGS = ColumnType("tags", cells.split_tags, missing=MISSING)
BOOLEAN = ColumnType("boolean", cells.parse_boolean)
NUMBERS = [ColumnType("number", partial(cells.parse_number, decimal=mark), mark) for mark in ".,"]
DATES = [
    ColumnType("date", partial(cells.parse_date, day_first=True), "day"),
    ColumnType("date", partial(cells.parse_date, day_first=False), "month"),
]
MILLISECONDS = ColumnType("date", cells.parse_milliseconds, "milliseconds")
# Only a column of times can have this type. As a feature, 20270104 may well be a number.
COMPACT_DATE = ColumnType("date", cells.parse_compact_date)
