"""Finds the kind of each column from its first values, and then holds every row to it."""

import re
from collections.abc import Sequence
from itertools import compress
from math import ceil
from typing import Any

import numpy as np

from ocgl.schema.errors import Refused, quoted
from ocgl.schema.times import TIMES, Timescale, check_range, timescale
from ocgl.streams.tables import cells
from ocgl.streams.tables.cells import NO_VALUE, attempted
from ocgl.streams.tables.chunks import Chunk
from ocgl.streams.tables.columns import BOOLEAN, CATEGORY, CODE, COMPACT_DATE, DATES, NUMBERS, BadCell, Column
from ocgl.streams.tables.files import TableFile
from ocgl.streams.tables.options import TableOptions
from ocgl.streams.tables.roles import TIMED, Roles

_SAMPLE = 200  # values
_PADDED = re.compile(r"\n0[0-9]+\n")
_DAY_NUMBERS = (32_874, 54_789)  # the years 1990 to 2050, as a spreadsheet counts days
_YEAR, _MONTH, _DAY = r"(19|20)\d\d", r"(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
# Dates without separators that have no sure reading, and that would pass for Unix seconds.
_UNSURE_DATE = re.compile(
    rf"({_DAY}{_MONTH}|{_MONTH}{_DAY})({_YEAR}|\d\d)|\d\d{_MONTH}{_DAY}|{_YEAR}{_MONTH}{_DAY}([01]\d|2[0-3])"
)


class Guess:
    """The kinds that fit one column so far. `1,234` and `01/02/2024` each fit two."""

    def __init__(
        self, fitting: Sequence[Column] = (), styles: Sequence[str | None] = (), may_be_codes: bool = False
    ) -> None:
        self.fitting, self._styles, self._may_be_codes = list(fitting), styles, may_be_codes
        self.dispute: tuple[int, str] | None = None  # the line and text of a cell on which they disagree
        self.example = ""

    def see(self, texts: Sequence[str], lines: Sequence[int], declared_text: bool) -> list[Any]:
        """Returns the numbers, dates or booleans, as a kind that fits reads them."""
        self.example = self.example or next((text for text in texts if text not in NO_VALUE), "")
        if not self.example:
            return []
        if not self.fitting:
            likely = _likely(texts, declared_text)
            self.fitting = [column for column in likely if column.style in self._styles] or likely
        if self.fitting[0].kind == "number" and self._padded(texts):
            self.fitting = [CATEGORY]
        if self.fitting[0].kind == "category":
            return []
        if len(self.fitting) == 1 or not self._may_differ(texts):
            return self.fitting[0].values(texts)
        values, faults = {}, []
        for column in self.fitting:
            try:
                values[column] = np.array(column.values(texts), float)
            except BadCell as fault:
                faults.append(fault)
        if not values:
            raise max(faults, key=lambda fault: fault.row)
        self.fitting = list(values)
        if faults:
            self.dispute = None
        elif not self.dispute and len(rows := np.flatnonzero(np.abs(np.subtract(*values.values())) > 0)):
            self.dispute = lines[rows[0]], texts[rows[0]]
        return values[self.fitting[0]].tolist()

    def _padded(self, texts: Sequence[str]) -> bool:
        """One `01007` shows a column of whole numbers to be codes, however late it comes."""
        if not self._may_be_codes:
            return False
        joined = "\n".join(["", *(text for text in texts if text not in NO_VALUE), ""])
        self._may_be_codes = "." not in joined and "," not in joined
        return self._may_be_codes and bool(_PADDED.search(joined))

    def _may_differ(self, texts: Sequence[str]) -> bool:
        if self.fitting[0].kind == "date":
            return any(map(cells.DAY_AND_MONTH.match, texts))
        joined = "".join(texts)
        return "." in joined or "," in joined


def _sample(texts: Sequence[str]) -> list[str]:
    """Some of the cells that have a value, evenly spread."""
    given = [text for text in texts if text not in NO_VALUE]
    return given[:: ceil(len(given) / _SAMPLE) or 1]


def _mostly_reads(column: Column, sample: Sequence[str]) -> bool:
    return 2 * attempted(column.read, sample).count(None) < len(sample)


def _is_unsure_date(text: str) -> bool:
    """A spreadsheet drops the leading zero of 04012027."""
    digits = cells.whole(text)
    return bool(_UNSURE_DATE.fullmatch(digits.zfill(8) if len(digits) == 7 else digits))


