"""Finds a CSV file's delimiter, and its or a sheet's header row, which may stand below a title or empty rows."""

import csv
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import dropwhile
from typing import NamedTuple

from ocgl.streams.tables.column_names import matching_columns

PREVIEW_LINES = 50  # enough for a title, the header, and rows that show the delimiter
_DELIMITERS = ",;\t|"  # if two fit equally well, the earlier one wins
_LINE_CHARACTERS = 100_000  # longer lines are cut, to stay below the csv module's limit for one cell
_TITLE_CELLS = 2  # a row with more filled cells than this is no longer taken for a title


class CsvRow(NamedTuple):
    """One of a CSV file's first rows, with its position. A quoted cell can make it span several lines."""

    cells: list[str]
    delimiter: str
    lines_above: int
    last_line: int  # counted from 1

    @property
    def filled(self) -> int:
        """The number of cells that aren't empty."""
        return sum(map(bool, self.cells))


NO_HEADER = CsvRow([], ",", 0, 0)  # stands in for the header of JSON Lines and Parquet


class _DelimiterFit(NamedTuple):
    """How well one delimiter splits a file's first lines, and the rows that could then be the header."""

    score: tuple[bool, int, int]  # (the key column was found, lines of the usual width, that width)
    headers: list[CsvRow]


def possible_headers(lines: list[str], key_column: str | None) -> list[CsvRow]:
    """Returns the rows among a CSV file's first `lines` that could be its header, from the top down.

    `key_column` is a name that the header should have, such as that of the ids. A delimiter that reveals it
    wins. After that, the one that splits the most lines into the same number of cells wins. Without a key
    column, as for an edge list, a space is tried if no other delimiter fits.
    """
    fits = (_fit(list(_parse_rows(lines, delimiter)), key_column) for delimiter in _DELIMITERS)
    headers = max(fits, key=lambda fit: fit.score).headers
    return headers if headers or key_column else headers_among(list(_parse_rows(lines, " ")), None)


def headers_among(rows: list[CsvRow], key_column: str | None) -> list[CsvRow]:
    """Returns those of a table's first rows that could be its header, from the top down."""
    return _fit(rows, key_column).headers


def _fit(rows: list[CsvRow], key_column: str | None) -> _DelimiterFit:
    table_rows = [row for row in rows if row.filled > 1 and not row.cells[0].startswith("#")]
    # Each line votes for the width of its row. Counting from the bottom lets the data win a tie with a title.
    votes = Counter(
        len(row.cells) for row in reversed(table_rows) for _ in range(row.lines_above, row.last_line)
    )
    width, line_count = votes.most_common(1)[0] if votes else (0, 0)
    usual_rows = [row for row in table_rows if len(row.cells) == width]

    with_key = [
        row
        for row in rows
        if key_column and matching_columns(key_column, row.cells) and not _is_data(row, usual_rows)
    ]
    if with_key:
        headers = [row for row in with_key if row in usual_rows] or with_key
        return _DelimiterFit((True, line_count, width), headers)
    # Leading rows that are at most half as full as the fullest are titles.
    fullest = max((row.filled for row in usual_rows), default=0)
    headers = list(dropwhile(lambda row: 2 * row.filled <= fullest, usual_rows))
    return _DelimiterFit((False, line_count, width), headers)


def _is_data(row: CsvRow, usual_rows: list[CsvRow]) -> bool:
    """Whether a row stands below one that is at least as full, and so can't be the header.

    A cell `ID` in such a row is a value, such as Idaho, and not a column's name.
    """
    return any(
        other.last_line < row.last_line and other.filled > _TITLE_CELLS and other.filled >= row.filled
        for other in usual_rows
    )


def _parse_rows(lines: list[str], delimiter: str) -> Iterator[CsvRow]:
    cut_lines = (line[:_LINE_CHARACTERS] for line in lines)
    reader = csv.reader(cut_lines, delimiter=delimiter, skipinitialspace=True)
    lines_above = 0
    with suppress(csv.Error):  # the parser reports it with its line, when it reads the whole file
        for cells in reader:
            yield CsvRow([cell.strip() for cell in cells], delimiter, lines_above, reader.line_num)
            lines_above = reader.line_num
