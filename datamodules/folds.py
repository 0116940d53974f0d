"""Divides the training rows into folds, for cross-validation.

A stopped study continues on the folds that it began with, so no change to this file may move a row.
"""

import re
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from datamodules.errors import DataError
from datamodules.latest_rows import RowTimes

_MAX_GROUPS_TIMES_CLASSES = 10**7
"""scikit-learn counts each class in each group. Past this many counts, the folds of groups are not stratified."""


class Fold(NamedTuple):
    """One of `total` folds. The first has the number 1."""

    number: int
    total: int

    @classmethod
    def parse(cls, text: str) -> "Fold":
        """Read a fold that is written as in "2/5"."""
        match = re.fullmatch(r"(\d+)/(\d+)", text)
        if match is None or int(match[2]) < 2 or not 1 <= int(match[1]) <= int(match[2]):
            raise DataError(f"--data.fold takes a fold and the number of folds, such as 2/5; not {text!r}.")
        return cls(number=int(match[1]), total=int(match[2]))


class UnitRow(NamedTuple):
    """A row as the folds see it.

    Attributes:
        unit: The hash of its group, or else of its input. All rows of a unit are in one fold.
        is_grouped: Whether it has a group.
    """

    unit: int
    is_grouped: bool
    classes: Sequence[str]


def _too_few_error(source: str, count: int, things: str, total: int) -> DataError:
    advice = f"Give --folds {count} or fewer." if count >= 2 else "Give --folds 0."
    return DataError(f"{source} has {count:,} {things}, which are too few for {total} folds. {advice}")


def _strata(classes_of_rows: list[Sequence[str]]) -> np.ndarray:
    """Put each row with the rarest of its classes. Stratum 0 has the rows without a class."""
    counts = Counter(name for classes in classes_of_rows for name in set(classes))
    commonest_first = sorted(counts, key=lambda name: (-counts[name], name))
    rank = {name: number for number, name in enumerate(commonest_first, start=1)}
    return np.array([max((rank[name] for name in classes), default=0) for classes in classes_of_rows])


def _deal_in_turn(unit_of_row: np.ndarray, strata: np.ndarray, total: int) -> np.ndarray:
    """Return each unit's fold. The units are sorted by their strata, and dealt out like cards.

    This is how scikit-learn's `StratifiedKFold` allots them, but that refuses data whose classes all have fewer rows
    than there are folds.
    """
    stratum_of_unit = np.zeros(unit_of_row.max() + 1, dtype=int)
    np.maximum.at(stratum_of_unit, unit_of_row, strata)
    position_of_unit = stratum_of_unit.argsort(kind="stable").argsort()
    return 1 + position_of_unit % total


def _split_with(splitter: Any, unit_of_row: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Return each unit's fold, as one of scikit-learn's splitters of groups allots them."""
    fold_of_unit = np.zeros(unit_of_row.max() + 1, dtype=int)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        for number, (_, held_out_rows) in enumerate(splitter.split(strata, strata, unit_of_row), start=1):
            fold_of_unit[unit_of_row[held_out_rows]] = number
    return fold_of_unit


def _balance_groups(unit_of_row: np.ndarray, strata: np.ndarray, total: int) -> np.ndarray:
    """Return each unit's fold, where the units are groups of any size."""
    from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

    unit_count = unit_of_row.max() + 1
    _, stratum_sizes = np.unique(strata, return_counts=True)
    is_affordable = unit_count * len(stratum_sizes) <= _MAX_GROUPS_TIMES_CLASSES
    if len(stratum_sizes) > 1 and stratum_sizes.max() >= total and is_affordable:
        fold_of_unit = _split_with(StratifiedGroupKFold(total), unit_of_row, strata)
        if len(np.unique(fold_of_unit)) == total:  # With few groups, it may leave a fold empty.
            return fold_of_unit
    return _split_with(GroupKFold(total), unit_of_row, strata)


def folds_of_units(rows: Iterable[UnitRow], total: int, source: str) -> dict[int, int]:
    """Return the fold of each unit. Each fold gets the same share of each class, as far as whole units allow.

    Neither the seed nor the order of the rows matters. `source` names the rows in an error.
    """
    hashes = []
    classes_of_rows = []
    has_groups = False
    for row in rows:
        hashes.append(row.unit)
        classes_of_rows.append(row.classes)
        has_groups = has_groups or row.is_grouped
    units, unit_of_row = np.unique(np.array(hashes, dtype=np.uint64), return_inverse=True)
    if len(units) < total:
        raise _too_few_error(source, len(units), "group(s)" if has_groups else "different input(s)", total)
    assign = _balance_groups if has_groups else _deal_in_turn
    fold_of_unit = assign(unit_of_row, _strata(classes_of_rows), total)
    return dict(zip(units.tolist(), fold_of_unit.tolist(), strict=True))


def starts_of_folds(row_times: RowTimes, total: int, source: str) -> list[float]:
    """Return the time at which each fold begins. About as many rows come before the first as each fold has.

    scikit-learn's `TimeSeriesSplit` would part the rows of one time.
    """
    times, counts = np.unique(row_times.times, return_counts=True)
    if len(times) <= total:
        raise _too_few_error(source, max(0, len(times) - 1), "time(s) after its earliest", total)
    rows_before = counts.cumsum() - counts
    starts = []
    first_free = 1
    for number in range(1, total + 1):
        last_free = len(times) - 1 - (total - number)  # Each later fold needs a time of its own.
        wanted_rows = number * len(row_times.times) / (total + 1)
        nearest = first_free + np.abs(rows_before[first_free : last_free + 1] - wanted_rows).argmin()
        starts.append(float(times[nearest]))
        first_free = nearest + 1
    return starts
