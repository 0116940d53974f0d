"""Finds the one reading that fits a whole column of times, or says why there is none."""

import math
from array import array

import numpy as np
from scipy import stats

from datamodules.errors import DataError
from datamodules.sources.times import DATE_ORDERS, READINGS, Time

_IN_WORDS = {"dmy": "the day first", "mdy": "the month first", "ymd": "the year first", "number": "plain numbers"}
_SHARE_OF_DATES = 0.9
"""A column of numbers may be meant as dates if this share of them are dates. The others may be slips."""


class TimeColumn:
    """Collects the times of all rows.

    Args:
        date_order: The reading that the user has given, if any.
    """

    def __init__(self, date_order: str | None) -> None:
        self._date_order = date_order
        self._values = {reading: array("d") for reading in READINGS}
        self._fitting: tuple[str, ...] = READINGS if date_order is None else (date_order,)
        self._deciding_cell = ""
        self._ambiguous_cell = ""

    def add(self, time: Time, place: str) -> None:
        """Add a row's time, and raise if no reading fits both it and the rows before it."""
        fitting = tuple(reading for reading in self._fitting if not math.isnan(getattr(time, reading)))
        if not fitting:
            raise self._misfit_error(time, place)
        if fitting != self._fitting:
            self._fitting = fitting
            self._deciding_cell = f"{time.text!r} in {place}"
        for reading, values in self._values.items():
            values.append(getattr(time, reading))
        if not self._ambiguous_cell or len({getattr(time, reading) for reading in fitting}) > 1:
            self._ambiguous_cell = time.text

    def _misfit_error(self, time: Time, place: str) -> DataError:
        problem = f"{place}: the time {time.text!r}"
        if self._date_order is not None:
            return DataError(
                f"{problem} does not fit --data.date_order {self._date_order}, for {_IN_WORDS[self._date_order]}."
            )
        return DataError(f"{problem} is not written like {self._deciding_cell}. Write all times in one way.")

    def values(self, reading: str) -> np.ndarray:
        """Return each row's value under a reading."""
        return np.asarray(self._values[reading])

    def reading(self) -> str:
        """Return the reading of the column, and raise if another one is as likely."""
        if self._date_order is not None:
            return self._date_order
        if "number" in self._fitting:
            reading = "number"
            rivals = [order for order in DATE_ORDERS if self._reorders_numbers(order)]
        else:
            reading, *others = self._fitting
            rivals = [order for order in others if self._values[order] != self._values[reading]]
        if rivals:
            choices = ", or ".join(f"--data.date_order {name} for {_IN_WORDS[name]}" for name in (reading, *rivals))
            raise DataError(
                f"A time such as {self._ambiguous_cell!r} has more than one reading. "
                f"Write the dates like 2024-03-31, or give {choices}."
            )
        return reading

    def _reorders_numbers(self, order: str) -> bool:
        """Return whether the numbers may be dates in this order, which would put them in another sequence."""
        dates = self.values(order)
        is_date = ~np.isnan(dates)
        if is_date.sum() < _SHARE_OF_DATES * len(dates):
            return False
        return not np.array_equal(stats.rankdata(dates[is_date]), stats.rankdata(self.values("number")[is_date]))
