"""Scores of predicted numbers. Ranks cannot be summed, so each keeps two numbers an example, on the host."""

from collections.abc import Callable

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat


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
