"""What the cells of a user's file mean: numbers, dates, booleans, labels and missing values."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from dateutil import parser

from ocgl.schema.features import LARGEST
from ocgl.schema.labels import Label

Read = Callable[[str], Any]  # raises ValueError for a cell of another kind

MISSING = frozenset(["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "NaN", "nan", "NaT", r"\N"])
_DASHES = {"-", "--", "–", "—", "?", "."}
_ERRORS = {"#DIV/0!", "#VALUE!", "#NUM!"}
NO_VALUE = MISSING | _DASHES | _ERRORS | {"None", "none", "na", "n.a."}  # among numbers and dates
BOOLEANS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}

_EPOCH = datetime(1970, 1, 1)
_WHOLE = re.compile(r"(0|-?[1-9][0-9]*)(?:[.,](?!000$)0+)?")  # 1,000 and 1.000 may be a thousand
_SYMBOLS = str.maketrans("−", "-", "$€£¥₹ \u00a0\u202f'’")
_NUMBERS = {
    decimal: re.compile(
        rf"[-+]?(?:[1-9]\d{{0,2}}(?:\{group}\d{{2,3}})*\{group}\d{{3}}|\d*)(?:\{decimal}\d*)?(?:[eE][-+]?\d+)?"
    )
    for decimal, group in (".,", ",.")
}
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DAY_AND_MONTH = re.compile(r"(\d\d?)(?:([/-])(\d\d?)\2(?:\d\d)?|\.(\d\d?)\.(?:\d\d)?)\d\d(?:[ ,T]|$)")
_OTHER_DATE = re.compile(
    rf"(?:[a-z]{{3,9}},? )?(?:\d{{4}}([-/.])\d\d?\1\d\d?"
    rf"|\d\d?[ -]{_MONTH}[ ,-]+\d\d(?:\d\d)?|{_MONTH} \d\d?,? \d{{4}})(?:[ ,T]|$)",
    re.IGNORECASE,
)
_COMPACT_DATE = re.compile(r"((?:19|20)\d{6})(?:[T ]?(\d{4}(?:\d\d)?(?:Z|[-+]\d\d:?\d\d)?))?(?:[.,]0+)?")


def whole(text: str) -> str:
    """`17` for the `17.0` that a data frame writes where a column has gaps."""
    return match[1] if (match := _WHOLE.fullmatch(text)) else text


def label(text: str) -> Label:
    """The label that a cell spells. Spaces around it are dropped, as the service would drop them."""
    text = text.strip()
    if text in BOOLEANS:
        return BOOLEANS[text]
    match = _WHOLE.fullmatch(text)
    return int(match[1]) if match and len(match[1]) < 19 else text  # an integer label has 64 bits


def boolean(text: str) -> bool:
    if text not in BOOLEANS:
        raise ValueError
    return BOOLEANS[text]


def number(text: str, decimal: str) -> float:
    """As a spreadsheet shows it: `1,234.50`, `€ 12`, `(3.5)` or `12%`."""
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


def date(text: str, day_first: bool) -> float:
    """Unix seconds. A time without a zone is in UTC."""
    try:
        if text[4:5] != "-" or text[7:8] != "-":
            raise ValueError  # `fromisoformat` would also take the number 20240131
        time = datetime.fromisoformat(text)
    except ValueError:
        time = _spelled_date(text, day_first)
    return time.timestamp() if time.tzinfo else (time - _EPOCH).total_seconds()


def compact_date(text: str) -> float:
    """Unix seconds for a date without separators, such as `20270104`, `202701041230` or `20270104T123000Z`."""
    if not (match := _COMPACT_DATE.fullmatch(text)):
        raise ValueError
    time = datetime.fromisoformat(f"{match[1]}T{match[2] or '0000'}")
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


@lru_cache(4_096)
def _spelled_date(text: str, day_first: bool) -> datetime:
    numeric = DAY_AND_MONTH.match(text)
    if not (numeric or _OTHER_DATE.match(text)):
        raise ValueError
    if numeric and int((numeric[3] or numeric[4]) if day_first else numeric[1]) > 12:
        raise ValueError  # dateutil would swap the day and the month
    if numeric and numeric[4] and not day_first:
        raise ValueError  # no country writes month.day.year
    try:
        return parser.parse(text, dayfirst=bool(numeric and day_first), tzinfos=_zone)
    except OverflowError:
        raise ValueError from None


def _zone(name: str | None, offset: int | None) -> int:
    if name and offset is None:
        raise ValueError  # an abbreviation such as CST names several zones
    return offset or 0


def attempted(read: Read, texts: Sequence[str]) -> list[Any]:
    """Each cell's value, or None where it has none of this kind."""
    values = []
    for text in texts:
        try:
            values.append(read(text))
        except ValueError:
            values.append(None)
    return values
