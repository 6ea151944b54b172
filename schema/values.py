"""The one definition of what a value is, for JSON, the binary event, data frames and files alike.

| Type       | In a record of named features                                                              |
|------------|--------------------------------------------------------------------------------------------|
| missing    | Left out. None, NaN, infinity, a blank string and an empty list are all missing            |
| `number`   | An integer or a float. A whole float is written as an integer                              |
| `boolean`  | True or false                                                                              |
| `category` | A string                                                                                   |
| `date`     | Unix seconds. It is sent as an RFC 3339 string, and its name is listed in `Features.dates` |
| `tags`     | A sorted list of distinct strings                                                          |
| `vector`   | A list of floats, with None for a missing entry                                            |
| `text`     | A string, exactly as it was sent, under the key `text_key(name)`                           |

A sender only has to pass its values to `features.named_features`, its ids to `id_text`, its labels to `label` and its
times to `seconds`. It leaves names, categories and labels as they are spelled. How those are stored depends on what
the graph already holds, so `graph_schema.resolved` decides that, with `name_key`, `category` and `normalized`.
"""

import math
import re
import unicodedata
from collections.abc import Iterable
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import orjson

from ocgl.schema.errors import Refused, quoted

ValueType = Literal["number", "boolean", "category", "date", "tags", "vector", "text"]

EXACT_INTEGERS = 2**53  # a float64 holds every integer below this exactly
_TEXT_MARK = "\x02"  # ASCII's "start of text"; a feature's name may not begin with it
SCALAR_TYPES: dict[type, ValueType] = {int: "number", float: "number", bool: "boolean", str: "category"}
# No-break and typographic spaces become plain ones. Invisible marks, such as a byte order mark, are dropped.
_SPACES = dict.fromkeys([0xA0, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000], " ")
_INVISIBLE = dict.fromkeys([0xAD, 0x200B, 0x200E, 0x200F, *range(0x202A, 0x202F), 0x2060, 0xFEFF])
_PLAIN_CHARACTERS = _SPACES | _INVISIBLE
# An integer, perhaps with a fraction of zeros. 1,000 and 1.000 don't match, since they may be a thousand.
_INTEGER = re.compile(r"(0|-?[1-9][0-9]*)(?:[.,](?!000$)0+)?")
# What separates the words of a name. Before a digit it may carry meaning, as in x_1_11, x_11_1 and lag_-1.
_SEPARATOR = re.compile(r"[\s_.-]+(?![\s_.\d-])|(?<![\s_.\d-])[\s_](?=\d)")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[Tt ]\d|$)")
_CACHED_NAMES = 2**14  # a few graphs' worth of names, at the limit of 4,096 each


def text_key(name: str) -> str:
    """Return the key under which a record holds the text of this name."""
    return _TEXT_MARK + name


def is_text_key(key: str) -> bool:
    """Whether a record's key is that of a text, and not a feature's name."""
    return key.startswith(_TEXT_MARK)


def text_keys(keys: Iterable[str]) -> set[str]:
    """Return those of a record's keys that are the keys of texts."""
    return {key for key in keys if key[:1] == _TEXT_MARK}


def text_name(key: str) -> str:
    """Return the name that users know a record's key by. A feature's name is returned as it is."""
    return key.removeprefix(_TEXT_MARK)


def value_type(key: str, value: Any) -> ValueType:
    """Return the type of a record's value. A date passes for a number, since only `Features.dates` marks it."""
    if type(value) is list:
        return "tags" if type(value[0]) is str else "vector"
    return "text" if type(value) is str and is_text_key(key) else SCALAR_TYPES[type(value)]


def normalized(text: str) -> str:
    """Return the form in which a name, a label or a tag is compared: composed (NFC), with plain spaces, trimmed.

    Example:
        >>> normalized("Malmo\\u0308\\u00a0") == "Malm\\u00f6"
        True
    """
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_PLAIN_CHARACTERS))
    return text.strip()


@lru_cache(_CACHED_NAMES)
def name_key(name: str) -> str:
    """Return what all the spellings of one name share. Case and the separators between words don't count.

    Example:
        >>> name_key("Order Amount") == name_key("order_amount") == name_key("orderAmount")
        True
    """
    return _SEPARATOR.sub("", unicodedata.normalize("NFKC", normalized(name)).casefold()) or name


def without_zero_fraction(text: str) -> str:
    """Turn `17.0` into `17`. A data frame writes integers that way if their column has gaps."""
    match = _INTEGER.fullmatch(text)
    return match[1] if match else text


def category(value: str | int) -> str:
    """Return the stored spelling of a category or a tag. It is empty if the value is blank.

    Example:
        >>> category(102), category("102"), category("102.0 ")
        ('102', '102', '102')
    """
    text = normalized(str(value))
    return without_zero_fraction(text) if text[-1:] == "0" else text


def tags(items: Iterable[str | int]) -> list[str]:
    """Return a set of tags as it is stored: each spelled like a category, sorted, with no repeats and no blanks."""
    return sorted(set(filter(None, map(category, items))))


