"""Chooses the training rows that validate, where there is no validation source.

The choice goes by the hash of each row's group, or else of its input, so that those all fall on one side. Stored runs
continue on the rows that were chosen for them, so no change to this file may move a row.
"""

import operator
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from datamodules.batch import Needs
from datamodules.errors import DataError
from datamodules.labels.base import Labels
from datamodules.latest_rows import LatestRows, Timeline
from datamodules.sources.reader import Record
from datamodules.sources.splits import Sources
from datamodules.sources.times import READINGS
from datamodules.tokens.tokenizing import input_hash

_DEFAULT_FRACTION = 0.05
_ENOUGH_ROWS = 500
_LARGEST_FRACTION = 0.2
_COUNTED_ROWS = 20_000
"""Past this many rows without classes, a share of the hashes is near enough to that share of the rows."""

HashedRow = tuple[int, Sequence[str]]
"""The hash of a row's group or input, and the row's classes."""

Choice = Callable[[int], bool]
"""Says whether the group or the input with a given hash is held out."""


def _unit_hash(row: Record) -> int:
    """Return the hash that a row shares with those that have to be on its side."""
    return input_hash(row.input) if row.group is None else row.group


def _by_unit(choice: Choice, row: Record) -> bool:
    return choice(_unit_hash(row))


class HoldOut:
    """Decides whether training rows are held out for validation, and which.

    Args:
        fraction: The share of the rows to hold out. With None, the size suits the data.
        sources: The sources of all splits. Nothing is held out if they have a validation split.
        has_group_column: Whether the user has named a column of groups.
        has_time_column: Whether the user has named a column of times. The latest rows are then held out.
        date_order: The order of the day, the month and the year in that column, if the user has given it.

    Attributes:
        description: The rows that have been chosen, in words, if they were chosen by their groups or their times.
    """

    def __init__(
        self,
        fraction: float | None,
        sources: Sources,
        has_group_column: bool = False,
        has_time_column: bool = False,
        date_order: str | None = None,
    ) -> None:
        if fraction is not None and not 0 <= fraction < 1:
            raise DataError(f"--data.val_fraction must be at least 0 and below 1, not {fraction}.")
        if date_order is not None and not has_time_column:
            raise DataError("--data.date_order says how to read --data.time_column. Give that too.")
        if date_order not in (None, *READINGS):
            raise DataError(f"--data.date_order must be dmy, mdy, ymd or number, not {date_order!r}.")
        self.fraction = fraction
        self.description = ""
        self._sources = sources
        self._has_group_column = has_group_column
        self._has_time_column = has_time_column
        self._date_order = date_order
        self._may_stratify = True
        self._is_held_out: Callable[[Record], bool] | None = None

    @property
    def is_active(self) -> bool:
        """Whether the validation rows come out of the training source."""
        return self.fraction != 0 and not self._sources.has("val")

    @property
    def reads_all_sources(self) -> bool:
        """Whether the rows that are held out of one source depend on the other sources, even in pretraining."""
        return self._has_group_column or self._has_time_column

    def require_use_of_times(self) -> None:
        """Raise if the latest rows are to be held out, and there is a validation source."""
        if self._has_time_column and self._sources.has("val"):
            raise DataError(
                f"--data.time_column holds out the latest training rows, but {self._sources.describe('val')} "
                "is there to validate on. Leave out one of them."
            )

    def follow(self, needs: Needs) -> None:
        """Choose rows by the rule that the model's run began with."""
        self._may_stratify = may_stratify(needs)

    def stratifies(self, labels: Labels) -> bool:
        """Return whether the choice counts rows and classes. If not, each input's hash decides alone."""
        return labels.by_row and self._may_stratify

    def cache_key(self, labels: Labels) -> str:
        """Return all that the choice depends on, apart from the rows."""
        return f"HoldOut({self.fraction!r}, stratifies={self.stratifies(labels)!r}, date_order={self._date_order!r})"

    def choose(self, training_rows: Iterable[Record], labels: Labels) -> Callable[[Record], bool]:
        """Return a function that says whether a training row is held out.

        The choice is made once. It may not need `training_rows`, so pass a lazy iterator.
        """
        if self._is_held_out is None:
            if self._has_time_column:
                self._is_held_out = self._choose_latest(training_rows)
            else:
                self._is_held_out = partial(_by_unit, self._choose_units(training_rows, labels))
        return self._is_held_out

    def _choose_latest(self, training_rows: Iterable[Record]) -> LatestRows:
        timeline = Timeline(training_rows, self._date_order)
        latest = LatestRows.choose(timeline, _wanted_rows(len(timeline.times), self.fraction))
        self.description = latest.describe()
        return latest

    def _choose_units(self, training_rows: Iterable[Record], labels: Labels) -> Choice:
        if self._has_group_column:
            return self._choose_groups(training_rows, labels)
        if self.stratifies(labels):
            return stratified(((_unit_hash(row), labels.classes(row)) for row in training_rows), self.fraction)
        return by_hash(_DEFAULT_FRACTION if self.fraction is None else self.fraction)

    def _choose_groups(self, training_rows: Iterable[Record], labels: Labels) -> Choice:
        """Choose among the groups that the user has named, and raise if none can be held out."""
        units = set()
        groups = set()

        def hashed_rows() -> Iterator[HashedRow]:
            for row in training_rows:
                unit = _unit_hash(row)
                units.add(unit)
                groups.add(row.group)
                yield unit, labels.classes(row)

        choice = stratified(hashed_rows(), self.fraction, has_groups=True)
        groups.discard(None)
        if units and (len(groups) < 2 or not any(map(choice, units))):
            raise self._no_group_error(len(groups))
        held_out_count = sum(choice(group) for group in groups if group is not None)
        self.description = f"{held_out_count:,} of its {len(groups):,} groups"
        return choice

    def _no_group_error(self, group_count: int) -> DataError:
        source = self._sources.describe("train")
        if group_count < 2:
            groups = "only one group" if group_count else "no group"
            return DataError(f"{source} has {groups}, so none can be held out. Check --data.group_column.")
        reason = "each is needed to train on one of the classes"
        if self.fraction is not None:
            reason += f", or is too large for --data.val_fraction {self.fraction}"
        return DataError(
            f"None of the {group_count:,} groups in {source} can be held out: {reason}. "
            "Check --data.group_column, or give --data.val."
        )

    def forget(self) -> None:
        """Drop the choice, so that the next one reads the rows again."""
        self._is_held_out = None