def _likely(texts: Sequence[str], declared_text: bool) -> list[Column]:
    """What is mostly numbers or dates is taken for that, so that a stray cell is reported."""
    sample = _sample(texts)
    if not declared_text and cells.BOOLEANS.keys() >= set(texts) - NO_VALUE:
        return [BOOLEAN]
    codes = declared_text and not any("." in text for text in sample)
    for columns in (DATES,) if codes else (NUMBERS, DATES):
        if any(_mostly_reads(column, sample) for column in columns):
            return columns
    return [CATEGORY]


class Guesses(dict[str, Guess]):
    """For each of a table's columns of features or times."""

    def __init__(self, file: TableFile, roles: Roles, reading: TableOptions) -> None:
        self._file, self._roles, self._styles = file, roles, (reading.decimal, reading.date_order)
        self._timescale: Timescale | None = None  # of the nodes' times so far

    def adopt(self, name: str, known_type: str | None) -> None:
        """`known_type` is that of the graph's feature of this name."""
        role = self._roles[name]
        if role in TIMED:
            self[name] = Guess(styles=self._styles)
        elif role != "feature":
            return
        elif self._roles.asked("code", name):
            self[name] = Guess([CODE])
        elif known_type == "category":
            self[name] = Guess([CATEGORY])
        else:
            self[name] = Guess(styles=self._styles, may_be_codes=not known_type)

    def see(self, chunk: Chunk, name: str, ids: Sequence[str]) -> None:
        """Checks one column of a chunk, whose rows have these ids."""
        guess, is_feature = self[name], self._roles[name] == "feature"
        first = not guess.example
        if first and not is_feature:
            self._notice_compact_dates(name, _sample(chunk.columns[name]))
        try:
            values = guess.see(chunk.columns[name], chunk.lines, is_feature and name in chunk.strings)
        except BadCell as bad:
            cure = f"fix it, or pass --category {quoted(name)}" if is_feature else "fix it"
            raise self._file.fault(chunk.lines[bad.row], f"{quoted(name)} {bad.cause}; {cure}.") from None
        if is_feature:
            return
        times = np.array(values, float)
        if len(outside := np.flatnonzero((times < TIMES[0]) | (times >= TIMES[1]))):
            cause = f"{quoted(name)} is past the year 9999; use seconds or dates, not milliseconds."
            raise self._file.fault(chunk.lines[outside[0]], cause)
        given = ~np.isnan(times)
        if not len(times := times[given]):
            return
        if first and _DAY_NUMBERS[0] < times.min() <= times.max() < _DAY_NUMBERS[1]:
            raise Refused(f"{quoted(name)} seems to hold a spreadsheet's day numbers; save them as dates.")
        if self._roles[name] == "time":
            self._check_as_the_service_will(list(compress(ids, given)), times.tolist())

    def _notice_compact_dates(self, name: str, sample: Sequence[str]) -> None:
        """Dates without separators would otherwise be taken for Unix seconds, and mostly land in 1970."""
        if _mostly_reads(COMPACT_DATE, sample):
            self[name].fitting = [COMPACT_DATE]
        elif sample and all(map(_is_unsure_date, sample)):
            raise Refused(
                f"{quoted(name)} seems to hold dates without separators, such as {quoted(sample[0])}; "
                "write them as 2027-01-04, or 2027-01-04 12:00."
            )

    def _check_as_the_service_will(self, ids: Sequence[str], times: Sequence[float]) -> None:
        """So an ambiguous time far down the file is refused before the rows above it are stored."""
        try:
            check_range(ids, times)
            self._timescale = timescale(self._timescale, ids, times, aging=False)
        except Refused as refusal:
            raise Refused(f"{self._file.name}: {refusal.detail}") from None

    def settled(self, delimiter: str) -> dict[str, Column]:
        """The kind of each column that has values. One that fits two follows the file's other columns."""
        shown = {guess.fitting[0].style for guess in self.values() if len(guess.fitting) == 1}
        columns = {}
        for name, guess in self.items():
            if not guess.fitting:
                continue
            column = columns[name] = guess.fitting[0]
            if self._roles[name] in TIMED and column.kind not in ("number", "date"):
                raise Refused(f"{quoted(name)} must hold dates or Unix seconds, not {quoted(guess.example)}.")
            if guess.dispute:
                line, text = guess.dispute
                hint_of_commas = "," in text or "," in shown or delimiter == ";"
                styles = shown if hint_of_commas else shown | {"."}
                chosen = [each for each in guess.fitting if each.style in styles]
                if len(chosen) != 1:
                    cure = "--date-order day or month" if column.kind == "date" else "--decimal . or ,"
                    cause = f"{quoted(text)} in {quoted(name)} has two readings; pass {cure}"
                    raise self._file.fault(line, cause)
                columns[name] = chosen[0]
        return columns
