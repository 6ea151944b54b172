"""The form in which rows pass from the parsers to the later stages, whatever the file's format."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

from ocgl.schema import limits
from ocgl.schema.errors import Refused, quoted
from ocgl.streams.tables.cells import MISSING

_EMPTY = frozenset([""])


@dataclass
class Chunk:
    """Consecutive rows of a file, stored by column. Every column has one entry for each row.

    Attributes:
        lines: Each row's line in the file (in Parquet, its row number), for error messages.
        columns: The cells as text, without surrounding spaces. A cell with no value is an empty string.
        declared_text: The columns that JSON or Parquet declares as strings, so that `"17"` is no number.
        nested: The columns that hold objects or lists, as Python values.
        declared_numbers: The columns that the file stores as numbers, so that `1.234` is never a thousand.
        as_written: The cells with their surrounding spaces, for the columns that have any. Free text keeps them.
    """

    lines: Sequence[int]
    columns: dict[str, list[str]] = field(default_factory=dict)
    declared_text: set[str] = field(default_factory=set)
    nested: dict[str, list[Any]] = field(default_factory=dict)
    declared_numbers: set[str] = field(default_factory=set)
    as_written: dict[str, list[str]] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        """The names of all columns, plain and nested."""
        return [*self.columns, *self.nested]

    def missing(self, name: str, markers: frozenset[str] = MISSING) -> frozenset[str]:
        """Returns the texts that mean "no value" in a column. A format that declares strings has null for that."""
        return _EMPTY if name in self.declared_text else markers

    def select(self, kept: Sequence[bool]) -> "Chunk":
        """Returns a chunk with only the rows for which `kept` is true."""
        return self._with_rows(lambda values: list(compress(values, kept)))

    def slice(self, start: int, end: int) -> "Chunk":
        """Returns a chunk with only the rows from `start` up to `end`."""
        return self._with_rows(lambda values: list(values[start:end]))

    def _with_rows(self, pick: Callable[[Sequence[Any]], list[Any]]) -> "Chunk":
        columns, nested, as_written = (
            {name: pick(values) for name, values in group.items()}
            for group in (self.columns, self.nested, self.as_written)
        )
        return replace(self, lines=pick(self.lines), columns=columns, nested=nested, as_written=as_written)

    def add_cells(self, columns: Mapping[str, Sequence[str]]) -> "Chunk":
        """Adds columns of text as the file has it, and returns this chunk."""
        for name, cells in columns.items():
            written = list(cells)
            self.columns[name] = list(map(str.strip, written))
            if self.columns[name] != written:
                self.as_written[name] = written
        return self

    def add_objects(self, rows: list[dict[Any, Any]], prefix: str = "") -> None:
        """Adds a column for each key that any of the rows has, named with `prefix` in front."""
        key_sets = dict.fromkeys(map(tuple, rows))  # few, since most rows have the same keys
        keys = dict.fromkeys(key for key_set in key_sets for key in key_set)
        check_feature_count(len(keys))
        for key in keys:
            self._add_column(f"{prefix}{key}".strip(), [row.get(key) for row in rows])

    def flatten(self, name: str) -> None:
        """Replaces a nested column by one column for each part, such as `address.city` or `sizes.0`.

        The parts of `features` get no prefix. Rows that hold a plain value keep it under the column's own name.
        A part may be nested in its turn.
        """
        values = self.nested.pop(name)
        rows = [dict(enumerate(value)) if isinstance(value, list | tuple) else value for value in values]
        scalars = [None if type(row) is dict else row for row in rows]
        if scalars.count(None) < len(scalars):
            self._add_column(name, scalars)
        prefix = "" if name == "features" else f"{name}."
        self.add_objects([row if type(row) is dict else {} for row in rows], prefix)

    def _add_column(self, name: str, values: list[Any]) -> None:
        if name in self.columns or name in self.nested:
            raise Refused(f"Two keys both give the column {quoted(name)}; rename one.")
        types = set(map(type, values)) - {type(None)}
        if types & {dict, list, tuple}:
            self.nested[name] = values
            return
        self.add_cells({name: ["" if value is None else str(value) for value in values]})
        if types == {str}:
            self.declared_text.add(name)
        elif types <= {int, float}:
            self.declared_numbers.add(name)


def as_rows(columns: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    """Turns columns of equal lengths into one dict for each row."""
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def check_feature_count(count: int) -> None:
    """Refuses more columns than a graph can have named features."""
    if count > limits.FEATURE_NAMES:
        raise Refused(
            f"A graph takes at most {limits.FEATURE_NAMES:,} named features; "
            "save them as one list in JSON Lines or Parquet, and give it as --vector-column."
        )
