"""Chooses the training rows that validate, where there is no validation source.

The choice goes by the hash of each row's group, or else of its input, so that those all fall on one side. Stored runs
continue on the rows that were chosen for them, so no change to this file may move a row.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from datamodules.batch import Needs
from datamodules.errors import DataError
from datamodules.folds import Fold, UnitRow, folds_of_units, starts_of_folds
from datamodules.labels.base import Labels
from datamodules.latest_rows import LatestRows, RowTimes
from datamodules.sources.record import Record
from datamodules.sources.splits import Sources
from datamodules.sources.times import READINGS
from datamodules.stratified import Choice, HashedRow, by_hash, hold_out_size, stratified
from datamodules.tokens.building import Side
from datamodules.tokens.tokenizing import input_hash


def _unit_hash(row: Record) -> int:
    """Return the hash that a row shares with those that have to be on its side."""
    return input_hash(row.input) if row.group is None else row.group


def _by_unit(choice: Choice, row: Record) -> bool:
    return choice(_unit_hash(row))


def _side_of_hold_out(is_held_out: Callable[[Record], bool], row: Record) -> Side:
    return "held_out" if is_held_out(row) else "kept"


CHOOSE_ANOTHER_GROUP = "Give --data.group_column another column than the labels, such as the customer, or leave it out."


class HoldOut:
    """Decides whether training rows are held out for validation, and which.

    Args:
        fraction: The share of the rows to hold out. With None, the size suits the data.
        sources: The sources of all splits. Nothing is held out if they have a validation split.
        has_group_column: Whether the user has named a column of groups.
        has_time_column: Whether the user has named a column of times. The latest rows are then held out.
        date_order: The order of the day, the month and the year in that column, if the user has given it.
        fold: The fold of a cross-validation to hold out, in place of a fraction.

    Attributes:
        is_left_to_folds: Whether other runs cross-validate this one, which then trains on all rows.
        description: The rows that have been chosen, in words, if they were chosen by their groups or their times.
    """

    def __init__(
        self,
        fraction: float | None,
        sources: Sources,
        has_group_column: bool = False,
        has_time_column: bool = False,
        date_order: str | None = None,
        fold: Fold | None = None,
    ) -> None:
        if fold is not None and (fraction is not None or sources.given["val"]):
            raise DataError("--data.fold names the rows to validate on. Leave out --data.val and --data.val_fraction.")
        if fraction is not None and not 0 <= fraction < 1:
            raise DataError(f"--data.val_fraction must be at least 0 and below 1, not {fraction}.")
        if date_order is not None and not has_time_column:
            raise DataError("--data.date_order says how to read --data.time_column. Give that too.")
        if date_order not in (None, *READINGS):
            raise DataError(f"--data.date_order must be dmy, mdy, ymd or number, not {date_order!r}.")
        self.fraction = fraction
        self.fold = fold
        self.is_left_to_folds = False
        self.description = ""
        self._sources = sources
        self._has_group_column = has_group_column
        self._has_time_column = has_time_column
        self._date_order = date_order
        self._may_stratify = True
        self._side_of: Callable[[Record], Side] | None = None

    @property
    def is_active(self) -> bool:
        """Whether the validation rows come out of the training source."""
        return self.fraction != 0 and not self.is_left_to_folds and not self._sources.has("val")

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
        share = self.fold or self.fraction
        return f"HoldOut({share!r}, stratifies={self.stratifies(labels)!r}, date_order={self._date_order!r})"

    def choose(self, training_rows: Iterable[Record], labels: Labels) -> Callable[[Record], Side]:
        """Return a function that says on which side a training row is.

        The choice is made once. It may not need `training_rows`, so pass a lazy iterator.
        """
        if self._side_of is not None:
            return self._side_of
        if self.fold is not None:
            self._side_of = self._choose_fold(training_rows, labels, self.fold)
            return self._side_of
        training_rows = self._checking_groups(training_rows, labels)
        if self._has_time_column:
            self._side_of = partial(_side_of_hold_out, self._choose_latest(training_rows))
        else:
            self._side_of = partial(_side_of_hold_out, partial(_by_unit, self._choose_units(training_rows, labels)))
        return self._side_of

    def assign_folds(self, training_rows: Iterable[Record], labels: Labels, total: int) -> Callable[[Record], int]:
        """Return a function that gives a training row's fold. With times, the earliest rows get 0, and are in none."""
        source = self._sources.describe("train")
        if not labels.by_row:
            raise DataError("Folds need rows with labels. To see how much pretraining varies, give --seeds.")
        training_rows = self._checking_groups(training_rows, labels)
        if self._has_time_column:
            row_times = RowTimes(training_rows, self._date_order)
            starts = starts_of_folds(row_times, total, source)
            return lambda row: bisect_right(starts, row_times.time_of(row))

        def unit_rows() -> Iterator[UnitRow]:
            groups = set()
            for row in training_rows:
                groups.add(row.group)
                yield UnitRow(_unit_hash(row), is_grouped=row.group is not None, classes=labels.classes(row))
            groups.discard(None)
            if self._has_group_column and len(groups) < 2:
                raise self._no_group_error(len(groups))

        fold_of_unit = folds_of_units(unit_rows(), total, source)
        return lambda row: fold_of_unit[_unit_hash(row)]

    def _checking_groups(self, training_rows: Iterable[Record], labels: Labels) -> Iterator[Record]:
        """Yield the rows. After the last, raise if the named groups are the classes, so that none can be scored."""
        if not self._has_group_column:
            yield from training_rows
            return
        first_group_of_class: dict[str, int | None] = {}
        has_divided_class = False
        for row in training_rows:
            for name in labels.classes(row):
                first_group = first_group_of_class.setdefault(name, row.group)
                if row.group is None or row.group != first_group:
                    has_divided_class = True
            yield row
        if not has_divided_class and len(set(first_group_of_class.values())) > 1:
            raise DataError(
                f"In {self._sources.describe('train')}, all rows of a class are in one group, so a group that is held "
                f"out leaves nothing to learn its class from. {CHOOSE_ANOTHER_GROUP}"
            )

    def _choose_fold(self, training_rows: Iterable[Record], labels: Labels, fold: Fold) -> Callable[[Record], Side]:
        fold_of = self.assign_folds(training_rows, labels, fold.total)
        self.description = f"fold {fold.number} of {fold.total}"

        def side_of(row: Record) -> Side:
            number = fold_of(row)
            if number == fold.number:
                return "held_out"
            is_later = self._has_time_column and number > fold.number
            return "unused" if is_later else "kept"

        return side_of

    def _choose_latest(self, training_rows: Iterable[Record]) -> LatestRows:
        row_times = RowTimes(training_rows, self._date_order)
        latest = LatestRows.choose(row_times, hold_out_size(len(row_times.times), self.fraction))
        self.description = latest.describe()
        return latest

    def _choose_units(self, training_rows: Iterable[Record], labels: Labels) -> Choice:
        if self._has_group_column:
            return self._choose_groups(training_rows, labels)
        if self.stratifies(labels):
            return stratified(((_unit_hash(row), labels.classes(row)) for row in training_rows), self.fraction)
        return by_hash(self.fraction)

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
        self._side_of = None


def may_stratify(needs: Needs) -> bool:
    """Return False for a run that began before hold-outs were stratified, which has to keep its rows."""
    trained_format = needs.input_format
    if not trained_format or "stratified" in trained_format:
        return True
    # A model that was trained for another task had no hold-out of these rows.
    return trained_format.get("task") not in (None, needs.task)
