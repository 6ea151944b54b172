"""Some rows of a user's file, as columns of text."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ocgl.schema import limits
from ocgl.schema.errors import Refused, quoted


@dataclass
class Chunk:
    lines: Sequence[int]
    columns: dict[str, list[str]] = field(default_factory=dict)  # an empty text where there is no value
    strings: set[str] = field(default_factory=set)  # columns that the file itself declares as text
    nested: dict[str, list[Any]] = field(default_factory=dict)  # columns with objects or lists, as they are

    def add(self, name: str, values: list[Any]) -> None:
        if name in self.columns or name in self.nested:
            raise Refused(f"Two keys both give the column {quoted(name)}; rename one.")
        types = set(map(type, values)) - {type(None)}
        if types & {dict, list, tuple}:
            self.nested[name] = values
            return
        self.columns[name] = ["" if value is None else str(value).strip() for value in values]
        if types == {str}:
            self.strings.add(name)

    def add_objects(self, rows: list[dict[Any, Any]], prefix: str = "") -> None:
        """A column for each key."""
        keys = dict.fromkeys(key for keys in dict.fromkeys(map(tuple, rows)) for key in keys)
        check_name_count(len(keys))
        for key in keys:
            self.add(f"{prefix}{key}".strip(), [row.get(key) for row in rows])

    def flatten(self, name: str) -> None:
        """The parts of an object or a list become the columns `address.city` or `embedding.0`."""
        values, others = self.nested.pop(name), set(self.nested)
        rows = [dict(enumerate(value)) if isinstance(value, list | tuple) else value for value in values]
        scalars = [None if type(row) is dict else row for row in rows]
        if scalars.count(None) < len(scalars):
            self.add(name, scalars)
        prefix = "" if name == "features" else f"{name}."
        self.add_objects([row if type(row) is dict else {} for row in rows], prefix)
        for part in [part for part in self.nested if part not in others]:
            self.flatten(part)


def check_name_count(count: int) -> None:
    if count > limits.FEATURE_NAMES:
        raise Refused(
            f"A graph takes at most {limits.FEATURE_NAMES:,} named features; "
            "save them as one list in JSON Lines or Parquet, and give it as --vector-column."
        )
