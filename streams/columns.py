"""Finds the kind of a column from its first values, and then holds every row to it."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ocgl.schema.errors import quoted
from ocgl.schema.features import LARGEST
from ocgl.streams import cells
from ocgl.streams.cells import MISSING, NO_VALUE, Read, attempted

_SAMPLE = 200  # distinct values
_PADDED = re.compile(r"\n0[0-9]+\n")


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


class Guess:
    """The readings that fit a column so far. `1,234` and `01/02/2024` each have two."""

    def __init__(
        self, readings: Sequence[Column] = (), styles: Sequence[str | None] = (), may_be_codes: bool = False
    ) -> None:
        self.readings, self._styles, self._may_be_codes = list(readings), styles, may_be_codes
        self.dispute: tuple[int, str] | None = None  # the line and text of a cell on which they disagree
        self.example = ""

    def see(self, texts: Sequence[str], lines: Sequence[int], declared_text: bool) -> list[Any]:
        """Returns the numbers, dates or booleans by a reading that fits."""
        self.example = self.example or next((text for text in texts if text not in NO_VALUE), "")
        if not self.example:
            return []
        if not self.readings:
            readings = _likely(texts, declared_text)
            self.readings = [each for each in readings if each.style in self._styles] or readings
        if self.readings[0].kind == "number" and self._padded(texts):
            self.readings = [CATEGORY]
        if self.readings[0].kind == "category":
            return []
        if len(self.readings) == 1 or not self._may_differ(texts):
            return self.readings[0].values(texts)
        fitting, faults = {}, []
        for reading in self.readings:
            try:
                fitting[reading] = np.array(reading.values(texts), float)
            except BadCell as fault:
                faults.append(fault)
        if not fitting:
            raise max(faults, key=lambda fault: fault.row)
        self.readings = list(fitting)
        if faults:
            self.dispute = None
        elif not self.dispute and len(rows := np.flatnonzero(np.abs(np.subtract(*fitting.values())) > 0)):
            self.dispute = lines[rows[0]], texts[rows[0]]
        return fitting[self.readings[0]].tolist()

    def _padded(self, texts: Sequence[str]) -> bool:
        """One `01007` shows a column of whole numbers to be codes, however late it comes."""
        if not self._may_be_codes:
            return False
        joined = "\n".join(["", *(text for text in texts if text not in NO_VALUE), ""])
        self._may_be_codes = "." not in joined and "," not in joined
        return self._may_be_codes and bool(_PADDED.search(joined))

    def _may_differ(self, texts: Sequence[str]) -> bool:
        if self.readings[0].kind == "date":
            return any(map(cells.DAY_AND_MONTH.match, texts))
        return "." in (joined := "".join(texts)) or "," in joined


def _likely(texts: Sequence[str], declared_text: bool) -> list[Column]:
    """What is mostly numbers or dates is taken for that, so that a stray cell is reported."""
    given = [text for text in texts if text not in NO_VALUE]
    sample = given[:: -(-len(given) // _SAMPLE)]
    if not declared_text and cells.BOOLEANS.keys() >= set(given):
        return [BOOLEAN]
    codes = declared_text and not any("." in text for text in sample)
    for readings in (DATES,) if codes else (NUMBERS, DATES):
        if any(2 * attempted(reading.read, sample).count(None) < len(sample) for reading in readings):
            return readings
    return [CATEGORY]
