"""Scores of a classifier, from three counts for each class. torchmetrics' own take the square of the classes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torchmetrics import Metric

from datamodules.batch import IGNORE
from lit_models.metrics.scorer import Scorer, ratio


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
    """Matthews' correlation. It is 0 where one side has a single class, as in scikit-learn."""
    total = actual.sum()
    spread = (total**2 - predicted.square().sum()) * (total**2 - actual.square().sum())
    if spread > 0:
        return (right.sum() * total - predicted @ actual) / spread.sqrt()
    return total.new_zeros(())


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


@dataclass(frozen=True)
class ClassScorer(Scorer):
    """An example's numbers are its predicted and its right class; its sums, the three counts of each class."""

    labels: Sequence[str]
    names, yes_or_no = ("acc", "f1", "mcc"), ("acc",)
    baseline_name, copies_input = "always the commonest class", False

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.labels)}

    def numbers(self, record: dict[str, Any]) -> Sequence[float]:
        return self._ids[record["prediction"]], self._ids[record["target"]]

    def sums(self, numbers: np.ndarray) -> Any:
        predicted, actual = (sparse.eye_array(len(self.labels), format="csr")[each] for each in numbers.astype(int).T)
        return sparse.hstack([predicted * actual, predicted, actual], format="csr")

    def scores(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        right, predicted, actual = np.hsplit(totals, 3)
        hits, count, either = right.sum(axis=1), actual.sum(axis=1), predicted + actual
        spread = np.prod([count**2 - (each**2).sum(axis=1) for each in (predicted, actual)], axis=0)
        return {
            "acc": ratio(hits, count),
            "f1": ratio(ratio(2 * right, either).sum(axis=1), (either > 1e-9).sum(axis=1)),
            "micro_f1": ratio(2 * hits, either.sum(axis=1)),
            "mcc": ratio(hits * count - (predicted * actual).sum(axis=1), np.sqrt(spread.clip(0))).clip(-1, 1),
        }

    def extremes(self, sums: Any) -> np.ndarray:
        """A macro score hangs on its rare classes, so each gets a part. Their errors add up by the square root."""
        seen = np.asarray(sums.sum(axis=0)).reshape(3, -1).any(axis=0)
        part = seen / np.sqrt(max(1, seen.sum()))
        return np.array([np.concatenate([right * part, part, part]) for right in (0, 1)])

    def by_example(self, numbers: np.ndarray) -> np.ndarray:
        """Less the classes that are missed or wrongly given."""
        return self.sums(numbers) @ np.repeat([2, -1, -1], len(self.labels))

    def rare_classes(self, numbers: np.ndarray) -> list[str]:
        counts = self.sums(numbers).sum(axis=0)[-len(self.labels) :]
        return [label for label, count in zip(self.labels, counts, strict=True) if 0 < count < 5]

    def compares_with(self, other: Scorer) -> bool:
        return super().compares_with(other) and list(self.labels) == list(vars(other)["labels"])

    def hits(self, numbers: np.ndarray) -> dict[str, np.ndarray]:
        return dict.fromkeys(self.yes_or_no, numbers[:, 0] == numbers[:, -1])

    def baseline(self, numbers: np.ndarray) -> np.ndarray:
        actual = numbers[:, 1].astype(int)
        return np.column_stack([np.full_like(actual, np.bincount(actual).argmax()), actual])
