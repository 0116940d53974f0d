"""Chooses a share of hashed rows to hold out, stratified by their classes.

Stored runs continue on the rows that were chosen for them, so no change to this file may move a row.
"""

import operator
from array import array
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

_DEFAULT_FRACTION = 0.05
_ENOUGH_ROWS = 500
_LARGEST_FRACTION = 0.2
_COUNTED_ROWS = 20_000
"""Past this many rows without classes, a share of the hashes is near enough to that share of the rows."""

HashedRow = tuple[int, Sequence[str]]
"""The hash of a row's group or input, and the row's classes."""

Choice = Callable[[int], bool]
"""Says whether the group or the input with a given hash is held out."""


def by_hash(fraction: float | None) -> Choice:
    """Hold out the inputs whose 64-bit hash lies in the lowest `fraction` of the range, whatever the others are."""
    if fraction is None:
        fraction = _DEFAULT_FRACTION
    limit = fraction * 2**64
    return partial(operator.gt, limit)  # True for a hash below the limit. Unlike a lambda, this can be pickled.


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
        repeats, classes, strata, hold_out_size(row_count, fraction), may_exceed=fraction is None
    )
    held_out_hashes = frozenset(input_hashes[is_held_out].tolist())
    return held_out_hashes.__contains__


def hold_out_size(row_count: int, fraction: float | None) -> float:
    """Return how many rows to hold out. Without a `fraction`, that is enough to judge a model by."""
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
