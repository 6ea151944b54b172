"""Parses the text of one cell as a number, a date, a boolean or a label, and lists the texts for no value."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from dateutil import parser

from ocgl.schema.features import LARGEST
from ocgl.schema.labels import Label
from ocgl.schema.times import TIMES
from ocgl.schema.values import EXACT_INTEGERS, without_zero_fraction

Parse = Callable[[str], Any]  # raises ValueError for a cell of another type

# These mean "no value" in any column.
MISSING = frozenset(["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "NaN", "nan", "NaT", r"\N"])
_DASHES = {"-", "--", "–", "—", "?", "."}
SPREADSHEET_ERRORS = frozenset(["#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?"])
_INFINITIES = {sign + word for sign in ("", "+", "-") for word in ("inf", "Inf", "INF", "Infinity", "∞")}
# Among numbers, dates and booleans there are more, which could be real values in a category.
MISSING_NUMBER = MISSING | _DASHES | SPREADSHEET_ERRORS | _INFINITIES | {"None", "none", "na", "n.a."}
BOOLEANS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}
LETTERS = {"t": True, "f": False}  # booleans as Postgres writes them, in a column that has nothing else

_EPOCH = datetime(1970, 1, 1)
_LABEL_DIGITS = 18  # an integer label has 64 bits, which any number of this length fits
_INTEGER = re.compile(r"0|-?[1-9][0-9]*")
_DAY_MILLISECONDS = 86_400_000
_FEW_MILLISECONDS = 10**10  # above any time of this age in seconds; as milliseconds, April 1970
_TAG_SEPARATOR = re.compile(r"[|;,]")
# A number of 12 digits or more as a spreadsheet or a data frame rounds it, or a long one with a fraction of zeros.
_ROUNDED = re.compile(r"^-?(?:\d(?:[.,]\d+)?[eE]\+(?:1[1-9]|[2-9]\d)|(\d{16,})\.0+)$", re.MULTILINE)
# Replaces the typographic minus, and drops currencies and the spaces or apostrophes between thousands.
_SYMBOLS = str.maketrans("−", "-", "$€£¥₹ \u00a0\u202f'’")
# For each decimal mark, a number whose digits may be grouped by the other mark: 1,234.5 or 12,34,567.
_NUMBERS = {
    decimal: re.compile(
        rf"[-+]?(?:[1-9]\d{{0,2}}(?:\{group}\d{{2,3}})*\{group}\d{{3}}|\d*)(?:\{decimal}\d*)?(?:[eE][-+]?\d+)?"
    )
    for decimal, group in (".,", ",.")
}
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
# A date that may start with the day or the month. The groups are the first number, then the separator and the
# second number of 01/02/24 or 01-02-2024, or else the second number of 01.02.2024.
DAY_AND_MONTH = re.compile(r"(\d\d?)(?:([/-])(\d\d?)\2(?:\d\d)?|\.(\d\d?)\.(?:\d\d)?)\d\d(?:[ ,T]|$)")
# A date with only one reading, perhaps after a weekday: 2024/1/31, 31 Jan 2024 or January 31, 2024.
_OTHER_DATE = re.compile(
    rf"(?:[a-z]{{3,9}},? )?(?:\d{{4}}([-/.])\d\d?\1\d\d?"
    rf"|\d\d?[ -]{_MONTH}[ ,-]+\d\d(?:\d\d)?|{_MONTH} \d\d?,? \d{{4}})(?:[ ,T]|$)",
    re.IGNORECASE,
)
_COMPACT_DATE = re.compile(r"((?:19|20)\d{6})(?:[T ]?(\d{4}(?:\d\d)?(?:Z|[-+]\d\d:?\d\d)?))?(?:[.,]0+)?")


def first_rounded_id(ids: Sequence[str]) -> str | None:
    """Returns the first id that a floating-point number was too short for, such as `4.87321E+18`, or None."""
    joined = "\n".join(ids)
    matches = _ROUNDED.finditer(joined) if "+" in joined or ".0" in joined else ()
    rounded = (match[0] for match in matches if not match[1] or int(match[1]) >= EXACT_INTEGERS)
    return next((text for text in rounded if text in ids), None)


def split_tags(text: str) -> list[str]:
    """Returns the tags in `a|b`, `a; b` or `a,b`, also where Python or Postgres wrote `['a', 'b']` or `{a,b}`."""
    if text[:1] + text[-1:] in ("[]", "{}"):
        return [tag.strip().strip("'\"") for tag in _TAG_SEPARATOR.split(text[1:-1])]
    return [] if text in MISSING else [tag.strip() for tag in _TAG_SEPARATOR.split(text)]


def parse_label(text: str) -> Label:
    """Returns a cell as a boolean, integer or text label. Like the service, it drops surrounding spaces."""
    text = text.strip()
    if text in BOOLEANS:
        return BOOLEANS[text]
    digits = without_zero_fraction(text)
    return int(digits) if _INTEGER.fullmatch(digits) and len(digits) <= _LABEL_DIGITS else text


def parse_boolean(text: str) -> bool:
    """Parses a word or a letter for true or false, and raises ValueError for any other text."""
    if (value := BOOLEANS.get(text, LETTERS.get(text))) is None:
        raise ValueError
    return value


def parse_milliseconds(text: str) -> float:
    """Parses Unix milliseconds into seconds. A number that is more likely to be seconds raises ValueError."""
    number = parse_number(text, ".")
    looks_like_seconds = abs(number) < _FEW_MILLISECONDS and number % _DAY_MILLISECONDS
    if looks_like_seconds or not TIMES[0] <= number / 1000 < TIMES[1]:
        raise ValueError
    return number / 1000


def parse_number(text: str, decimal: str) -> float:
    """Parses a number as a spreadsheet shows it, such as `1,234.50`, `€ 12`, `(3.5)` or `12%`.

    `decimal` is the decimal mark. A number too large to be a feature raises ValueError, like any other text.
    """
    text = text.translate(_SYMBOLS)
    if text[:1] == "(" and text[-1:] == ")":
        text = "-" + text[1:-1]
    digits = text.removesuffix("%")
    if not _NUMBERS[decimal].fullmatch(digits):
        raise ValueError
    plain = digits.replace("," if decimal == "." else ".", "").replace(",", ".")
    value = float(plain) / (100 if text.endswith("%") else 1)
    if abs(value) > LARGEST:
        raise ValueError
    return value


def parse_date(text: str, day_first: bool) -> float:
    """Parses a date, perhaps with a time of day, into Unix seconds. Without a zone it is in UTC."""
    try:
        if text[4:5] != "-" or text[7:8] != "-":
            raise ValueError  # `fromisoformat` would also take the number 20240131
        time = datetime.fromisoformat(text)
    except ValueError:
        time = _parse_other_date(text, day_first)
    return time.timestamp() if time.tzinfo else (time - _EPOCH).total_seconds()


def parse_compact_date(text: str) -> float:
    """Parses a date without separators, such as `20270104` or `20270104T123000Z`, into Unix seconds."""
    if not (match := _COMPACT_DATE.fullmatch(text)):
        raise ValueError
    time = datetime.fromisoformat(f"{match[1]}T{match[2] or '0000'}")
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


@lru_cache(4_096)  # dateutil is slow, and this holds every day of eleven years
def _parse_other_date(text: str, day_first: bool) -> datetime:
    """Parses a date that isn't ISO 8601. The patterns come first, since dateutil accepts almost any text."""
    numeric = DAY_AND_MONTH.match(text)
    if not (numeric or _OTHER_DATE.match(text)):
        raise ValueError
    if numeric and int((numeric[3] or numeric[4]) if day_first else numeric[1]) > 12:
        raise ValueError  # dateutil would swap the day and the month
    if numeric and numeric[4] and not day_first:
        raise ValueError  # no country writes month.day.year
    try:
        return parser.parse(text, dayfirst=bool(numeric and day_first), tzinfos=_zone_offset)
    except OverflowError:
        raise ValueError from None


def _zone_offset(name: str | None, offset: int | None) -> int:
    """Tells dateutil a zone's offset from UTC, in seconds."""
    if name and offset is None:
        raise ValueError  # an abbreviation such as CST names several zones
    return offset or 0


def parse_each(parse: Parse, texts: Sequence[str]) -> list[Any]:
    """Returns each cell's value, or None for a cell that `parse` rejects."""
    values = []
    for text in texts:
        try:
            values.append(parse(text))
        except ValueError:
            values.append(None)
    return values
