"""A few fixed batch shapes for a whole run, for devices that compile each shape that they meet."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from datamodules.batching.rows import assign_rows, balance, row_cost

_USUAL_SHAPES = 3
_SEARCH_ROUNDS = 4
_WIDTH_STEP = 8


class Shape(NamedTuple):
    """The rows of a batch, and their widths on the input and the target side."""

    rows: int
    input_width: int
    target_width: int

    @property
    def widths(self) -> tuple[int, int]:
        return self.input_width, self.target_width


@dataclass(frozen=True)
class Shapes:
    """The shapes that a split's batches may have.

    Attributes:
        usual: A few that fit nearly all batches, smallest first. They all have the same number of rows.
        worst: One row for each example, as wide as the longest. It fits any batch, so nothing is cut.
    """

    usual: tuple[Shape, ...]
    worst: Shape

    def fit(self, lengths: np.ndarray) -> tuple[np.ndarray, Shape]:
        """Return the row of each example, and the smallest shape that holds those rows."""
        if self.usual:
            rows, widths = _spread(lengths, self.usual[0].rows)
            for shape in self.usual:
                if (widths <= shape.widths).all():
                    return rows, shape
        return np.arange(len(lengths)), self.worst


def _spread(lengths: np.ndarray, row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Spread examples over at most `row_count` rows. Return each one's row, and the two widths."""
    if len(lengths) <= row_count:
        return np.arange(len(lengths)), lengths.max(axis=0)
    return balance(lengths, row_count)


def choose_shapes(sample: Sequence[np.ndarray], worst: Shape, packing: bool, hidden_size: int = 512) -> Shapes:
    """Return the shapes that cost least on a sample of microbatches.

    Args:
        sample: For each microbatch, the `[examples, 2]` lengths of its inputs and targets.
        worst: The shape that fits any batch.
        packing: Whether a row may hold several examples.
        hidden_size: The model's width, which decides what attention costs beside the linear layers.
    """
    fewest_rows = worst.rows
    if packing:
        row_counts = [assign_rows(lengths, static=True).max() + 1 for lengths in sample]
        fewest_rows = int(np.median(row_counts))
    trials = []
    for factor in (1, 2, 3):
        row_count = min(factor * fewest_rows, worst.rows)
        trials.append(_choose_widths(row_count, sample, worst, hidden_size))
    return min(trials, key=lambda trial: trial.cost).shapes


class _Trial(NamedTuple):
    """The best shapes with one number of rows, and what the sample costs in them."""

    shapes: Shapes
    cost: float


def _choose_widths(row_count: int, sample: Sequence[np.ndarray], worst: Shape, hidden_size: int) -> _Trial:
    needed_widths = np.array([_spread(lengths, row_count)[1] for lengths in sample])
    needed_widths = np.ceil(needed_widths / _WIDTH_STEP).astype(np.int64) * _WIDTH_STEP
    if row_count == worst.rows:
        # Rounding up must not pass the model's last position.
        needed_widths = np.minimum(needed_widths, worst.widths)
    input_widths = np.unique(needed_widths[:, 0])
    target_widths = np.unique(needed_widths[:, 1])
    candidates = np.array(list(product(input_widths, target_widths)))

    # `costs` is [candidates, microbatches]. A microbatch that does not fit a candidate takes the worst shape.
    worst_cost = float(row_cost(worst.rows, np.array(worst.widths), hidden_size))
    candidate_costs = np.minimum(row_cost(row_count, candidates, hidden_size), worst_cost)
    fits = (needed_widths[None] <= candidates[:, None]).all(axis=2)
    costs = np.where(fits, candidate_costs[:, None], worst_cost)
    chosen = _cheapest_candidates(costs, worst_cost)

    usual = set()
    for candidate in chosen:
        if costs[candidate].min() < worst_cost:
            input_width, target_width = candidates[candidate].tolist()
            usual.add(Shape(row_count, input_width, target_width))
    smallest_first = sorted(usual, key=lambda shape: (sum(shape.widths), shape))
    return _Trial(Shapes(tuple(smallest_first), worst), cost=float(costs[chosen].min(axis=0).sum()))


def _cheapest_candidates(costs: np.ndarray, worst_cost: float) -> list[int]:
    """Return a few candidates that are cheap together, when each microbatch takes the cheapest of them.

    The first round adds them one by one. Later rounds replace each in turn by the best one beside the others.
    """
    chosen: list[int] = []
    for _ in range(_SEARCH_ROUNDS * _USUAL_SHAPES):
        if len(chosen) == _USUAL_SHAPES:
            chosen.pop(0)
        costs_so_far = costs[chosen].min(axis=0, initial=worst_cost)
        totals = np.minimum(costs, costs_so_far).sum(axis=1)
        chosen.append(int(totals.argmin()))
    return chosen
