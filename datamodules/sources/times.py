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
_THREE_SPACED_NUMBERS = re.compile(r"(\d{1,4}) (\d{1,2}) (\d{1,4})(?![\d:])")
_DIGITS_AND_YEAR = re.compile(r"(\d{1,2})(\d\d)((?:19|20)?\d\d)")
_YEAR_AND_DIGITS = re.compile(r"((?:19|20)?\d\d)(\d\d)(\d\d)")
_MONTH_AND_YEAR = re.compile(r"(0?[1-9]|1[0-2])\.((?:19|20)\d\d)")
_YEAR_AND_MONTH = re.compile(r"((?:19|20)\d\d)\.(0?[1-9]|1[0-2])")
_DAY_MONTH_NAME_AND_SHORT_YEAR = re.compile(r"\d\d?\W[A-Za-z]+\W\d\d(?![\d:])")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
# dateutil reads GMT+2 as POSIX does, as two hours behind. People and browsers mean two hours ahead.
_ZONE_BEFORE_OFFSET = re.compile(r"(GMT|UTC)(?=[+-]\d)")
_TWO_DEFAULTS = (datetime(2000, 1, 1), datetime(2004, 3, 1))
_FIRST_SHORT_YEAR_OF_THE_1900S = 69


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


def _full_year(short_year: int) -> int:
    return short_year + (1900 if short_year >= _FIRST_SHORT_YEAR_OF_THE_1900S else 2000)


class _FixedCenturies(parser.parserinfo):
    """Completes a year of two digits as POSIX does. dateutil's own choice moves with today's date."""

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        return year if century_specified or year >= 100 else _full_year(year)


_PARSER = parser.parser(_FixedCenturies())


def _given_offset(zone_name: str | None, offset: int | None) -> int | None:
    """Go by a written offset alone. dateutil would take a name such as EST by this machine's own zone."""
    return offset


def _parse_words(text: str) -> datetime:
    """Parse a date in words. dateutil fills in a missing year or month, which two different defaults bring to light."""
    text = _ZONE_BEFORE_OFFSET.sub("", text)
    first, second = (_PARSER.parse(text, default=default, tzinfos=_given_offset) for default in _TWO_DEFAULTS)
    if first != second or first.year < 1000:
        raise ValueError("It lacks a year or a month.")
    return first


def _seconds(text: str) -> float:
    """Return the seconds since 1970, or NaN for no date. A time without a zone is taken for UTC."""
    try:
        try:
            moment = datetime.fromisoformat(text)  # This is much faster than dateutil.
        except ValueError:
            moment = _parse_words(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, ArithmeticError):
        return math.nan


@lru_cache(maxsize=2**17)
def _time_of_day(before_date: str, after_date: str) -> float:
    """Return the seconds that the text around a date adds to it. Many rows share that text, and dateutil is slow."""
    return _seconds(f"{before_date}1970-01-01{after_date}")


def _seconds_in_order(match: re.Match[str], order: str) -> float:
    """Read the three numbers of a date in one order, with whatever stands around them."""
    parts = dict(zip(order, match.groups(), strict=True))
    if len(parts["y"]) not in (2, 4) or len(parts["d"]) > 2 or len(parts["m"]) > 2:
        return math.nan
    year = int(parts["y"]) if len(parts["y"]) == 4 else _full_year(int(parts["y"]))
    try:
        day = datetime(year, int(parts["m"]), int(parts["d"]), tzinfo=UTC)
    except ValueError:
        return math.nan
    text = match.string
    return day.timestamp() + _time_of_day(text[: match.start()], text[match.end() :])


def _in_any_order(text: str, seconds: float) -> Time:
    return Time(text, dmy=seconds, mdy=seconds, ymd=seconds)


def _number_readings(text: str) -> Time:
    """Read a number as itself, and as the dates that it may stand for, as 31012024 does."""
    time = Time(text, number=float(text))
    if match := _YEAR_AND_MONTH.fullmatch(text):
        year, month = match.groups()
        return time._replace(ymd=_seconds(f"{year}-{month:0>2}-01"))
    digits = text.removesuffix(".0")  # pandas writes that in a column that has a blank cell.
    if match := _DIGITS_AND_YEAR.fullmatch(digits):
        time = time._replace(dmy=_seconds_in_order(match, "dmy"), mdy=_seconds_in_order(match, "mdy"))
    if match := _YEAR_AND_DIGITS.fullmatch(digits):
        time = time._replace(ymd=_seconds_in_order(match, "ymd"))
    return time


def _readings(text: str) -> Time:
    if match := _MONTH_AND_YEAR.fullmatch(text):
        month, year = match.groups()
        return _in_any_order(text, _seconds(f"{year}-{month:0>2}-01"))
    if _NUMBER.fullmatch(text):
        return _number_readings(text)
    match = _THREE_NUMBERS.search(text) or _THREE_SPACED_NUMBERS.match(text)
    if match is None:
        time = _in_any_order(text, _seconds(text))
        return time._replace(ymd=math.nan) if _DAY_MONTH_NAME_AND_SHORT_YEAR.match(text) else time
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
