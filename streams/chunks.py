"""Some rows of a user's file, as columns of text."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ocgl.schema import limits
from ocgl.schema.errors import Refused


def loose(name: str) -> str:
    """The same for `Order ID` and `order_id`."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFC", name).casefold()) or name


@dataclass
class Chunk:
    lines: Sequence[int]
    columns: dict[str, list[str]]  # an empty text where there is no value
    strings: set[str] = field(default_factory=set)  # columns that the file itself declares as text
    nested: dict[str, list[Any]] = field(default_factory=dict)  # columns with objects or lists, as they are

    def add(self, columns: Iterable[tuple[Any, list[Any]]], prefix: str = "") -> "Chunk":
        for key, values in columns:
            name, types = f"{prefix}{key}".strip(), set(map(type, values)) - {type(None)}
            if types & {dict, list, tuple}:
                self.nested[name] = values
                continue
            self.columns[name] = ["" if value is None else str(value).strip() for value in values]
            if types == {str}:
                self.strings.add(name)
        return self

    def flatten(self, name: str) -> None:
        """The parts of an object or a list become the columns `address.city` or `embedding.0`."""
        values, others = self.nested.pop(name), set(self.nested)
        rows = [dict(enumerate(value)) if isinstance(value, list | tuple) else value for value in values]
        if any(row is not None and type(row) is not dict for row in rows):
            self.add([(name, [None if type(row) is dict else row for row in rows])])
        self.add(
            transposed([row if type(row) is dict else {} for row in rows]),
            "" if name == "features" else f"{name}.",
        )
        for part in [part for part in self.nested if part not in others]:
            self.flatten(part)


def transposed(rows: list[dict[Any, Any]]) -> Iterator[tuple[Any, list[Any]]]:
    names = dict.fromkeys(name for keys in dict.fromkeys(map(tuple, rows)) for name in keys)
    check_name_count(len(names))
    return ((name, [row.get(name) for row in rows]) for name in names)


def check_name_count(count: int) -> None:
    if count > limits.FEATURE_NAMES:
        raise Refused(
            f"A graph takes at most {limits.FEATURE_NAMES:,} named features; "
            "save them as one list in JSON Lines or Parquet, and give it as --vector-column."
        )
