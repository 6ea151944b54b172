"""A table's header: which column a name means, and where the header stands in a CSV file."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import dropwhile
from typing import NamedTuple

from ocgl.schema.errors import Refused, quoted

_LISTED = 20  # names in a message


def loose(name: str) -> str:
    """The same for `Order ID` and `order_id`."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFC", name).casefold()) or name


def meant(name: str, columns: Collection[str]) -> list[str]:
    """The column with exactly this name, or else those that match it loosely."""
    return [name] if name in columns else [column for column in columns if loose(column) == loose(name)]


def find_column(name: str, columns: Collection[str], file: str, option: str) -> str:
    """The column that an option names."""
    if found := meant(name, columns):
        return found[0]
    known = [quoted(column) for column in columns if column]
    listed = ", ".join(known if len(known) <= _LISTED else [*known[:_LISTED], "..."])
    raise Refused(f"{file} has no column {quoted(name)}; give {option} one of {listed}.")


class Row(NamedTuple):
    cells: list[str]
    delimiter: str
    above: int  # the line before its first; a quoted cell may span several
    last: int

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


NO_HEADER = Row([], ",", 0, 0)  # of JSON Lines and Parquet


def possible_headers(lines: list[str], key: str | None) -> list[Row]:
    """
    The rows among a CSV file's first lines that could be its header. The delimiter is the one that shows
    the column `key`, and then cuts the most lines alike. Without a key, it may also be a space.
    """
    _, rows = max((_cut(lines, delimiter, key) for delimiter in ",;\t|"), key=lambda cut: cut[0])
    return rows if rows or key else _cut(lines, " ", None)[1]


def _cut(lines: list[str], delimiter: str, key: str | None) -> tuple[tuple[bool, int, int], list[Row]]:
    """How well the delimiter fits, and the possible headers with it."""
    rows = list(_rows(lines, delimiter))
    full = [row for row in rows if row.filled > 1 and not row.cells[0].startswith("#")]
    widths = Counter(len(row.cells) for row in reversed(full) for _ in range(row.above, row.last))
    width, count = widths.most_common(1)[0] if widths else (0, 0)
    fitting = [row for row in full if len(row.cells) == width]

    def is_data(row: Row) -> bool:
        """Below a row that is as full, `ID` is a value such as Idaho, and not a column's name."""
        return any(other.last < row.last and other.filled >= max(3, row.filled) for other in fitting)

    if keyed := [row for row in rows if key and meant(key, row.cells) and not is_data(row)]:
        return (True, count, width), [row for row in keyed if row in fitting] or keyed
    most = max((row.filled for row in fitting), default=0)
    return (False, count, width), list(dropwhile(lambda title: 2 * title.filled <= most, fitting))


def _rows(lines: list[str], delimiter: str) -> Iterator[Row]:
    reader = csv.reader((line[:100_000] for line in lines), delimiter=delimiter, skipinitialspace=True)
    above = 0
    with suppress(csv.Error):  # reported with its line once the file is read in earnest
        for cells in reader:
            yield Row([cell.strip() for cell in cells], delimiter, above, reader.line_num)
            above = reader.line_num