def plain(value: Any) -> Any:
    """Return a value from Python, NumPy, pandas or torch as None, a boolean, a number, a string or a list.

    Every kind of missing number or time becomes None, and a whole float an integer. A date or a time becomes a
    `datetime` with a zone, which is UTC unless it had one.

    Raises:
        Refused: The value has no such form.
    """
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return plain(_from_numpy(value))
    if isinstance(value, float | Decimal):
        number = float(value)
        if not math.isfinite(number):
            return None
        is_whole = number.is_integer() and (isinstance(value, Decimal) or abs(number) < EXACT_INTEGERS)
        return int(value) if is_whole and abs(number) < 2**63 else number
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, date):
        time = value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
        return time if time.tzinfo else time.replace(tzinfo=UTC)
    if isinstance(value, list | tuple | set | frozenset | range):
        return list(map(plain, value))
    if isinstance(value, str | int):  # a member of an enum, for example
        return orjson.loads(orjson.dumps(value))
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    raise Refused(f"A {type(value).__name__} is not a number, a boolean, a string, a time or a list of such.")


def _from_numpy(value: np.ndarray | np.generic) -> Any:
    if value.dtype.kind == "M":
        value = value.astype("datetime64[us]")  # `tolist` would give nanoseconds as an integer
    elif value.dtype.kind == "m":
        raise Refused("A duration is no value; convert it to a number, such as its seconds.")
    elif value.dtype.kind == "f" and value.dtype.itemsize > 8:
        value = value.astype(np.float64)
    return value.tolist()


def feature(value: Any) -> Any:
    """Return a feature's value as a record holds it, or None if it is missing. A time stays a `datetime`.

    Example:
        >>> feature(2.0), feature(float("inf")), feature(("b", "a", "b")), feature([1, None])
        (2, None, ['a', 'b'], [1.0, None])
    """
    if type(value) is list and set(map(type, value)) == {float} and math.isfinite(sum(value)):
        return value  # an embedding, which is too long to be converted entry by entry
    value = plain(value)
    if type(value) is not list:
        return value
    types = set(map(type, value)) - {type(None)}
    if str in types and types <= {str, int}:
        return tags(item for item in value if item is not None) or None
    if not types <= {int, float}:
        raise Refused("A list holds either strings (tags) or numbers (a vector), and nothing else.")
    return [None if item is None else float(item) for item in value] if types else None


def label(value: Any, what: str = "A label") -> str | int | None:
    """Return a label as a string, an integer or a boolean, or None if it is missing. `what` begins a refusal."""
    value = plain(value)
    if isinstance(value, list):
        raise Refused(f"{what} can't be a list, since a node has only one; choose one of {quoted(value)}.")
    if isinstance(value, float) and value.is_integer():
        raise Refused(
            f"{what} can't be the float {value!r}, which has lost its last digits; "
            "read its column as strings or integers."
        )
    if not isinstance(value, str | int | None):
        raise Refused(f"{what} must be a string or an integer, not {quoted(value)}.")
    return value


def id_text(value: Any, what: str = "An id") -> str | None:
    """Return an id as a string, or None if it is missing. A string is never changed. `what` begins a refusal.

    Example:
        >>> id_text(17), id_text(17.0), id_text("17.0"), id_text(float("nan"))
        ('17', '17', '17.0', None)
    """
    value = label(value, what)
    if isinstance(value, bool):
        raise Refused(f"{what} must be a string or an integer; for a mask, pass the ids that it selects.")
    return None if value is None else str(value)


def date_seconds(text: str) -> float | None:
    """Return the Unix seconds of an ISO 8601 date or time, or None for any other text. It is in UTC by default."""
    text = normalized(text)
    if not _ISO_DATE.match(text):  # `fromisoformat` would also take the number 20240131
        return None
    try:
        return plain(datetime.fromisoformat(text.upper())).timestamp()
    except ValueError:
        return None


def date_text(seconds: float) -> str:
    """Return Unix seconds as the RFC 3339 string that marks a date, together with `Features.dates`."""
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def seconds(value: Any) -> float | None:
    """Return a node's or a label's time in Unix seconds, or None if it is missing.

    A number is taken as it is. Whether it is likely to mean seconds is checked with the event, by `times.py`.

    Example:
        >>> seconds("1970-01-02"), seconds(date(1970, 1, 2)), seconds(86_400)
        (86400.0, 86400.0, 86400.0)
    """
    value = plain(value)
    if isinstance(value, datetime):
        return value.timestamp()
    if value is None or type(value) in (int, float):
        return None if value is None else float(value)
    if isinstance(value, str) and not value.strip():
        return None
    if not isinstance(value, str) or (time := date_seconds(value)) is None:
        raise Refused(
            f'{quoted(value)} is not a time; send Unix seconds, or one such as "2027-01-04T12:00:00Z".'
        )
    return time
