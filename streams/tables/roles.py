"""What each column of a table is for, by the user's options."""

from collections.abc import Collection
from typing import Any

from ocgl.schema.errors import Refused, quoted
from ocgl.streams.tables.headers import find_column, loose, meant
from ocgl.streams.tables.options import TableOptions

TIMED = ("time", "label time")
_SINGLE = ("id", "label", "kind", "vector", *TIMED)


class Roles(dict[str, str]):
    """
    The role of each column met so far: id, label, time, label time, kind, vector, neighbors, link, left out
    or feature.
    """

    def __init__(self, reading: TableOptions, file: str) -> None:
        self._file, self._reading = file, reading
        options = [
            ("id", "--id-column", reading.id_column),
            ("label", "--label-column", reading.label_column),
            ("time", "--time-column", reading.time_column),
            ("label time", "--label-time-column", reading.label_time_column),
            ("kind", "--kind-column", reading.kind_column),
            ("vector", "--vector-column", reading.vector_column),
            *(("left out", "--ignore", name) for name in reading.ignore or ()),
            *(("link", "--link", name) for name in reading.link or ()),
            *(("code", "--category", name) for name in reading.category or ()),
        ]
        self._asked = [(role, option, name) for role, option, name in options if name]

    def column(self, role: str) -> str | None:
        return next((name for name, its in self.items() if its == role), None)

    def asked(self, role: str, name: str) -> str | None:
        """The column's name as the option for this role gave it, if it did."""
        return next(iter(meant(name, [given for its, _, given in self._asked if its == role])), None)

    def link_prefix(self, name: str) -> str:
        return f"{self.asked('link', name)}:"

    def require(self, columns: Collection[str]) -> None:
        """Refuse unless these include every column that the options name."""
        for _, option, name in self._asked:
            find_column(name, columns, self._file, option)

    def adopt(self, name: str, columns: Collection[str]) -> None:
        """Give a role to one of these columns. An option means the one with exactly its name, if any has."""
        roles = [
            role
            for role, _, given in self._asked
            if role != "code" and (given == name or (given not in columns and loose(given) == loose(name)))
        ]
        usual = "label" if loose(name) == "label" and not self._reading.label_column else "feature"
        self._assign(name, roles[0] if roles else usual)

    def adopt_nested(self, name: str, values: list[Any]) -> bool:
        """A row may be a node as the HTTP API takes it. False for a column that is to be flattened."""
        listed = (value.get("indices") if isinstance(value, dict) else value for value in values)
        if roles := [role for role in ("vector", "left out") if self.asked(role, name)]:
            self._assign(name, roles[0])
        elif name == "features" and any(isinstance(value, list | tuple) for value in listed):
            self._assign(name, "vector")
        elif name == "neighbors":
            self._assign(name, "neighbors")
        else:
            return False
        return True

    def _assign(self, name: str, role: str) -> None:
        self[name] = role
        if role in _SINGLE and (first := self.column(role)) != name:
            raise Refused(f"{self._file} has two {role} columns, {quoted(first)} and {quoted(name)}.")
