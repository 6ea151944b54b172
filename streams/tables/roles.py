"""Decides what each column of a table is for, from the user's options and the column's name."""

from collections.abc import Collection
from enum import StrEnum
from typing import Any, NamedTuple

from ocgl.schema.errors import Refused, quoted
from ocgl.streams.tables.column_names import find_column, matching_columns, normalized
from ocgl.streams.tables.options import TableOptions


class ColumnRole(StrEnum):
    """What a column is for. The values are the words that messages and `ocgl load --dry-run` print."""

    ID = "id"
    LABEL = "label"
    TIME = "time"
    LABEL_TIME = "label time"
    KIND = "kind"
    VECTOR = "vector"
    NEIGHBORS = "neighbors"
    LINK = "link"
    IGNORED = "left out"
    FEATURE = "feature"


TIME_ROLES = (ColumnRole.TIME, ColumnRole.LABEL_TIME)
_ONE_COLUMN_ROLES = (ColumnRole.ID, ColumnRole.LABEL, ColumnRole.KIND, ColumnRole.VECTOR, *TIME_ROLES)


class _NamedColumn(NamedTuple):
    """A column that an option names, spelled as the user typed it."""

    name: str
    option: str
    role: ColumnRole | None  # None for --category, which sets a column's type and not its role


class ColumnRoles(dict[str, ColumnRole]):
    """Maps each column that was seen so far to its role. In JSON Lines, any row may bring a new column."""

    def __init__(self, options: TableOptions, file_name: str) -> None:
        self._file_name, self._options = file_name, options
        named = [
            (options.id_column, "--id-column", ColumnRole.ID),
            (options.label_column, "--label-column", ColumnRole.LABEL),
            (options.time_column, "--time-column", ColumnRole.TIME),
            (options.label_time_column, "--label-time-column", ColumnRole.LABEL_TIME),
            (options.kind_column, "--kind-column", ColumnRole.KIND),
            (options.vector_column, "--vector-column", ColumnRole.VECTOR),
            *((name, "--ignore", ColumnRole.IGNORED) for name in options.ignore or ()),
            *((name, "--link", ColumnRole.LINK) for name in options.link or ()),
            *((name, "--category", None) for name in options.category or ()),
        ]
        # A column that several options name gets the role that comes first here.
        self._named = [_NamedColumn(name, option, role) for name, option, role in named if name]

    def column(self, role: ColumnRole) -> str | None:
        """Returns the first column with this role, if there is one."""
        return next((name for name in self if self[name] == role), None)

    def is_declared_category(self, name: str) -> bool:
        """Whether `--category` names this column."""
        return bool(self._as_typed("--category", name))

    def link_prefix(self, name: str) -> str:
        """Returns the start of the ids that a link column points at: `card:` for `--link card`."""
        return f"{self._as_typed('--link', name)}:"

    def require_named_columns(self, columns: Collection[str]) -> None:
        """Refuses unless `columns` has every column that an option names."""
        for named in self._named:
            find_column(named.name, columns, self._file_name, named.option)

    def assign(self, name: str, columns: Collection[str]) -> None:
        """Gives a role to `name`, which is one of a chunk's plain `columns`."""
        for named in self._named:
            # An option matches loosely only if no column has exactly its name.
            matches_loosely = named.name not in columns and normalized(named.name) == normalized(name)
            if named.role and (named.name == name or matches_loosely):
                self._set(name, named.role)
                return
        is_label = normalized(name) == "label" and not self._options.label_column
        self._set(name, ColumnRole.LABEL if is_label else ColumnRole.FEATURE)

    def assign_nested(self, name: str, values: list[Any]) -> bool:
        """Gives a role to a column of objects or lists. Returns False if it has none, and is to be flattened.

        A row may be a node as the HTTP API takes it, so `neighbors`, and a vector in `features`, need no option.
        """
        if self._as_typed("--vector-column", name):
            self._set(name, ColumnRole.VECTOR)
        elif self._as_typed("--ignore", name):
            self._set(name, ColumnRole.IGNORED)
        elif name == "features" and any(map(_is_vector, values)):
            self._set(name, ColumnRole.VECTOR)
        elif name == "neighbors":
            self._set(name, ColumnRole.NEIGHBORS)
        else:
            return False
        return True

    def _as_typed(self, option: str, name: str) -> str | None:
        """Returns a column's name as the user typed it after `option`, or None if the option doesn't name it."""
        typed = [named.name for named in self._named if named.option == option]
        return next(iter(matching_columns(name, typed)), None)

    def _set(self, name: str, role: ColumnRole) -> None:
        self[name] = role
        if role in _ONE_COLUMN_ROLES and (first := self.column(role)) != name:
            raise Refused(f"{self._file_name} has two {role} columns, {quoted(first)} and {quoted(name)}.")


def _is_vector(value: object) -> bool:
    """Whether a value is a dense vector (a list) or a sparse one (an object with a list of `indices`)."""
    return isinstance(value.get("indices") if isinstance(value, dict) else value, list | tuple)
