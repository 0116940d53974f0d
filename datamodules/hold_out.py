"""Which training rows validate, where there is no validation source. Repeats of an input all fall on one side."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

DEFAULT_FRACTION = 0.05
_ENOUGH_ROWS = 500
_LARGEST_FRACTION = 0.2
_COUNTED_ROWS = 20_000
"""Past this many rows without classes, a share of the hashes is near enough that share of the rows."""

Row = tuple[int, Sequence[str]]
"""The hash of an input, and its classes."""


def by_hash(fraction: float) -> Callable[[int], bool]:
    """Each input on its own, whatever the others are."""
    return lambda hashed: hashed < fraction * 2**64


def _ranks(strata: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """How far into its stratum each input lies, from 0 to 1. Those below any value are a stratified sample."""
    order, totals = strata.argsort(kind="stable"), np.bincount(strata, sizes)
    ranks, before = np.empty(len(strata)), totals.cumsum() - totals
    ranks[order] = (sizes[order].cumsum() - sizes[order] / 2 - before[strata[order]]) / totals[strata[order]]
    return ranks


def _chosen(sizes: np.ndarray, classes: list[np.ndarray], wanted: float, may_exceed: bool) -> np.ndarray:
    """Whether each input is held out. `classes` has the inputs of each class, the commonest class first."""
    strata, held, trained = np.zeros(len(sizes), int), np.zeros(len(sizes), bool), np.zeros(len(sizes), bool)
    for number, members in enumerate(classes, 1):
        strata[members] = number  # An input with several goes by its rarest.
    for members in (*reversed(classes), np.arange(len(sizes))):
        if not trained[members].any():
            trained[members[::-1][sizes[members[::-1]].argmax()]] = True
    room = wanted
    for members in classes:
        if len(free := members[~trained[members]]) and not held[members].any():
            smallest = free[sizes[free].argmin()]
            if may_exceed or sizes[smallest] / 2 < room:
                held[smallest], room = True, room - sizes[smallest]
    order = _ranks(strata, sizes).argsort(kind="stable")
    for each in order[~(held | trained)[order]]:
        if room <= 0.5:
            break
        if sizes[each] / 2 < room:
            held[each], room = True, room - sizes[each]
    return held


def stratified(rows: Iterable[Row], fraction: float | None) -> Callable[[int], bool]:
    """Each class in its share, and on both sides where it can be. Without a fraction, enough rows to judge by."""
    hashes, by_class = array("Q"), dict[str, array]()
    for hashed, names in rows:
        for name in set(names):
            by_class.setdefault(name, array("q")).append(len(hashes))
        hashes.append(hashed)
        if len(hashes) > _COUNTED_ROWS and not by_class:
            return by_hash(fraction or DEFAULT_FRACTION)
    if not (count := len(hashes)):
        return by_hash(0)
    inputs, of_row, sizes = np.unique(hashes, return_inverse=True, return_counts=True)
    classes = sorted((np.unique(of_row[by_class[name]]) for name in sorted(by_class)), key=len, reverse=True)
    enough = max(DEFAULT_FRACTION * count, min(_LARGEST_FRACTION * count, _ENOUGH_ROWS))
    held = _chosen(sizes, classes, enough if fraction is None else fraction * count, may_exceed=fraction is None)
    return frozenset(inputs[held].tolist()).__contains__


@dataclass(frozen=True)
class HoldOut:
    """All that the choice depends on, but the rows. Without a `fraction`, the default holds."""

    fraction: float | None
    stratifies: bool

    def choose(self, rows: Iterable[Row]) -> Callable[[int], bool]:
        """Whether the input with a hash is held out. Only a stratified choice reads the rows."""
        if self.stratifies:
            return stratified(rows, self.fraction)
        return by_hash(DEFAULT_FRACTION if self.fraction is None else self.fraction)
