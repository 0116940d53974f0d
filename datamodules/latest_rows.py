"""Holds out the latest rows of the training source, by `--data.time_column`."""

import math
from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from datamodules.errors import DataError
from datamodules.sources.reader import Record
from datamodules.sources.times import DATE_ORDERS, READINGS, Time

_ORDER_IN_WORDS = {"dmy": "the day first", "mdy": "the month first", "ymd": "the year first"}


def _time_of(row: Record) -> Time:
    assert row.time is not None
    return row.time


class _Readings:
    """Narrows the readings of a column down to those that fit every row."""

    def __init__(self, date_order: str | None) -> None:
        self._date_order = date_order
        self.values = {reading: array("d") for reading in (READINGS if date_order is None else (date_order, "number"))}
        self._latest_to_narrow = ""
        self._ambiguous_cell = ""

    def add(self, row: Record) -> None:
        """Add a row's time, and raise if no reading is left."""
        time = _time_of(row)
        fitting = [reading for reading in self.values if not math.isnan(getattr(time, reading))]
        if not fitting:
            raise self._misfit_error(row)
        if len(fitting) < len(self.values):
            self.values = {reading: self.values[reading] for reading in fitting}
            self._latest_to_narrow = f"{time.text!r} in {row.place}"
        for reading in fitting:
            self.values[reading].append(getattr(time, reading))
        if len({getattr(time, reading) for reading in fitting if reading != "number"}) > 1:
            self._ambiguous_cell = time.text

    def _misfit_error(self, row: Record) -> DataError:
        problem = f"{row.place}: the time {_time_of(row).text!r}"
        if self._date_order is not None and math.isnan(_time_of(row).number) and self._date_order in self.values:
            return DataError(f"{problem} does not have {_ORDER_IN_WORDS[self._date_order]}. Check --data.date_order.")
        return DataError(f"{problem} is not written like {self._latest_to_narrow}. Write all times in one way.")

    def choose(self) -> str:
        """Return the reading of the column, and raise if two that fit give other dates."""
        orders = tuple(order for order in DATE_ORDERS if order in self.values)
        if not orders:
            return "number"
        if all(self.values[order] == self.values[orders[0]] for order in orders):
            return orders[0]
        choices = ", or ".join(f"--data.date_order {order} for {_ORDER_IN_WORDS[order]}" for order in orders)
        raise DataError(f"A date such as {self._ambiguous_cell!r} has more than one reading. Give {choices}.")


class Timeline:
    """The time of each training row. A row of a group counts as late as the group's last row.

    Attributes:
        times: Those times, in the order of the rows.
    """

    def __init__(self, rows: Iterable[Record], date_order: str | None) -> None:
        readings = _Readings(date_order)
        groups = []
        for row in rows:
            readings.add(row)
            groups.append(row.group)
        self._reading = readings.choose()
        own_times = readings.values[self._reading]
        self._end_of_group: dict[int | None, float] = {}
        for group, time in zip(groups, own_times, strict=True):
            if group is not None:
                self._end_of_group[group] = max(time, self._end_of_group.get(group, time))
        ends = [self._end_of_group.get(group, time) for group, time in zip(groups, own_times, strict=True)]
        self.times = np.array(ends)

    @property
    def has_groups(self) -> bool:
        return bool(self._end_of_group)

    def time_of(self, row: Record) -> float:
        return self._end_of_group.get(row.group, getattr(_time_of(row), self._reading))

    def shown(self, time: float) -> str:
        """Return a time as a user would write it."""
        if self._reading == "number":
            return f"{time:.15g}"
        return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%d %H:%M").removesuffix(" 00:00")


@dataclass(frozen=True)
class LatestRows:
    """Says whether a row is held out, which those from `start` on are."""

    timeline: Timeline
    start: float

    @classmethod
    def choose(cls, timeline: Timeline, wanted_rows: float) -> "LatestRows":
        """Hold out as near to `wanted_rows` as can be, with all rows of one time on one side."""
        times, counts = np.unique(timeline.times, return_counts=True)
        if len(times) == 0:
            return cls(timeline, math.inf)
        if len(times) == 1:
            subject = "All groups end at" if timeline.has_groups else "All training rows have"
            raise DataError(
                f"{subject} the same time, {timeline.shown(times[0])}, so none is the latest. Check --data.time_column."
            )
        rows_from_then_on = counts[::-1].cumsum()[::-1]
        nearest = 1 + np.abs(rows_from_then_on[1:] - wanted_rows).argmin()
        return cls(timeline, float(times[nearest]))

    def __call__(self, row: Record) -> bool:
        return self.timeline.time_of(row) >= self.start

    def describe(self) -> str:
        if math.isinf(self.start):
            return ""
        subject = "the groups that have a row" if self.timeline.has_groups else "the rows"
        return f"{subject} from {self.timeline.shown(self.start)} on"
