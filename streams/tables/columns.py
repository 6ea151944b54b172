"""The kinds of column, each of which turns a chunk's texts into values."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ocgl.schema.errors import quoted
from ocgl.schema.features import LARGEST
from ocgl.streams.tables import cells
from ocgl.streams.tables.cells import MISSING, NO_VALUE, Read, attempted


class BadCell(Exception):
    def __init__(self, row: int, cause: str) -> None:
        self.row, self.cause = row, cause


@dataclass(frozen=True)
class Column:
    kind: str  # number, date, boolean or category
    read: Read = str
    style: str = ""  # for numbers the decimal mark, for dates what comes first
    missing: frozenset[str] = NO_VALUE

    def values(self, texts: Sequence[str]) -> list[Any]:
        """None or NaN where there is none."""
        missing = self.missing
        if self.kind == "category":
            return [None if text in missing else text for text in texts]
        if self.kind == "number":
            with contextlib.suppress(ValueError):
                return self._plain_numbers(texts)
        distinct = list(set(texts) - missing)
        values = dict(zip(distinct, attempted(self.read, distinct), strict=True))
        if None in values.values():
            row = next(row for row, text in enumerate(texts) if values.get(text, 0) is None)
            raise BadCell(row, f"holds {self.kind}s, but {quoted(texts[row])} can't be read as one")
        return list(map(values.get, texts))

    def _plain_numbers(self, texts: Sequence[str]) -> list[float]:
        """Most numbers have no symbols or groups, and `float` reads those ten times as fast."""
        joined = "\n".join(texts)
        if "_" in joined or (self.style == "," and "." in joined):
            raise ValueError
        if self.style == ",":
            texts = [text.replace(",", ".") for text in texts]
        try:
            numbers = list(map(float, texts))
        except ValueError:
            numbers = [np.nan if text in self.missing else float(text) for text in texts]
        if (np.abs(np.fromiter(numbers, float, len(numbers))) > LARGEST).any():
            raise ValueError
        return numbers


CATEGORY = Column("category", missing=MISSING)
CODE = Column("category", missing=MISSING - {"NA"})  # Namibia, North America
BOOLEAN = Column("boolean", cells.boolean)
NUMBERS = [Column("number", partial(cells.number, decimal=mark), mark) for mark in ".,"]
DATES = [Column("date", partial(cells.date, day_first=first == "day"), first) for first in ("day", "month")]
COMPACT_DATE = Column("date", cells.compact_date)  # only for times; as a feature, 20270104 may be a number
