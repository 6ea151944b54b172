"""Infers each column's type from its first values, and then checks that every later row fits that type.

Numbers and dates each have two notations: `1,234` and `01/02/2024` can be read in two ways. Both stay candidates
until some cell rules one out. If none does and the choice matters, the user is asked for an option.
"""

import re
from collections.abc import Sequence
from itertools import islice
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from ocgl.schema.errors import Refused, quoted
from ocgl.streams.tables import free_text, time_checks
from ocgl.streams.tables.cells import BOOLEANS, DAY_AND_MONTH, LETTERS, MISSING_NUMBER, parse_each
from ocgl.streams.tables.chunks import Chunk
from ocgl.streams.tables.column_types import (
    BOOLEAN,
    CATEGORY,
    COMPACT_DATE,
    DATES,
    DECLARED_CATEGORY,
    MILLISECONDS,
    NUMBERS,
    TAGS,
    TEXT,
    BadCell,
    ColumnType,
)
from ocgl.streams.tables.options import TableOptions
from ocgl.streams.tables.roles import TIME_ROLES, ColumnRole, ColumnRoles
from ocgl.streams.tables.table_file import TableFile

_SAMPLE_SIZE = 200  # cells; enough to show what most are, and few enough to try every type on
_DECLARED = {"category": DECLARED_CATEGORY, "text": TEXT, "tags": TAGS}  # by an option
_STORED = {"category": CATEGORY, "text": TEXT, "tags": TAGS}  # types that take any cell
_ZERO_PADDED = re.compile(r"\n0[0-9]+\n")


class AmbiguousCell(NamedTuple):
    """A cell to which a column's two candidate types give different values."""

    line: int
    text: str


class ColumnInference:
    """Narrows down the type of one column, a chunk at a time.

    Attributes:
        candidates: The one or two types that fit every cell so far. It is empty until the column has a value,
            unless the type was known beforehand.
        ambiguous: The first cell on which two candidates disagree, if there is one.
        example: The column's first value, for messages.
        is_typed: Whether the file stores the cells as numbers, so that they say nothing of its notation.
    """

    def __init__(
        self,
        candidates: Sequence[ColumnType] = (),
        notations: Sequence[str | None] = (),
        may_be_codes: bool = False,
    ) -> None:
        """`notations` are the user's choices. With `may_be_codes`, a late `01007` or `m` makes it a category."""
        self.candidates = list(candidates)
        self.ambiguous: AmbiguousCell | None = None
        self.example = ""
        self.is_typed = False
        self._notations, self._may_be_codes = notations, may_be_codes
        self._may_be_letters = may_be_codes

    def observe(
        self, texts: Sequence[str], lines: Sequence[int], declared_text: bool, declared_numbers: bool
    ) -> list[Any]:
        """Takes in a chunk's cells, and raises `BadCell` if no candidate fits them all.

        Returns their values as the first candidate reads them, or nothing for a category or an empty column.
        """
        self.example = self.example or next((text for text in texts if text not in MISSING_NUMBER), "")
        if not self.example:
            return []
        if not self.candidates:
            likely = _likely_types(texts, declared_text)
            self.candidates = [each for each in likely if each.notation in self._notations] or likely
        if self.candidates[0].name == "number" and self._shows_codes(texts):
            self.candidates = [CATEGORY]
        if self.candidates[0] is BOOLEAN and self._shows_letters(texts):
            self.candidates = [CATEGORY]
        if self.candidates[0].name in _STORED:
            return []
        if declared_numbers and self.candidates[0].name == "number":
            self.candidates, self.ambiguous, self.is_typed = NUMBERS[:1], None, True
        if len(self.candidates) == 1 or not self._notation_matters(texts):
            return self.candidates[0].values(texts)
        return self._try_both_notations(texts, lines)

    def _try_both_notations(self, texts: Sequence[str], lines: Sequence[int]) -> list[Any]:
        """Drops a candidate that can't read these cells. If both can, it notes where they first disagree."""
        values, failures = {}, []
        for candidate in self.candidates:
            try:
                values[candidate] = np.array(candidate.values(texts), float)
            except BadCell as failure:
                failures.append(failure)
        if not values:  # the notation that got further is more likely the file's
            raise max(failures, key=lambda failure: failure.row)
        self.candidates = list(values)
        if failures:
            self.ambiguous = None
        elif not self.ambiguous:
            one, other = values.values()
            rows = np.flatnonzero(np.abs(one - other) > 0)  # unlike `!=`, this passes over NaN
            if len(rows):
                self.ambiguous = AmbiguousCell(lines[rows[0]], texts[rows[0]])
        return values[self.candidates[0]].tolist()

    def _shows_codes(self, texts: Sequence[str]) -> bool:
        """Whether a column of integers has one like `01007`, which shows them to be codes however late it comes."""
        if not self._may_be_codes:
            return False
        joined = "\n".join(["", *(text for text in texts if text not in MISSING_NUMBER), ""])
        self._may_be_codes = "." not in joined and "," not in joined
        return self._may_be_codes and bool(_ZERO_PADDED.search(joined))

    def _shows_letters(self, texts: Sequence[str]) -> bool:
        """Whether a column that had only `t` and `f` has another value, such as the `m` that goes with `f`."""
        others = set(texts) - MISSING_NUMBER - LETTERS.keys()
        self._may_be_letters = self._may_be_letters and others.isdisjoint(BOOLEANS)
        return self._may_be_letters and bool(others)

    def _notation_matters(self, texts: Sequence[str]) -> bool:
        """Whether the two candidates could read any of these cells differently. If not, one pass is enough."""
        if self.candidates[0].name == "date":
            return any(map(DAY_AND_MONTH.match, texts))
        joined = "".join(texts)
        return "." in joined or "," in joined


