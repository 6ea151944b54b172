"""Reads one sheet of a workbook (.xlsx, .xls or .ods) as rows of text, such as a CSV file would have."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, time, timedelta
from itertools import islice
from typing import Any

from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from ocgl.schema.errors import Refused, quoted
from ocgl.streams.tables.column_names import matching_columns
from ocgl.streams.tables.csv_header import PREVIEW_LINES, CsvRow, headers_among

_EXACT_NUMBERS = 10**15  # a spreadsheet keeps 15 digits, and replaces those of a longer number by zeros


class NumberCell(str):
    """The text of a cell that the workbook stores as a number. Its decimal mark is always a point."""


class Sheet:
    """The sheet of a workbook that holds the table. It is kept in memory, which a sheet's million rows allow.

    Args:
        path: The workbook.
        file_name: What messages call it.
        name: The sheet's name. Without one, it is the only visible sheet whose header has one of `key_columns`.
        key_columns: Names that tell the table from notes and summaries, such as that of the ids.
        option: The option that gives `name`, for messages.
    """

    def __init__(
        self, path: str, file_name: str, name: str | None, key_columns: Sequence[str], option: str
    ) -> None:
        try:
            with open(path, "rb") as file, CalamineWorkbook.from_filelike(file) as book:
                worksheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
                names = [each.name for each in worksheets]
                visible = [each.name for each in worksheets if each.visible == SheetVisibleEnum.Visible]
                wanted = matching_columns(name, names) if name else visible
                sheets = [_read_sheet(book, each) for each in wanted]
        except CalamineError as error:
            raise Refused(
                f"Can't read {file_name} as a workbook ({error}). If it is a zip archive, unpack it; "
                "if it has a password, save it without one."
            ) from None
        filled = [sheet for sheet in sheets if sheet.height]
        with_key = [sheet for sheet in filled if _has_column(sheet, key_columns)]
        candidates = with_key or filled
        if len(candidates) > 1:
            listed = ", ".join(quoted(sheet.name) for sheet in candidates)
            raise Refused(f"{file_name} has several sheets; give {option} one of {listed}.")
        if not sheets:
            listed = ", ".join(map(quoted, names))
            raise Refused(f"{file_name} has no sheet {quoted(name)}; give {option} one of {listed}.")
        if not candidates:
            raise Refused(f"{file_name} has no rows.")
        self._sheet = candidates[0]

    def rows_below(self, header: CsvRow) -> Iterator[tuple[int, list[str]]]:
        """Yields each row below the header, with its number on the screen.

        A cell that is merged with those under it gives its value to each of their rows.
        """
        first_column = self._sheet.start[1]  # the rows begin there
        # For each row, the column and the last row of each merge that starts there.
        merged: dict[int, list[tuple[int, int]]] = {}
        with suppress(MergedCellsNotSupported):
            for (top, column), (bottom, _) in self._sheet.merged_cell_ranges:
                merged.setdefault(top, []).append((column - first_column, bottom))
        carried: dict[int, tuple[str, int]] = {}  # for each column, a merged value and its last row
        for index, row in islice(enumerate(_rows(self._sheet)), header.last_line, None):
            for column, (value, bottom) in carried.items():
                if index <= bottom:
                    row[column] = value
            for column, bottom in merged.get(index, ()):
                if 0 <= column < len(row):
                    carried[column] = row[column], bottom
            yield index + 1, row

    def possible_headers(self, key_column: str | None) -> list[CsvRow]:
        """Returns the rows that could be the header, from the top down."""
        return _possible_headers(self._sheet, key_column)


def _read_sheet(book: CalamineWorkbook, name: str) -> Any:
    try:
        return book.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:  # in an .ods file
        return book.get_sheet_by_name(name, load_merged_cells=False)


def _rows(sheet: Any) -> Iterator[list[str]]:
    return (list(map(_cell_text, row)) for row in sheet.iter_rows())


def _possible_headers(sheet: Any, key_column: str | None) -> list[CsvRow]:
    first_rows = enumerate(islice(_rows(sheet), PREVIEW_LINES))
    return headers_among(
        [CsvRow(list(map(str.strip, cells)), "", above, above + 1) for above, cells in first_rows], key_column
    )


def _has_column(sheet: Any, names: Sequence[str]) -> bool:
    return any(
        matching_columns(name, row.cells) for name in names for row in _possible_headers(sheet, name)[:1]
    )


def _cell_text(value: object) -> str:
    """Returns a cell's value as text. A whole number has no fraction, since a workbook stores 17 as 17.0."""
    if isinstance(value, str):
        return value if value.strip() else ""
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    if abs(value) >= _EXACT_NUMBERS:
        return NumberCell(f"{value:.16e}")  # as an id, this is refused for having lost digits
    return NumberCell(int(value) if value == int(value) else value)