def may_stratify(needs: Needs) -> bool:
    """Return False for a run that began before hold-outs were stratified, which has to keep its rows."""
    trained_format = needs.input_format
    if not trained_format or "stratified" in trained_format:
        return True
    # A model that was trained for another task had no hold-out of these rows.
    return trained_format.get("task") not in (None, needs.task)


def by_hash(fraction: float) -> Choice:
    """Hold out the inputs whose 64-bit hash lies in the lowest `fraction` of the range, whatever the others are."""
    limit = fraction * 2**64
    return partial(operator.gt, limit)


def stratified(rows: Iterable[HashedRow], fraction: float | None, has_groups: bool = False) -> Choice:
    """Hold out the same share of each class, and keep each class on both sides where that is possible.

    Without a `fraction`, enough rows are held out to judge a model by. With `has_groups` the hashes are those of named
    groups, which may be few and large however many rows there are, and may each have many classes.
    """
    row_hashes = array("Q")
    rows_of_class: dict[str, array] = {}
    for row_hash, class_names in rows:
        if has_groups and not class_names:
            class_names = [""]  # As one class, such rows get a group on each side, and are counted to their end.
        for name in set(class_names):
            rows_of_class.setdefault(name, array("q")).append(len(row_hashes))
        row_hashes.append(row_hash)
        if len(row_hashes) > _COUNTED_ROWS and not rows_of_class:
            return by_hash(fraction or _DEFAULT_FRACTION)
    row_count = len(row_hashes)
    if row_count == 0:
        return by_hash(0)

    # From here on the unit is a distinct input, which stands for all rows that repeat it. A group counts as one input.
    input_hashes, input_of_row, repeats = np.unique(row_hashes, return_inverse=True, return_counts=True)
    inputs_of_rows = [input_of_row[rows_of_class[name]] for name in sorted(rows_of_class)]
    classes = sorted(map(np.unique, inputs_of_rows), key=len, reverse=True)
    if has_groups:
        strata = _strata_by_share(len(repeats), inputs_of_rows)
    else:
        strata = _strata_by_rarest_class(len(repeats), classes)
    is_held_out = _choose_inputs(
        repeats, classes, strata, _wanted_rows(row_count, fraction), may_exceed=fraction is None
    )
    held_out_hashes = frozenset(input_hashes[is_held_out].tolist())
    return held_out_hashes.__contains__


