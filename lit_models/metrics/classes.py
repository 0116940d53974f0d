"""Scores of a classifier, from three counts for each class. A confusion matrix would take the square of the classes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from lit_models.handlers.records import Record
from lit_models.metrics.scorer import Scorer, ratio

_RARE_BELOW = 5


def macro_f1(right: np.ndarray, predicted: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """Return the mean F1 of the classes that were a target or a prediction. The classes are on the last axis."""
    either = predicted + actual
    by_class = ratio(2 * right, either)
    return ratio(by_class.sum(axis=-1), (either > 1e-9).sum(axis=-1))


def matthews(right: np.ndarray, predicted: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """Return Matthews' correlation. It is 0 where one side has a single class, as in scikit-learn."""
    count = actual.sum(axis=-1)
    covariance = right.sum(axis=-1) * count - (predicted * actual).sum(axis=-1)
    predicted_variance = count**2 - (predicted**2).sum(axis=-1)
    actual_variance = count**2 - (actual**2).sum(axis=-1)
    spread = np.sqrt((predicted_variance * actual_variance).clip(0))
    return ratio(covariance, spread).clip(-1, 1)


@dataclass(frozen=True)
class CountScorer(Scorer):
    """What the scorers of classes and of sets of labels share.

    An example's sums have three parts, each with a column for every label: whether the label was rightly predicted,
    whether it was predicted, and whether the example has it.

    Attributes:
        unknown: Those of the labels that the model has no output for. The baseline cannot give them either.
    """

    labels: Sequence[str]
    unknown: Sequence[str] = field(default=(), kw_only=True)
    copies_input = False

    @cached_property
    def _is_known(self) -> np.ndarray:
        return np.isin(list(self.labels), list(self.unknown), invert=True)

    def _commonest_known(self, counts: np.ndarray) -> int:
        """Return the position of the label with the highest count, among those that the model knows."""
        return int(np.where(self._is_known, counts, -1).argmax())

    def extremes(self, sums: Any) -> np.ndarray:
        """Give each label that occurs a part of both examples, since a macro score hangs on its rare labels.

        The labels' errors are independent, so the parts add up by the square root.
        """
        occurs = np.asarray(sums.sum(axis=0)).reshape(3, -1).any(axis=0)
        part = occurs / np.sqrt(max(1, occurs.sum()))
        all_wrong = np.concatenate([np.zeros_like(part), part, part])
        all_right = np.concatenate([part, part, part])
        return np.array([all_wrong, all_right])

    def by_example(self, numbers: np.ndarray) -> np.ndarray:
        """Return minus the number of labels that are missed or wrongly given."""
        return self.sums(numbers) @ np.repeat([2, -1, -1], len(self.labels))

    def rare_classes(self, numbers: np.ndarray) -> list[str]:
        _, _, actual = np.hsplit(self.sums(numbers).sum(axis=0), 3)
        return [label for label, count in zip(self.labels, actual, strict=True) if 0 < count < _RARE_BELOW]

    def compares_with(self, other: Scorer) -> bool:
        return (
            isinstance(other, CountScorer) and super().compares_with(other) and list(self.labels) == list(other.labels)
        )


@dataclass(frozen=True)
class ClassScorer(CountScorer):
    """An example's numbers are the ids of its predicted class and of its right class."""

    names = ("acc", "f1", "mcc")
    yes_or_no = ("acc",)
    baseline_name = "always the commonest class"

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.labels)}

    def numbers(self, record: Record) -> Sequence[float]:
        return self._ids[record["prediction"]], self._ids[record["target"]]

    def sums(self, numbers: np.ndarray) -> Any:
        one_hot = sparse.eye_array(len(self.labels), format="csr")
        predicted = one_hot[numbers[:, 0].astype(int)]
        actual = one_hot[numbers[:, 1].astype(int)]
        return sparse.hstack([predicted * actual, predicted, actual], format="csr")

    def scores(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        right, predicted, actual = np.hsplit(totals, 3)
        return {
            "acc": ratio(right.sum(axis=1), actual.sum(axis=1)),
            "f1": macro_f1(right, predicted, actual),
            "mcc": matthews(right, predicted, actual),
        }

    def hits(self, numbers: np.ndarray) -> dict[str, np.ndarray]:
        return {"acc": numbers[:, 0] == numbers[:, 1]}

    def baseline(self, numbers: np.ndarray) -> np.ndarray:
        actual = numbers[:, 1].astype(int)
        commonest = self._commonest_known(np.bincount(actual, minlength=len(self.labels)))
        return np.column_stack([np.full_like(actual, commonest), actual])

    def example_score(self, record: Record) -> float:
        """Go from 0 for a wrong class that the model is sure of, to 1 for the right class that it is sure of."""
        probability = record.get("probability", 1.0)
        if record["prediction"] == record["target"]:
            return (1 + probability) / 2
        return (1 - probability) / 2
