"""Checks nodes' times, which are Unix seconds, for numbers that mean something else, such as 20270104.

Small numbers are the hard case. In most graphs 20270104 is a date and 2027 a year, and as Unix seconds
both would lie in 1970. But some graphs count their time from zero, in steps or in seconds since their first
row, and pass through those numbers on the way.
"""

import re
from collections.abc import Sequence
from typing import Literal

from ocgl.schema.errors import Refused, SchemaConflict, quoted

TIMES = (-62_135_596_800, 253_402_300_800)  # the years 1 to 9999, in Unix seconds
SMALL = 100_000_000  # above any YYYYMMDD; as Unix seconds, March 1973
Timescale = Literal["dates", "steps"]  # whether a graph's times are real ones, or count from zero

# Patterns for the parts of a date that is written in digits alone.
YEAR, MONTH, DAY = r"(19|20)\d\d", r"(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
_DATE = re.compile(YEAR + MONTH + DAY)
_DATE_AND_TIME = re.compile(_DATE.pattern + r"([01]\d|2[0-3])([0-5]\d){1,2}")
_YEAR_OR_MONTH = re.compile(f"{YEAR}{MONTH}?")
_SPREADSHEET_DAYS = (25_569, 73_051)  # 1970 to 2099, counted in days as spreadsheets do
# Seconds that count from zero cross those numbers on their first day, but they also reach these. As day numbers they
# would be the years 2050 to 2136, in which no real node lies.
_LATE_ON_THE_FIRST_DAY = (54_789, 86_400)
# It takes this many distinct late times, and this share of all, so that placeholders and typing errors don't count.
_LEAST_LATE, _LATE_SHARE = 3, 0.1
_LARGE = 10**11  # below any YYYYMMDDhhmm; as Unix seconds, the year 5138
# For each unit, the number below which a time that is too large for seconds is likely to be in that unit.
_FINER_UNITS = (("milliseconds", 10**14), ("microseconds", 10**17), ("nanoseconds", 10**20))
_START_AT_ZERO = " If this graph's times do count from zero, begin with a request whose only time is 0."


class AmbiguousTime(SchemaConflict):
    """A node's time is probably not in Unix seconds. `reading` says what it looks like."""

    def __init__(self, node: str, time: float, reading: str, what: str = "time", advice: str = "") -> None:
        super().__init__(
            f"Node {quoted(node)}: the {what} {time:.16g} is ambiguous, since it looks like {reading} and "
            f'a number is read as Unix seconds; send seconds, or RFC 3339 such as "2027-01-04T12:00:00Z".{advice}'
        )


def check_range(ids: Sequence[str], times: Sequence[float | None], what: str = "time") -> None:
    """Refuse the times that are wrong for any graph. `what` is their name in a refusal."""
    for node, time in zip(ids, times, strict=False):
        if time is None or TIMES[0] <= time < _LARGE:
            continue
        if reading := _large_reading(time):
            raise AmbiguousTime(node, time, reading, what)
        if not TIMES[0] <= time < TIMES[1]:
            raise Refused(f"Node {quoted(node)}: {what} is outside the years 1 to 9999; send Unix seconds.")


def timescale(
    known: Timescale | None,
    ids: Sequence[str],
    times: Sequence[float | None],
    aging: bool,
    what: str = "time",
) -> Timescale:
    """Return a graph's timescale after it has received these nodes. The first nodes decide it.

    Unless the graph counts in steps, small times that look like dates are refused. Years and spreadsheet
    days keep their order when read as seconds, so they are refused only if a node's age matters (`aging`),
    as it does under a retention or a default label. A graph's first times are taken for seconds that count from
    zero if too many of them are too late to be day numbers.
    """
    if known == "steps":
        return known
    small = [
        (node, time) for node, time in zip(ids, times, strict=False) if time is not None and time < SMALL
    ]
    if not known and 2 * len(small) > len(ids) and _fill_a_first_day([time for _, time in small]):
        return "steps"
    suspects = [(node, time, reading) for node, time in small if (reading := _reading(time, aging))]
    # A count of steps passes through a few such numbers too, so they must be at least half of the small ones.
    if suspects and 2 * len(suspects) >= len(small):
        raise AmbiguousTime(*suspects[0], what, _START_AT_ZERO if aging and not known else "")
    return known or ("steps" if 2 * len(small) > len(ids) else "dates")


def may_be_ambiguous(time: float) -> bool:
    """Return whether `timescale` could refuse a request because of this time, in any graph."""
    return time < SMALL and _reading(time, aging=True) is not None


def _fill_a_first_day(times: Sequence[float]) -> bool:
    """Return whether small times are seconds that count from zero, and can't be a spreadsheet's day numbers."""
    late = {time for time in times if _LATE_ON_THE_FIRST_DAY[0] <= time < _LATE_ON_THE_FIRST_DAY[1]}
    return len(late) >= max(_LEAST_LATE, _LATE_SHARE * len(set(times)))


def date_reading(number: float) -> str | None:
    """Return what a number that is sent for a date feature is likely to mean, or None if that is Unix seconds."""
    if abs(number) >= _LARGE and (reading := _large_reading(abs(number))):
        return reading
    if not TIMES[0] <= number < TIMES[1]:
        return "a time outside the years 1 to 9999"
    if 0 < number < SMALL:  # as seconds, a day number would be a moment on the first day of 1970
        return _reading(number, aging=True) or ("a day number" if number < _SPREADSHEET_DAYS[0] else None)
    return None


def _large_reading(time: float) -> str | None:
    """Return what a large time could mean other than seconds, or None."""
    if _DATE_AND_TIME.fullmatch(f"{time:.0f}"):
        return "a date and a time of day"
    return next((unit for unit, below in _FINER_UNITS if TIMES[1] <= time < below), None)


def _reading(time: float, aging: bool) -> str | None:
    """Return what a small time could mean other than seconds, or None."""
    digits = f"{time:.16g}"
    if _DATE.fullmatch(digits):
        return "a date written as YYYYMMDD"
    if aging and _YEAR_OR_MONTH.fullmatch(digits):
        return "a year or a month"
    if aging and _SPREADSHEET_DAYS[0] <= time < _SPREADSHEET_DAYS[1]:
        return "a spreadsheet's day number"
    return None