def _wanted_rows(row_count: int, fraction: float | None) -> float:
    if fraction is not None:
        return fraction * row_count
    return max(_DEFAULT_FRACTION * row_count, min(_LARGEST_FRACTION * row_count, _ENOUGH_ROWS))


def _choose_inputs(
    repeats: np.ndarray, classes: list[np.ndarray], strata: np.ndarray, wanted_rows: float, may_exceed: bool
) -> np.ndarray:
    """Return whether each input is held out.

    Args:
        repeats: The number of rows that have each input.
        classes: The inputs of each class, the commonest class first.
        strata: The stratum of each input. Each stratum gives the same share of its rows.
        wanted_rows: How many rows to hold out.
        may_exceed: Whether to hold out more than that, so that every class is validated.
    """
    must_train = _reserve_for_training(repeats, classes)
    is_held_out = np.zeros(len(repeats), dtype=bool)
    room = wanted_rows

    # First, each class gives the input with the fewest rows.
    for members in classes:
        candidates = members[~must_train[members]]
        if len(candidates) == 0 or is_held_out[members].any():
            continue
        smallest = candidates[repeats[candidates].argmin()]
        if may_exceed or repeats[smallest] / 2 < room:
            is_held_out[smallest] = True
            room -= repeats[smallest]

    # Then all classes fill the room that is left, each in its share.
    order = _quantiles_within_stratum(repeats, strata).argsort(kind="stable")
    is_undecided = ~(is_held_out | must_train)
    for candidate in order[is_undecided[order]]:
        if room <= 0.5:
            break
        if repeats[candidate] / 2 < room:
            is_held_out[candidate] = True
            room -= repeats[candidate]
    return is_held_out


def _reserve_for_training(repeats: np.ndarray, classes: list[np.ndarray]) -> np.ndarray:
    """Return whether each input has to train, so that no class and no source is held out whole."""
    must_train = np.zeros(len(repeats), dtype=bool)
    all_inputs = np.arange(len(repeats))
    for members in (*reversed(classes), all_inputs):
        if not must_train[members].any():
            backwards = members[::-1]  # If several inputs have the most rows, the last is taken.
            largest = backwards[repeats[backwards].argmax()]
            must_train[largest] = True
    return must_train


def _strata_by_rarest_class(input_count: int, classes: list[np.ndarray]) -> np.ndarray:
    """Put each input with the rarest of its classes. Stratum 0 has the inputs without a class."""
    strata = np.zeros(input_count, dtype=int)
    for stratum, members in enumerate(classes, start=1):
        strata[members] = stratum
    return strata


def _strata_by_share(group_count: int, groups_of_rows: list[np.ndarray]) -> np.ndarray:
    """Put each group with the class of whose rows it has the largest share. Each class lists its rows' groups."""
    strata = np.zeros(group_count, dtype=int)
    largest_shares = np.zeros(group_count)
    for stratum, groups in enumerate(groups_of_rows):
        members, counts = np.unique(groups, return_counts=True)
        shares = counts / len(groups)
        is_larger = shares > largest_shares[members]
        strata[members[is_larger]] = stratum
        largest_shares[members[is_larger]] = shares[is_larger]
    return strata


def _quantiles_within_stratum(repeats: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Return how far into the rows of its stratum each input lies, from 0 to 1.

    The inputs below any one value are therefore a stratified sample.
    """
    stratum_rows = np.bincount(strata, weights=repeats)
    stratum_starts = stratum_rows.cumsum() - stratum_rows

    order = strata.argsort(kind="stable")
    sorted_strata = strata[order]
    middles = repeats[order].cumsum() - repeats[order] / 2
    quantiles = np.empty(len(repeats))
    quantiles[order] = (middles - stratum_starts[sorted_strata]) / stratum_rows[sorted_strata]
    return quantiles
