"""Reads the cells of `--data.time_column`: dates as people write them, or numbers that grow with time.

One cell may have several readings, as 03/04/2024 has. The whole column decides between them.
"""

import math
import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

from dateutil import parser

from datamodules.sources.cells import BadRowError

_THREE_NUMBERS = re.compile(r"(?<![\d:])(\d{1,4}) ?[/.年-] ?(\d{1,2}) ?[/.月-] ?(\d{1,4})(?![\d:])日?")
_DIGITS_AND_YEAR = re.compile(r"(\d{1,2})(\d\d)((?:19|20)\d\d)")
_MONTH_AND_YEAR = re.compile(r"(0?[1-9]|1[0-2])\.((?:19|20)\d\d)")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_LEAP_YEARS = (2000, 2004)
_FIRST_SHORT_YEAR_OF_THE_1900S = 69  # As in POSIX. dateutil's own choice moves with today's date.


class Time(NamedTuple):
    """One cell, with its value under each reading. A reading that does not fit the cell has NaN.

    A date's value is in seconds. `dmy` has the day first, then the month and the year, and so on.
    """

    text: str
    dmy: float = math.nan
    mdy: float = math.nan
    ymd: float = math.nan
    number: float = math.nan


DATE_ORDERS = ("dmy", "mdy", "ymd")
READINGS = (*DATE_ORDERS, "number")


def _given_offset(zone_name: str | None, offset: int | None) -> int | None:
    """Go by a written offset alone. dateutil would take a name such as EST by this machine's own zone."""
    return offset


def _parse_with_year(text: str) -> datetime:
    """Parse a date in words. dateutil fills in a missing year, which two different defaults bring to light."""
    first, second = (parser.parse(text, default=datetime(year, 1, 1), tzinfos=_given_offset) for year in _LEAP_YEARS)
    if first.year != second.year:
        raise ValueError("It has no year.")
    return first


def _seconds(text: str) -> float:
    """Return the seconds since 1970, or NaN for no date. A time without a zone is taken for UTC."""
    try:
        try:
            moment = datetime.fromisoformat(text)  # This is much faster than dateutil.
        except ValueError:
            moment = _parse_with_year(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, ArithmeticError):
        return math.nan


def _seconds_in_order(match: re.Match[str], order: str) -> float:
    """Read the three numbers of a date in one order, with whatever stands around them."""
    parts = dict(zip(order, match.groups(), strict=True))
    if len(parts["y"]) not in (2, 4) or len(parts["d"]) > 2 or len(parts["m"]) > 2:
        return math.nan
    year = int(parts["y"])
    if len(parts["y"]) == 2:
        year += 1900 if year >= _FIRST_SHORT_YEAR_OF_THE_1900S else 2000
    try:
        day = datetime(year, int(parts["m"]), int(parts["d"])).date()
    except ValueError:
        return math.nan
    text = match.string
    return _seconds(f"{text[: match.start()]}{day.isoformat()}{text[match.end() :]}")


def _in_any_order(text: str, seconds: float) -> Time:
    return Time(text, dmy=seconds, mdy=seconds, ymd=seconds)


def _readings(text: str) -> Time:
    if match := _MONTH_AND_YEAR.fullmatch(text):
        month, year = match.groups()
        return _in_any_order(text, _seconds(f"{year}-{month:0>2}-01"))._replace(number=float(text))
    if match := _DIGITS_AND_YEAR.fullmatch(text):
        return Time(text, dmy=_seconds_in_order(match, "dmy"), mdy=_seconds_in_order(match, "mdy"), number=float(text))
    if _NUMBER.fullmatch(text):
        return Time(text, number=float(text))
    match = _THREE_NUMBERS.search(text)
    if match is None:
        return _in_any_order(text, _seconds(text))
    if len(match[1]) == 4:
        return _in_any_order(text, _seconds_in_order(match, "ymd"))
    return Time(text, *(_seconds_in_order(match, order) for order in DATE_ORDERS))


@lru_cache(maxsize=2**14)
def parse_time(text: str) -> Time:
    """Return the readings of a cell, and raise `BadRowError` if it has none."""
    text = " ".join(text.split())
    if not text:
        raise BadRowError("the time is empty")
    time = _readings(text)
    if all(math.isnan(getattr(time, reading)) for reading in READINGS):
        raise BadRowError(f"the time {text!r:.60} is no number, and no date with a year, such as 2024-03-31")
    return time
