"""Chooses the training rows that validate, where there is no validation source.

The choice goes by the hash of each input, so repeats of an input all fall on one side. Stored runs continue on the
rows that were chosen for them, so no change to this file may move a row.
"""

import operator
from array import array
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from datamodules.batch import Needs
from datamodules.errors import DataError
from datamodules.labels.base import Labels
from datamodules.sources.reader import Record
from datamodules.sources.splits import Sources
from datamodules.tokens.tokenizing import input_hash

_DEFAULT_FRACTION = 0.05
_ENOUGH_ROWS = 500
_LARGEST_FRACTION = 0.2
_COUNTED_ROWS = 20_000
"""Past this many rows without classes, a share of the hashes is near enough to that share of the rows."""

HashedRow = tuple[int, Sequence[str]]
"""The hash of a row's input, and the row's classes."""

Choice = Callable[[int], bool]
"""Says whether the input with a given hash is held out."""


class HoldOut:
    """Decides whether training rows are held out for validation, and which.

    Args:
        fraction: The share of the rows to hold out. With None, the size suits the data.
        sources: The sources of all splits. Nothing is held out if they have a validation split.
    """

    def __init__(self, fraction: float | None, sources: Sources) -> None:
        if fraction is not None and not 0 <= fraction < 1:
            raise DataError(f"--data.val_fraction must be at least 0 and below 1, not {fraction}.")
        self.fraction = fraction
        self._sources = sources
        self._may_stratify = True
        self._choice: Choice | None = None

    @property
    def is_active(self) -> bool:
        """Whether the validation rows come out of the training source."""
        return self.fraction != 0 and not self._sources.has("val")

    def follow(self, needs: Needs) -> None:
        """Choose rows by the rule that the model's run began with."""
        self._may_stratify = may_stratify(needs)

    def stratifies(self, labels: Labels) -> bool:
        """Return whether the choice counts rows and classes. If not, each input's hash decides alone."""
        return labels.by_row and self._may_stratify

    def cache_key(self, labels: Labels) -> str:
        """Return all that the choice depends on, apart from the rows."""
        return f"HoldOut(fraction={self.fraction!r}, stratifies={self.stratifies(labels)!r})"

    def choose(self, training_rows: Iterable[Record], labels: Labels) -> Callable[[Record], bool]:
        """Return a function that says whether a training row is held out.

        The choice is made once. Only a stratified one reads `training_rows`, so pass a lazy iterator.
        """
        if self._choice is None:
            if self.stratifies(labels):
                hashed_rows = ((input_hash(row.input), labels.classes(row)) for row in training_rows)
                self._choice = stratified(hashed_rows, self.fraction)
            else:
                self._choice = by_hash(_DEFAULT_FRACTION if self.fraction is None else self.fraction)
        choice = self._choice
        return lambda row: choice(input_hash(row.input))

    def forget(self) -> None:
        """Drop the choice, so that the next one reads the rows again."""
        self._choice = None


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


def stratified(rows: Iterable[HashedRow], fraction: float | None) -> Choice:
    """Hold out the same share of each class, and keep each class on both sides where that is possible.

    Without a `fraction`, enough rows are held out to judge a model by.
    """
    row_hashes = array("Q")
    rows_of_class: dict[str, array] = {}
    for row_hash, class_names in rows:
        for name in set(class_names):
            rows_of_class.setdefault(name, array("q")).append(len(row_hashes))
        row_hashes.append(row_hash)
        if len(row_hashes) > _COUNTED_ROWS and not rows_of_class:
            return by_hash(fraction or _DEFAULT_FRACTION)
    row_count = len(row_hashes)
    if row_count == 0:
        return by_hash(0)

    # From here on the unit is a distinct input, which stands for all rows that repeat it.
    input_hashes, input_of_row, repeats = np.unique(row_hashes, return_inverse=True, return_counts=True)
    classes = [np.unique(input_of_row[rows_of_class[name]]) for name in sorted(rows_of_class)]
    classes.sort(key=len, reverse=True)
    if fraction is None:
        wanted_rows = max(_DEFAULT_FRACTION * row_count, min(_LARGEST_FRACTION * row_count, _ENOUGH_ROWS))
    else:
        wanted_rows = fraction * row_count
    is_held_out = _choose_inputs(repeats, classes, wanted_rows, may_exceed=fraction is None)
    held_out_hashes = frozenset(input_hashes[is_held_out].tolist())
    return held_out_hashes.__contains__


def _choose_inputs(repeats: np.ndarray, classes: list[np.ndarray], wanted_rows: float, may_exceed: bool) -> np.ndarray:
    """Return whether each input is held out.

    Args:
        repeats: The number of rows that have each input.
        classes: The inputs of each class, the commonest class first.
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
    order = _quantiles_within_class(repeats, classes).argsort(kind="stable")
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


def _quantiles_within_class(repeats: np.ndarray, classes: list[np.ndarray]) -> np.ndarray:
    """Return how far into the rows of its class each input lies, from 0 to 1.

    The inputs below any one value are therefore a stratified sample.
    """
    strata = np.zeros(len(repeats), dtype=int)  # Stratum 0 has the inputs without a class.
    for stratum, members in enumerate(classes, start=1):
        strata[members] = stratum  # An input with several classes ends up in its rarest.
    stratum_rows = np.bincount(strata, weights=repeats)
    stratum_starts = stratum_rows.cumsum() - stratum_rows

    order = strata.argsort(kind="stable")
    sorted_strata = strata[order]
    middles = repeats[order].cumsum() - repeats[order] / 2
    quantiles = np.empty(len(repeats))
    quantiles[order] = (middles - stratum_starts[sorted_strata]) / stratum_rows[sorted_strata]
    return quantiles
