"""Infers each column's type from its first values, and then checks that every later row fits that type.

Numbers and dates each have two notations: `1,234` and `01/02/2024` can be read in two ways. Both stay candidates
until some cell rules one out. If none does and the choice matters, the user is asked for an option.
"""

import re
from collections.abc import Sequence
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from ocgl.schema.errors import Refused, quoted
from ocgl.streams.tables import time_checks
from ocgl.streams.tables.cells import BOOLEANS, DAY_AND_MONTH, MISSING_NUMBER, parse_each
from ocgl.streams.tables.chunks import Chunk
from ocgl.streams.tables.column_types import (
    BOOLEAN,
    CATEGORY,
    COMPACT_DATE,
    DATES,
    DECLARED_CATEGORY,
    NUMBERS,
    BadCell,
    ColumnType,
)
from ocgl.streams.tables.options import TableOptions
from ocgl.streams.tables.roles import TIME_ROLES, ColumnRole, ColumnRoles
from ocgl.streams.tables.table_file import TableFile

_SAMPLE_SIZE = 200  # cells; enough to show what most are, and few enough to try every type on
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
    """

    def __init__(
        self,
        candidates: Sequence[ColumnType] = (),
        notations: Sequence[str | None] = (),
        may_be_codes: bool = False,
    ) -> None:
        """`notations` are the user's choices. With `may_be_codes`, a number like `01007` makes it a category."""
        self.candidates = list(candidates)
        self.ambiguous: AmbiguousCell | None = None
        self.example = ""
        self._notations, self._may_be_codes = notations, may_be_codes

    def observe(self, texts: Sequence[str], lines: Sequence[int], declared_text: bool) -> list[Any]:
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
        if self.candidates[0].name == "category":
            return []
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
    if not declared_text and BOOLEANS.keys() >= set(texts) - MISSING_NUMBER:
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
        self._node_times = time_checks.NodeTimeCheck(file.name)

    def add_column(self, name: str, stored_type: str | None) -> None:
        """Starts on a column, if its role needs a type. `stored_type` is that of the graph's feature, if any."""
        role = self._roles[name]
        if role in TIME_ROLES:
            self[name] = ColumnInference(notations=self._notations)
        elif role != ColumnRole.FEATURE:
            return
        elif self._roles.is_declared_category(name):
            self[name] = ColumnInference([DECLARED_CATEGORY])
        elif stored_type == "category":
            self[name] = ColumnInference([CATEGORY])
        else:
            self[name] = ColumnInference(notations=self._notations, may_be_codes=not stored_type)

    def observe(self, chunk: Chunk, name: str, ids: Sequence[str]) -> None:
        """Checks one column of a chunk, whose rows have these `ids`, and narrows down its type."""
        if self._roles[name] == ColumnRole.FEATURE:
            remedy = f"fix it, or pass --category {quoted(name)}"
            self._values(chunk, name, name in chunk.declared_text, remedy)
        else:
            self._observe_times(chunk, name, ids)

    def _observe_times(self, chunk: Chunk, name: str, ids: Sequence[str]) -> None:
        is_first = not self[name].example
        if is_first:
            sample = _sample(chunk.columns[name])
            if _fits_most(COMPACT_DATE, sample):  # 20270104 would otherwise pass for Unix seconds
                self[name].candidates = [COMPACT_DATE]
            else:
                time_checks.refuse_ambiguous_dates(name, sample)
        times = np.array(self._values(chunk, name, declared_text=False, remedy="fix it"), float)
        time_checks.refuse_milliseconds(self._file, name, chunk.lines, times)
        if is_first:
            time_checks.refuse_day_numbers(name, times)
        if self._roles[name] == ColumnRole.TIME:
            self._node_times.check(ids, times)

    def _values(self, chunk: Chunk, name: str, declared_text: bool, remedy: str) -> list[Any]:
        try:
            return self[name].observe(chunk.columns[name], chunk.lines, declared_text)
        except BadCell as bad:
            raise self._file.error_at(
                chunk.lines[bad.row], f"{quoted(name)} {bad.cause}; {remedy}."
            ) from None

    def final_types(self, delimiter: str) -> dict[str, ColumnType]:
        """Returns each column's type once every row was observed. Columns without any value are left out."""
        proven = {column.candidates[0].notation for column in self.values() if len(column.candidates) == 1}
        types = {}
        for name, column in self.items():
            if not column.candidates:
                continue
            types[name] = column.candidates[0]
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
