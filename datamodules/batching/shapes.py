"""A few fixed batch shapes for a whole run, for devices that compile each shape that they meet."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from datamodules.batching.rows import assign_rows, balance, row_cost

_USUAL_SHAPES = 3
_WIDTH_STEP = 8


class Shape(NamedTuple):
    """The rows of a batch, and their widths on the input and the target side."""

    rows: int
    input_width: int
    target_width: int


@dataclass(frozen=True)
class Shapes:
    """The shapes that a split's batches may have.

    Attributes:
        usual: A few that fit nearly all batches, smallest first. They have one number of rows.
        worst: One row for each example, as wide as the longest. It fits any batch, so nothing is cut.
    """

    usual: tuple[Shape, ...]
    worst: Shape

    def fit(self, lengths: np.ndarray) -> tuple[np.ndarray, Shape]:
        """The row of each example, and the smallest shape that holds them so."""
        if self.usual:
            rows, widths = _spread(lengths, self.usual[0].rows)
            for shape in self.usual:
                if (widths <= shape[1:]).all():
                    return rows, shape
        return np.arange(len(lengths)), self.worst


def _spread(lengths: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray]:
    return (np.arange(len(lengths)), lengths.max(axis=0)) if len(lengths) <= rows else balance(lengths, rows)


def choose_shapes(sample: Sequence[np.ndarray], worst: Shape, packing: bool, hidden_size: int = 512) -> Shapes:
    """The cheapest shapes for a model of this width on a sample of microbatches, each `[examples, 2]` lengths."""
    fewest = int(np.median([assign_rows(each, static=True).max() + 1 for each in sample])) if packing else worst.rows
    trials = (_with_rows(min(times * fewest, worst.rows), sample, worst, hidden_size) for times in (1, 2, 3))
    return min(trials, key=lambda trial: trial[0])[1]


def _with_rows(rows: int, sample: Sequence[np.ndarray], worst: Shape, hidden_size: int) -> tuple[float, Shapes]:
    needed = np.array([_spread(lengths, rows)[1] for lengths in sample])
    needed = -(-needed // _WIDTH_STEP) * _WIDTH_STEP
    if rows == worst.rows:
        needed = np.minimum(needed, worst[1:])  # Rounding up must not pass the model's last position.
    candidates = np.array(list(product(np.unique(needed[:, 0]), np.unique(needed[:, 1]))))
    worst_cost = float(row_cost(worst.rows, np.array(worst[1:]), hidden_size))
    fits = (needed[None] <= candidates[:, None]).all(axis=2)
    costs = np.where(fits, np.minimum(row_cost(rows, candidates, hidden_size), worst_cost)[:, None], worst_cost)

    # Each shape in turn is replaced by the best one beside the others, until none changes.
    chosen: list[int] = []
    for turn in range(4 * _USUAL_SHAPES):
        others = chosen[1:] if turn >= _USUAL_SHAPES else chosen
        without = costs[others].min(axis=0, initial=worst_cost)
        chosen = [*others, int(np.minimum(costs, without).sum(axis=1).argmin())]
    usual = {Shape(rows, *candidates[index].tolist()) for index in chosen if costs[index].min() < worst_cost}
    shapes = Shapes(tuple(sorted(usual, key=lambda shape: (sum(shape[1:]), shape))), worst)
    return float(costs[chosen].min(axis=0).sum()), shapes
