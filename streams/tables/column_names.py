"""Matches the column name that a user typed with the names in a table's header."""

import re
import unicodedata
from collections.abc import Collection

from ocgl.schema.errors import Refused, quoted
from ocgl.schema.values import name_key

_NUMBER = re.compile(r"-?\d+")
_NAMES_LISTED = 20  # in an error message, which has to stay readable for a wide table


def loose_name(name: str) -> str:
    """Returns the name without case, spaces and punctuation, so that `Order ID` equals `order_id`."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFC", name).casefold()) or name


def matching_columns(name: str, columns: Collection[str]) -> list[str]:
    """Returns the column with exactly this name, or else all that have the same `loose_name`."""
    if name in columns:
        return [name]
    return [column for column in columns if loose_name(column) == loose_name(name)]


def matching_feature(name: str, features: Collection[str]) -> str | None:
    """Returns the graph's feature that a column's name spells. Unlike an option, `x_1_11` doesn't find `x_11_1`."""
    if name in features:
        return name
    same = (feature for feature in features if name_key(feature) == name_key(name))
    alike = (
        each for each in matching_columns(name, features) if _NUMBER.findall(each) == _NUMBER.findall(name)
    )
    return next(same, None) or next(alike, None)


def find_column(name: str, columns: Collection[str], file_name: str, option: str) -> str:
    """Returns the column that `option` names. If there is none, the refusal lists the file's columns."""
    if found := matching_columns(name, columns):
        return found[0]
    known = [quoted(column) for column in columns if column]
    listed = ", ".join(known if len(known) <= _NAMES_LISTED else [*known[:_NAMES_LISTED], "..."])
    raise Refused(f"{file_name} has no column {quoted(name)}; give {option} one of {listed}.")
