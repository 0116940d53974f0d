"""Scores of predicted numbers. Ranks cannot be summed, so each keeps two numbers an example, on the host."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from scipy import stats
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from lit_models.metrics.scorer import Scorer, ratio


def pearson(predictions: Tensor, targets: Tensor) -> Tensor:
    """The linear correlation. It is 0 where either side never varies."""
    if predictions.min() == predictions.max() or targets.min() == targets.max():
        return targets.new_zeros(())
    return torch.corrcoef(torch.stack([predictions, targets]))[0, 1]


def _ranks(values: Tensor) -> Tensor:
    """Equal values share the mean of their ranks."""
    _, group, sizes = values.unique(return_inverse=True, return_counts=True)
    return (sizes.cumsum(0) - (sizes - 1) / 2).double()[group]


def spearman(predictions: Tensor, targets: Tensor) -> Tensor:
    """The correlation of the ranks."""
    return pearson(_ranks(predictions), _ranks(targets))


def rmse(predictions: Tensor, targets: Tensor) -> Tensor:
    """The root of the mean squared error."""
    return (predictions - targets).square().mean().sqrt()


def mae(predictions: Tensor, targets: Tensor) -> Tensor:
    """The mean absolute error."""
    return (predictions - targets).abs().mean()


SCORES = {score.__name__: score for score in (rmse, mae, pearson, spearman)}


class NumberScore(Metric):
    """One of `SCORES`."""

    full_state_update = False
    pairs: list[Tensor]

    def __init__(self, score: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        self._score = score
        self.add_state("pairs", [], dist_reduce_fx="cat")

    def update(self, predictions: Tensor, targets: Tensor) -> None:
        self.pairs.append(torch.stack([predictions, targets], dim=1))

    def compute(self) -> Tensor:
        return self._score(*dim_zero_cat(self.pairs).T)


def _moments(pairs: np.ndarray) -> list[Any]:
    ours, theirs = ratio(pairs - pairs.mean(axis=0), pairs.std(axis=0) * (np.ptp(pairs, axis=0) > 0)).T
    return [ours, theirs, ours**2, theirs**2, ours * theirs]


def _correlation(ours: Any, theirs: Any, our_squares: Any, their_squares: Any, products: Any) -> np.ndarray:
    spread = (our_squares - ours**2) * (their_squares - theirs**2)
    return ratio(products - ours * theirs, np.sqrt(spread.clip(0))).clip(-1, 1)


class NumberScorer(Scorer):
    """An example's numbers are its prediction and its target; its sums, its errors and their moments."""

    names, errors, dtype = tuple(SCORES), ("rmse", "mae"), np.float64
    baseline_name, copies_input = "always the mean", False

    def numbers(self, record: dict[str, Any]) -> Sequence[float]:
        return float(record["prediction"]), float(record["target"])

    def sums(self, numbers: np.ndarray) -> np.ndarray:
        errors, ranks = abs(numbers[:, 0] - numbers[:, 1]), stats.rankdata(numbers, axis=0)
        return np.column_stack([errors**2, errors, *_moments(numbers), *_moments(ranks), np.ones(len(errors))])

    def scores(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        means = totals.T / totals[:, -1]
        values = np.sqrt(means[0].clip(0)), means[1], _correlation(*means[2:7]), _correlation(*means[7:12])
        return dict(zip(self.names, values, strict=True))

    def extremes(self, sums: np.ndarray) -> np.ndarray:
        """An error has no bound, so twice the worst stands for one. Both lie 1.5 standard deviations out."""
        error = 2 * sums[:, 1].max()
        return np.array(
            [[error**2, error, *[1.5, -1.5, 2.25, 2.25, -2.25] * 2, 1], [0, 0, *[1.5, 1.5, 2.25, 2.25, 2.25] * 2, 1]]
        )

    def baseline(self, numbers: np.ndarray) -> np.ndarray:
        return np.column_stack([np.full(len(numbers), numbers[:, 1].mean()), numbers[:, 1]])
