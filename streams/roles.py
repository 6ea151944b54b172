"""What each column of a table is for, by the user's options."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from ocgl.schema.errors import Refused, quoted
from ocgl.streams.chunks import loose
from ocgl.streams.reading import Reading

TIMED = ("time", "label time")


class Roles(dict[str, str]):
    """For each column met so far: id, label, time, label time, vector, neighbors, link, left out or feature."""

    def __init__(self, reading: Reading, file: str) -> None:
        self._file, self._labelled = file, bool(reading.label_column)
        options: list[tuple[str, str, Sequence[str | None] | None]] = [
            ("id", "--id-column", [reading.id_column]),
            ("label", "--label-column", [reading.label_column]),
            ("time", "--time-column", [reading.time_column]),
            ("label time", "--label-time-column", [reading.label_time_column]),
            ("vector", "--vector-column", [reading.vector_column]),
            ("left out", "--ignore", reading.ignore),
            ("link", "--link", reading.link),
            ("code", "--category", reading.category),
        ]
        self._asked = [
            (role, option, name) for role, option, names in options for name in names or () if name
        ]

    def column(self, role: str) -> str | None:
        return next((name for name, its in self.items() if its == role), None)

    def asked(self, role: str, name: str) -> str | None:
        """The column's name as the option for this role gave it, if it did."""
        return next(
            (given for its, _, given in self._asked if its == role and loose(given) == loose(name)), None
        )

    def require(self, names: Iterable[str], role: str | None = None) -> None:
        """Refuse unless these columns hold all that the options name, or the one for a role."""
        names = list(filter(None, names))
        for its, option, name in self._asked:
            if role in (None, its) and loose(name) not in map(loose, names):
                known = ", ".join(map(quoted, names[:20])) + ", ..." * (len(names) > 20)
                raise Refused(f"{self._file} has no column {quoted(name)}; give {option} one of {known}.")

    def adopt(self, name: str, beside: Collection[str]) -> str:
        """An option means the column with exactly its name, if there is one."""
        asked = (
            role
            for role, _, given in self._asked
            if role != "code" and (given == name or (given not in beside and loose(given) == loose(name)))
        )
        role = self[name] = next(
            asked, "label" if loose(name) == "label" and not self._labelled else "feature"
        )
        if role in ("id", "label", *TIMED) and (first := self.column(role)) != name:
            raise Refused(f"{self._file} has two {role} columns, {quoted(first)} and {quoted(name)}.")
        return role

    def of_nested(self, name: str, values: list[Any]) -> str | None:
        """A row may be a node as the HTTP API takes it. None for a column that is to be flattened."""
        for role in ("vector", "left out"):
            if self.asked(role, name):
                return role
        listed = (value.get("indices") if isinstance(value, dict) else value for value in values)
        if name == "features" and any(isinstance(value, list | tuple) for value in listed):
            return "vector"
        return "neighbors" if name == "neighbors" else None
