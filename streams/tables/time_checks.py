"""Refuses times that would be misread. Any number passes for Unix seconds, but many are meant otherwise."""

import re
from collections.abc import Sequence
from itertools import compress

import numpy as np

from ocgl.schema.errors import Refused, quoted
from ocgl.schema.times import DAY, MONTH, TIMES, YEAR, Timescale, check_range, date_reading, timescale
from ocgl.schema.values import without_zero_fraction
from ocgl.streams.tables.table_file import TableFile

_DAY_NUMBERS = (32_874, 54_789)  # the years 1990 to 2050, as a spreadsheet counts days
_INTEGER = re.compile(r"-?[0-9]{1,20}")
_MILLISECONDS_END = 4_102_444_800_000  # the year 2100
_PRESENT_YEARS = (1_262_304_000_000, 2_208_988_800_000)  # 2010 to 2040, in milliseconds
_NAME_OF_A_TIME = re.compile(
    r"(?i:(?<![a-z])(?:date|time|timestamp|datetime|at|on|ts)(?![a-z]))|[a-z](?:At|Date|Time)"
)
# Dates without separators that have no sure reading: 04012027, 040127, 270104 or 2027010412.
_AMBIGUOUS_DATE = re.compile(
    rf"({DAY}{MONTH}|{MONTH}{DAY})({YEAR}|\d\d)|\d\d{MONTH}{DAY}|{YEAR}{MONTH}{DAY}([01]\d|2[0-3])"
)


def refuse_ambiguous_dates(name: str, sample: Sequence[str]) -> None:
    """Refuses a column whose cells all look like `04012027`. As Unix seconds, most would land in 1970."""
    if sample and all(map(_is_ambiguous_date, sample)):
        raise Refused(
            f"{quoted(name)} seems to hold dates without separators, such as {quoted(sample[0])}; "
            "write them as 2027-01-04, or 2027-01-04 12:00."
        )


def _is_ambiguous_date(text: str) -> bool:
    digits = without_zero_fraction(text)
    if len(digits) == 7:  # a spreadsheet drops the leading zero of 04012027
        digits = digits.zfill(8)
    return bool(_AMBIGUOUS_DATE.fullmatch(digits))


def refuse_day_numbers(name: str, times: np.ndarray) -> None:
    """Refuses a column whose times, apart from NaN, all look like a spreadsheet's count of days."""
    given = times[~np.isnan(times)]
    if len(given) and _DAY_NUMBERS[0] < given.min() <= given.max() < _DAY_NUMBERS[1]:
        raise Refused(f"{quoted(name)} seems to hold a spreadsheet's day numbers; save them as dates.")


def are_milliseconds(name: str, sample: Sequence[str], are_dates: bool) -> bool:
    """Whether a column holds Unix milliseconds, as pandas' `to_json`, Java and JavaScript write dates.

    A barcode or a company's revenue can be as large. So unless the column is known to hold dates (`are_dates`), its
    name must say so, or its values must be whole days, or whole seconds of the present years.
    """
    digits = list(map(without_zero_fraction, sample))
    numbers = [int(text) for text in digits if _INTEGER.fullmatch(text)]
    if 2 * sum(TIMES[1] <= abs(number) < _MILLISECONDS_END for number in numbers) <= len(sample):
        return False
    return (
        are_dates
        or bool(_NAME_OF_A_TIME.search(name))
        or all(number % 86_400_000 == 0 for number in numbers)
        or all(number % 1_000 == 0 and _PRESENT_YEARS[0] < number < _PRESENT_YEARS[1] for number in numbers)
    )


def refuse_other_units(file: TableFile, name: str, lines: Sequence[int], times: np.ndarray) -> None:
    """Refuses the first time outside the range that a graph takes, which is usually one in a finer unit."""
    outside = np.flatnonzero((times < TIMES[0]) | (times >= TIMES[1]))
    if len(outside):
        cause = f"{quoted(name)} looks like {date_reading(times[outside[0]])}; use dates or Unix seconds throughout."
        raise file.error_at(lines[outside[0]], cause)


def refuse_other_than_seconds(
    file: TableFile, name: str, lines: Sequence[int], numbers: Sequence[float]
) -> None:
    """Refuses the first number, for a feature that holds dates, that is unlikely to be Unix seconds."""
    for line, number in zip(lines, numbers, strict=False):
        if number is not None and number == number and (reading := date_reading(number)):
            cause = f"{quoted(name)} holds dates in this graph, and {number:.16g} looks like {reading}"
            raise file.error_at(line, f"{cause}; save the column as dates.")


class TimeCheck:
    """Applies the service's own rules for nodes' or labels' times to one chunk after another.

    The service would refuse the same times, but only after it had stored the rows above them.
    """

    def __init__(self, file_name: str, what: str) -> None:
        self._file_name, self._what = file_name, what
        self._timescale: Timescale | None = None  # of the times so far

    def check(self, ids: Sequence[str], times: np.ndarray) -> None:
        """Checks the next rows. `times` has NaN for a row without a time."""
        given = ~np.isnan(times)
        if not given.any():
            return
        timed_ids, seconds = list(compress(ids, given)), times[given].tolist()
        try:
            check_range(timed_ids, seconds, self._what)
            self._timescale = timescale(self._timescale, timed_ids, seconds, aging=False, what=self._what)
        except Refused as refusal:
            raise Refused(f"{self._file_name}: {refusal.detail}") from None