def _sample(texts: Sequence[str]) -> list[str]:
    """Returns an evenly spread sample of the cells that have a value."""
    given = [text for text in texts if text not in MISSING_NUMBER]
    return given[:: ceil(len(given) / _SAMPLE_SIZE) or 1]


def _fits_most(column_type: ColumnType, sample: Sequence[str]) -> bool:
    return 2 * parse_each(column_type.parse, sample).count(None) < len(sample)


def _likely_types(texts: Sequence[str], declared_text: bool) -> list[ColumnType]:
    """Returns the first candidates for a column.

    A majority of numbers or dates is enough. So a stray `12x` is reported, and doesn't silently turn a column of
    amounts into a category.
    """
    sample = _sample(texts)
    if not declared_text and BOOLEANS.keys() | LETTERS.keys() >= set(texts) - MISSING_NUMBER:
        return [BOOLEAN]
    are_codes = declared_text and not any("." in text for text in sample)  # "17" is a code, "17.50" an amount
    for notations in (DATES,) if are_codes else (NUMBERS, DATES):
        if any(_fits_most(column_type, sample) for column_type in notations):
            return notations
    return [CATEGORY]


class TypeInference(dict[str, ColumnInference]):
    """Maps each of a table's columns of features or times to its inference. `Table.check` feeds it."""

    def __init__(self, file: TableFile, roles: ColumnRoles, options: TableOptions) -> None:
        self._file, self._roles = file, roles
        self._notations = (options.decimal, options.date_order)
        self._time_checks = {role: time_checks.TimeCheck(file.name, role) for role in TIME_ROLES}
        self._stored_types: dict[str, str | None] = {}
        self._text_samples: dict[str, list[str]] = {}  # of the columns that may turn out to be free text

    def add_column(self, name: str, stored_type: str | None) -> None:
        """Starts on a column, if its role needs a type. `stored_type` is that of the graph's feature, if any."""
        role = self._roles[name]
        if role in TIME_ROLES:
            self[name] = ColumnInference(notations=self._notations)
        elif role != ColumnRole.FEATURE:
            return
        elif declared := self._roles.declared_type(name):
            self[name] = ColumnInference([_DECLARED[declared]])
        elif stored_type in _STORED:
            self[name] = ColumnInference([_STORED[stored_type]])
        else:
            self[name] = ColumnInference(notations=self._notations, may_be_codes=not stored_type)
            self._stored_types[name] = stored_type

    def observe(self, chunk: Chunk, name: str, ids: Sequence[str]) -> None:
        """Checks one column of a chunk, whose rows have these `ids`, and narrows down its type."""
        if self._roles[name] == ColumnRole.FEATURE:
            self._observe_feature(chunk, name)
        else:
            self._observe_times(chunk, name, ids)

    def _observe_feature(self, chunk: Chunk, name: str) -> None:
        column, texts, stored_type = self[name], chunk.columns[name], self._stored_types.get(name)
        is_undecided = (
            not column.candidates and stored_type in (None, "date") and name not in chunk.declared_text
        )
        if is_undecided and time_checks.are_milliseconds(name, _sample(texts), stored_type == "date"):
            column.candidates = [MILLISECONDS]
        remedy = f"fix it, or pass --category {quoted(name)}"
        values = self._values(chunk, name, name in chunk.declared_text, remedy)
        if stored_type == "date" and values and column.candidates[0].name == "number":
            time_checks.refuse_other_than_seconds(self._file, name, chunk.lines, values)
        if name in self._stored_types and not stored_type and column.candidates == [CATEGORY]:
            sample = self._text_samples.setdefault(name, [])
            sample += islice(
                (text for text in texts if text not in MISSING_NUMBER), free_text.SAMPLE_SIZE - len(sample)
            )

    def _observe_times(self, chunk: Chunk, name: str, ids: Sequence[str]) -> None:
        is_first = not self[name].example
        if is_first:
            sample = _sample(chunk.columns[name])
            if _fits_most(COMPACT_DATE, sample):  # 20270104 would otherwise pass for Unix seconds
                self[name].candidates = [COMPACT_DATE]
            elif time_checks.are_milliseconds(name, sample, are_dates=True):
                self[name].candidates = [MILLISECONDS]
            else:
                time_checks.refuse_ambiguous_dates(name, sample)
        times = np.array(self._values(chunk, name, declared_text=False, remedy="fix it"), float)
        time_checks.refuse_other_units(self._file, name, chunk.lines, times)
        if is_first:
            time_checks.refuse_day_numbers(name, times)
        self._time_checks[self._roles[name]].check(ids, times)

    def _values(self, chunk: Chunk, name: str, declared_text: bool, remedy: str) -> list[Any]:
        try:
            return self[name].observe(
                chunk.columns[name], chunk.lines, declared_text, name in chunk.declared_numbers
            )
        except BadCell as bad:
            raise self._file.error_at(
                chunk.lines[bad.row], f"{quoted(name)} {bad.cause}; {remedy}."
            ) from None

    def final_types(self, delimiter: str) -> dict[str, ColumnType]:
        """Returns each column's type once every row was observed. Columns without any value are left out."""
        written = (column.candidates for column in self.values() if not column.is_typed)
        proven = {candidates[0].notation for candidates in written if len(candidates) == 1}
        types = {}
        for name, column in self.items():
            if not column.candidates:
                continue
            is_text = free_text.is_free_text(self._text_samples.get(name, ()))
            types[name] = TEXT if is_text else column.candidates[0]
            if self._roles[name] in TIME_ROLES and types[name].name not in ("number", "date"):
                raise Refused(
                    f"{quoted(name)} must hold dates or Unix seconds, not {quoted(column.example)}."
                )
            if column.ambiguous:
                types[name] = self._choose_notation(name, column.ambiguous, proven, delimiter)
        return types

    def _choose_notation(
        self, name: str, cell: AmbiguousCell, proven: set[str], delimiter: str
    ) -> ColumnType:
        """Picks the candidate whose notation the file's other columns have `proven`, or else refuses.

        The decimal mark is also taken to be a point if nothing in the file hints at a comma.
        """
        candidates = self[name].candidates
        hints_at_comma = "," in cell.text or "," in proven or delimiter == ";"
        notations = proven if hints_at_comma else proven | {"."}
        chosen = [candidate for candidate in candidates if candidate.notation in notations]
        if len(chosen) != 1:
            option = "--date-order day or month" if candidates[0].name == "date" else "--decimal . or ,"
            cause = f"{quoted(cell.text)} in {quoted(name)} has two readings; pass {option}"
            raise self._file.error_at(cell.line, cause)
        return chosen[0]
