"""Scores of sets of labels, and the threshold that gives the best."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from lit_models.handlers.label_sets import apply_threshold
from lit_models.handlers.records import Record
from lit_models.metrics.classes import CountScorer, macro_f1
from lit_models.metrics.scorer import ratio

_THRESHOLDS = [hundredths / 100 for hundredths in range(1, 100)]
_HAS_LABEL = 2
"""Is added to a label's probability where the example has that label, so that one number holds both."""


def probabilities_and_targets(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Take the numbers of `LabelSetScorer` apart. The probabilities have the six digits that they have in a record."""
    targets = numbers >= _HAS_LABEL
    probabilities = numbers.astype(float) - np.where(targets, _HAS_LABEL, 0)
    return probabilities.round(6), targets


def _counts(predicted: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return for each label how many rows rightly got it, got it, and have it."""
    return (predicted & targets).sum(axis=0), predicted.sum(axis=0), targets.sum(axis=0)


def best_threshold(probabilities: np.ndarray, targets: np.ndarray) -> float:
    """Return the hundredth that gives the best macro F1. Of several that are as good, take the middle one."""
    scores = [float(macro_f1(*_counts(probabilities >= threshold, targets))) for threshold in _THRESHOLDS]
    best_score = max(scores)
    best = [threshold for threshold, score in zip(_THRESHOLDS, scores, strict=True) if score == best_score]
    return best[len(best) // 2]


def average_precision(probabilities: np.ndarray, targets: np.ndarray) -> float:
    """Return one label's average precision, or 0 if no row has the label.

    That is the mean, over the rows that have it, of the precision with that row's probability as the threshold.
    """
    if not targets.any():
        return 0.0
    all_probabilities = np.sort(probabilities)
    target_probabilities = np.sort(probabilities[targets])
    predicted = len(all_probabilities) - all_probabilities.searchsorted(target_probabilities)
    right = len(target_probabilities) - target_probabilities.searchsorted(target_probabilities)
    return float((right / predicted).mean())


@dataclass(frozen=True)
class LabelSetScorer(CountScorer):
    """An example has one number for each label, so that the threshold can be chosen after the last example."""

    threshold: float
    names = ("f1", "micro_f1")
    baseline_name = "always the commonest label"

    def _probabilities(self, record: Record) -> dict[str, float]:
        return dict.fromkeys(self.unknown, 0.0) | record["probabilities"]

    def _average_precisions(self, probabilities: np.ndarray, targets: np.ndarray) -> list[float]:
        """Return each label's average precision. A label that the model does not know has none."""
        found_targets = targets & self._is_known
        return [average_precision(*label) for label in zip(probabilities.T, found_targets.T, strict=True)]

    def numbers(self, record: Record) -> Sequence[float]:
        probabilities = self._probabilities(record)
        target = set(record["target"])
        return [probabilities[label] + (_HAS_LABEL if label in target else 0) for label in self.labels]

    def sums(self, numbers: np.ndarray) -> Any:
        probabilities, actual = probabilities_and_targets(numbers)
        predicted = probabilities >= self.threshold
        parts = [sparse.csr_array(part) for part in (predicted & actual, predicted, actual)]
        return sparse.hstack(parts, format="csr", dtype=float)

    def scores(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        right, predicted, actual = np.hsplit(totals, 3)
        return {
            "f1": macro_f1(right, predicted, actual),
            "micro_f1": ratio(2 * right.sum(axis=1), (predicted + actual).sum(axis=1)),
        }

    def ranking_scores(self, numbers: np.ndarray) -> dict[str, float]:
        """Return the mean average precision of the labels that some example has."""
        probabilities, targets = probabilities_and_targets(numbers)
        label_count = max(1, int(targets.any(axis=0).sum()))
        return {"average_precision": sum(self._average_precisions(probabilities, targets)) / label_count}

    def settings(self) -> dict[str, float]:
        return {"threshold": self.threshold}

    def baseline(self, numbers: np.ndarray) -> np.ndarray:
        targets = numbers >= _HAS_LABEL
        baseline = np.where(targets, _HAS_LABEL, 0).astype(np.float32)
        baseline[:, self._commonest_known(targets.sum(axis=0))] += 1
        return baseline

    def example_score(self, record: Record) -> float:
        """Return the probability of the right answer, for the label on which the model is most wrong."""
        right_probabilities = [
            probability if label in record["target"] else 1 - probability
            for label, probability in self._probabilities(record).items()
        ]
        return min(right_probabilities, default=0)

    def restated(self, record: Record) -> Record:
        return record | {"prediction": apply_threshold(record["probabilities"], self.threshold)}

    def panel_rows(self, numbers: np.ndarray) -> dict[str, list[list[Any]]]:
        """Give the panel of labels each one's three counts, its average precision, and the threshold."""
        probabilities, targets = probabilities_and_targets(numbers)
        counts = np.column_stack(_counts(probabilities >= self.threshold, targets)).tolist()
        precisions = self._average_precisions(probabilities, targets)
        by_label = zip(self.labels, counts, precisions, strict=True)
        return {"labels": [[label, *three, precision, self.threshold] for label, three, precision in by_label]}
