"""Holds out the latest rows of the training source, by `--data.time_column`."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from datamodules.errors import DataError
from datamodules.sources.record import Record
from datamodules.sources.time_column import TimeColumn
from datamodules.sources.times import Time


def _time_of(row: Record) -> Time:
    assert row.time is not None
    return row.time


class RowTimes:
    """The time of each training row. A row of a group counts as late as the group's last row.

    Attributes:
        times: Those times, in the order of the rows.
    """

    def __init__(self, rows: Iterable[Record], date_order: str | None) -> None:
        column = TimeColumn(date_order)
        groups = []
        for row in rows:
            column.add(_time_of(row), row.place)
            groups.append(row.group)
        self._reading = column.reading()
        own_times = column.values(self._reading).tolist()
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
    """Holds out the rows whose time is `start` or later. Call it with a row to ask whether that is one of them."""

    row_times: RowTimes
    start: float

    @classmethod
    def choose(cls, row_times: RowTimes, wanted_rows: float) -> "LatestRows":
        """Hold out as near to `wanted_rows` as can be, with all rows of one time on one side."""
        times, counts = np.unique(row_times.times, return_counts=True)
        if len(times) == 0:
            return cls(row_times, math.inf)
        advice = "Check --data.time_column and the groups." if row_times.has_groups else "Check --data.time_column."
        subject = "are of groups that end at" if row_times.has_groups else "have the time"
        if len(times) == 1:
            raise DataError(f"All training rows {subject} {row_times.shown(times[0])}, so none is the latest. {advice}")
        rows_from_then_on = counts[::-1].cumsum()[::-1]
        nearest = 1 + np.abs(rows_from_then_on[1:] - wanted_rows).argmin()
        row_count = len(row_times.times)
        if counts[-1] > max(2 * wanted_rows, row_count / 2):
            raise DataError(
                f"{counts[-1]:,} of the {row_count:,} training rows {subject} {row_times.shown(times[-1])}, "
                f"which are too many to hold out. {advice}"
            )
        return cls(row_times, float(times[nearest]))

    def __call__(self, row: Record) -> bool:
        return self.row_times.time_of(row) >= self.start

    def describe(self) -> str:
        if math.isinf(self.start):
            return ""
        subject = "the groups that have a row" if self.row_times.has_groups else "the rows"
        return f"{subject} from {self.row_times.shown(self.start)} on"
