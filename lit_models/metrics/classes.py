"""Scores of a classifier, from three counts for each class. torchmetrics' own take the square of the classes."""

from collections.abc import Callable

import torch
from torch import Tensor
from torchmetrics import Metric

from datamodules.batch import IGNORE


def accuracy(right: Tensor, predicted: Tensor, actual: Tensor) -> Tensor:
    """The share of examples that get their class."""
    return right.sum() / actual.sum().clamp(min=1)


def macro_f1(right: Tensor, predicted: Tensor, actual: Tensor) -> Tensor:
    """The mean F1 of the classes that were a target or a prediction."""
    either = predicted + actual
    return (2 * right / either.clamp(min=1)).sum() / either.count_nonzero().clamp(min=1)


def micro_f1(right: Tensor, predicted: Tensor, actual: Tensor) -> Tensor:
    """The F1 of all decisions together."""
    return 2 * right.sum() / (predicted + actual).sum().clamp(min=1)


def matthews(right: Tensor, predicted: Tensor, actual: Tensor) -> Tensor:
    """Matthews' correlation. It is 0 where one side has a single class, unless two classes are all right or wrong."""
    total = actual.sum()
    spread = (total**2 - predicted.square().sum()) * (total**2 - actual.square().sum())
    if spread > 0:
        return (right.sum() * total - predicted @ actual) / spread.sqrt()
    return ((right.sum() == total).double() - (right.sum() == 0).double()) * (len(right) == 2)


class ClassScore(Metric):
    """One of the functions above."""

    full_state_update = False
    higher_is_better = True
    counts: Tensor

    def __init__(self, score: Callable[[Tensor, Tensor, Tensor], Tensor], classes: int) -> None:
        super().__init__()
        self._score = score
        self.add_state("counts", torch.zeros(3, classes, dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, predictions: Tensor, labels: Tensor) -> None:
        """Add class ids. Filler is labelled `IGNORE`."""
        predictions, labels = predictions[labels != IGNORE], labels[labels != IGNORE]
        ids = labels[predictions == labels], predictions, labels
        self.counts = self.counts + torch.stack([each.bincount(minlength=self.counts.shape[1]) for each in ids])

    def compute(self) -> Tensor:
        return self._score(*self.counts.double()).float()
