"""Decides what each column of a table is for, from the user's options and the column's name."""

from collections.abc import Collection
from dataclasses import replace
from enum import StrEnum
from typing import Any, NamedTuple

from ocgl.schema.errors import Refused, quoted
from ocgl.streams.tables.column_names import find_column, loose_name, matching_columns
from ocgl.streams.tables.links import Link
from ocgl.streams.tables.options import TableOptions


class ColumnRole(StrEnum):
    """What a column is for. The values are the words that messages and `ocgl load --dry-run` print."""

    ID = "id"
    LABEL = "label"
    TIME = "time"
    LABEL_TIME = "label time"
    KIND = "kind"
    VECTOR = "vector"
    NODE_FIELD = "as in a request"  # `neighbors`, `links` or `text`
    LINK = "link"
    IGNORED = "left out"
    FEATURE = "feature"


TIME_ROLES = (ColumnRole.TIME, ColumnRole.LABEL_TIME)
ONE_VALUE_ROLES = (ColumnRole.ID, ColumnRole.LABEL, ColumnRole.KIND, *TIME_ROLES)
_ONE_COLUMN_ROLES = (*ONE_VALUE_ROLES, ColumnRole.VECTOR)
_TYPE_OPTIONS = ("--text", "--tags", "--category")


class _NamedColumn(NamedTuple):
    """A column that an option names, spelled as the user typed it."""

    name: str
    option: str
    role: ColumnRole | None  # None for an option that sets a column's type and not its role

    def column_name(self, columns: Collection[str]) -> str:
        """Returns the name without the prefix of `--link rater:user`, unless a column has the colon in its name."""
        if self.role != ColumnRole.LINK or any(":" in name for name in matching_columns(self.name, columns)):
            return self.name
        return self.name.rpartition(":")[0] or self.name


class ColumnRoles(dict[str, ColumnRole]):
    """Maps each column that was seen so far to its role. In JSON Lines, any row may bring a new column.

    Attributes:
        links: What each link column's cells become.
    """

    def __init__(self, options: TableOptions, file_name: str) -> None:
        self._file_name, self._options = file_name, options
        self.links: dict[str, Link] = {}
        named = [
            (options.id_column, "--id-column", ColumnRole.ID),
            (options.label_column, "--label-column", ColumnRole.LABEL),
            (options.time_column, "--time-column", ColumnRole.TIME),
            (options.label_time_column, "--label-time-column", ColumnRole.LABEL_TIME),
            (options.kind_column, "--kind-column", ColumnRole.KIND),
            (options.vector_column, "--vector-column", ColumnRole.VECTOR),
            *((name, "--ignore", ColumnRole.IGNORED) for name in options.ignore or ()),
            *((name, "--link", ColumnRole.LINK) for name in options.link or ()),
            *((name, "--text", None) for name in options.text or ()),
            *((name, "--tags", None) for name in options.tags or ()),
            *((name, "--category", None) for name in options.category or ()),
        ]
        # A column that several options name gets the role that comes first here.
        self._named = [_NamedColumn(name, option, role) for name, option, role in named if name]

    def column(self, role: ColumnRole) -> str | None:
        """Returns the first column with this role, if there is one."""
        return next((name for name in self if self[name] == role), None)

    def declared_type(self, name: str) -> str | None:
        """Returns `text`, `tags` or `category` if the option of that name names this column."""
        options = [option for option in _TYPE_OPTIONS if self._names(option, name)]
        if len(options) > 1:
            raise Refused(f"Both {options[0]} and {options[1]} name {quoted(name)}; keep one.")
        return options[0].removeprefix("--") if options else None

    def is_named(self, name: str, columns: Collection[str]) -> bool:
        """Whether an option gives a role to this one of the `columns`."""
        return bool(self._options_for(name, columns))

    def require_named_columns(self, columns: Collection[str]) -> None:
        """Refuses unless `columns` has every column that an option names."""
        for named in self._named:
            find_column(named.column_name(columns), columns, self._file_name, named.option)

    def assign(self, name: str, columns: Collection[str]) -> None:
        """Gives a role to `name`, which is one of a chunk's `columns`."""
        options = self._options_for(name, columns)
        role = self._role_of(name, options)
        self._set(name, role)
        declared = self.declared_type(name)
        if role == ColumnRole.LINK:
            self._add_link(name, [each for each in options if each.role == role], columns)
        if declared in ("text", "tags") and role not in (ColumnRole.FEATURE, ColumnRole.IGNORED):
            raise Refused(
                f"{quoted(name)} is the {role} column, so --{declared} can't name it; copy the column."
            )

    def assign_nested(self, name: str, cells: list[Any], columns: Collection[str]) -> bool:
        """Gives a role to a column of objects or lists. Returns False if it is a feature.

        A row may be a node as the HTTP API takes it, so `neighbors`, and a vector in `features`, need no option.
        """
        if self._role_of(name, self._options_for(name, columns)) != ColumnRole.FEATURE:
            self.assign(name, columns)
        elif name == "features" and any(map(_is_vector, cells)):
            self._set(name, ColumnRole.VECTOR)
        elif name == "neighbors":
            self._set(name, ColumnRole.NODE_FIELD)
        else:
            return False
        return True

    def _options_for(self, name: str, columns: Collection[str]) -> list[_NamedColumn]:
        """Returns the options that give a column a role. One matches loosely only if no column has its exact name."""
        return [
            named
            for named in self._named
            if named.role
            and (
                (typed := named.column_name(columns)) == name
                or (typed not in columns and loose_name(typed) == loose_name(name))
            )
        ]

    def _role_of(self, name: str, options: list[_NamedColumn]) -> ColumnRole:
        is_label = loose_name(name) == "label" and not self._options.label_column
        return (options and options[0].role) or (ColumnRole.LABEL if is_label else ColumnRole.FEATURE)

    def _add_link(self, name: str, options: list[_NamedColumn], columns: Collection[str]) -> None:
        links = set()
        for named in options:
            typed = named.column_name(columns)
            links.add(Link(typed, f"{named.name[len(typed) + 1 :] or typed}:"))
        if len(links) > 1:
            raise Refused(f"--link names {quoted(name)} twice, in different ways; keep one.")
        self.links[name] = links.pop()

    def _names(self, option: str, name: str) -> bool:
        return bool(matching_columns(name, [named.name for named in self._named if named.option == option]))

    def _set(self, name: str, role: ColumnRole) -> None:
        self[name] = role
        if role in _ONE_COLUMN_ROLES and (first := self.column(role)) != name:
            raise Refused(f"{self._file_name} has two {role} columns, {quoted(first)} and {quoted(name)}.")


def with_label_times(
    options: TableOptions, columns: Collection[str], features: Collection[str]
) -> TableOptions:
    """Returns the options with a column `label_time`, and then also a column `time`, in the roles of those names.

    As a feature, the time of a label would give the label away. Alone, `time` may be anything, such as a duration.
    A column keeps any other use that an option gives it, and stays a feature in a graph whose `features` have it.
    """
    roles = ColumnRoles(options, "")

    def unused(wanted: str) -> str | None:
        for name in matching_columns(wanted, columns):
            if not (
                roles.is_named(name, columns) or roles.declared_type(name) or matching_columns(name, features)
            ):
                return name
        return None

    if options.label_time_column or not (label_time := unused("label_time")):
        return options
    return replace(options, label_time_column=label_time, time_column=options.time_column or unused("time"))


def _is_vector(value: object) -> bool:
    """Whether a value is a dense vector (a list) or a sparse one (an object with a list of `indices`)."""
    return isinstance(value.get("indices") if isinstance(value, dict) else value, list | tuple)
