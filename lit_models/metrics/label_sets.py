"""Scores of sets of labels, and the threshold that gives the best. It keeps five bytes for each label of each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from lit_models.metrics.classes import ClassScorer, macro_f1, micro_f1

_THRESHOLDS = [step / 100 for step in range(1, 100)]


def _counts(probabilities: Tensor, targets: Tensor, threshold: float) -> Tensor:
    """The right, the predicted and the actual rows of each label."""
    predicted = probabilities >= threshold
    return torch.stack([each.sum(dim=0) for each in (predicted & targets, predicted, targets)]).double()


def best_threshold(probabilities: Tensor, targets: Tensor) -> float:
    """The hundredth with the best macro F1. Of several that are as good, the middle one."""
    scores = [float(macro_f1(*_counts(probabilities, targets, each))) for each in _THRESHOLDS]
    best = [each for each, score in zip(_THRESHOLDS, scores, strict=True) if score == max(scores)]
    return best[len(best) // 2]


def average_precision(probabilities: Tensor, targets: Tensor) -> float:
    """Of one label: the mean, over its rows, of the precision with that row's probability as the threshold."""
    ranked, of_targets = probabilities.sort().values, probabilities[targets].sort().values
    predicted, right = (len(each) - torch.searchsorted(each, of_targets) for each in (ranked, of_targets))
    return float((right.double() / predicted).mean())


class LabelSetScores(Metric):
    """Macro scores are over the labels that were a target or a prediction.

    Attributes:
        threshold: The one to score at, or None for the best.
        by_label: After `compute`: each label's right, predicted and actual rows, and its average precision.
    """

    full_state_update = False
    probabilities: list[Tensor]
    targets: list[Tensor]
    seen: list[Tensor]

    def __init__(self) -> None:
        super().__init__()
        self.threshold: float | None = None
        self.by_label: list[list[float]] = []
        self.add_state("probabilities", [], dist_reduce_fx="cat")
        self.add_state("targets", [], dist_reduce_fx="cat")
        self.add_state("seen", [], dist_reduce_fx="cat")

    def update(self, probabilities: Tensor, targets: Tensor, seen: Tensor | None = None) -> None:
        """Add rows. Those that were `seen` in training take no part in choosing the threshold, unless all were."""
        self.seen.append(torch.zeros(len(targets), dtype=torch.bool) if seen is None else seen)
        self.probabilities.append(probabilities)
        self.targets.append(targets.bool())

    def compute(self) -> dict[str, float]:
        # To the digits of a prediction, so that the two agree on which labels reach the threshold.
        probabilities, targets = dim_zero_cat(self.probabilities).double().round(decimals=6), dim_zero_cat(self.targets)
        seen = dim_zero_cat(self.seen)
        choosing = seen if seen.all() else ~seen
        threshold = self.threshold or best_threshold(probabilities[choosing], targets[choosing])
        counts = _counts(probabilities, targets, threshold)
        labels = zip(probabilities.T, targets.T, strict=True)
        precisions = [average_precision(ours, theirs) if theirs.any() else 0.0 for ours, theirs in labels]
        self.by_label = [[*map(int, row), each] for row, each in zip(counts.T.tolist(), precisions, strict=True)]
        return {
            "f1": float(macro_f1(*counts)),
            "micro_f1": float(micro_f1(*counts)),
            "average_precision": sum(precisions) / max(1, int(counts[2].count_nonzero())),
            "threshold": threshold,
        }


@dataclass(frozen=True)
class LabelSetScorer(ClassScorer):
    """An example's numbers are each label's probability, plus 2 where it has that label."""

    threshold: float
    names, yes_or_no = ("f1", "micro_f1"), ()  # type: ignore[assignment]
    baseline_name = "always the commonest label"

    def numbers(self, record: dict[str, Any]) -> Sequence[float]:
        probabilities, target = record["probabilities"], set(record["target"])
        return [probabilities[label] + 2 * (label in target) for label in self.labels]

    def sums(self, numbers: np.ndarray) -> Any:
        actual = numbers >= 2
        predicted = numbers - 2 * actual.astype(np.float32) > self.threshold - 5e-7  # They have six digits.
        parts = [sparse.csr_array(each) for each in (predicted & actual, predicted, actual)]
        return sparse.hstack(parts, format="csr", dtype=float)

    def ranking_scores(self, numbers: np.ndarray) -> dict[str, float]:
        targets = torch.from_numpy(numbers >= 2)
        probabilities = (torch.tensor(numbers, dtype=torch.float64) - 2 * targets).round(decimals=6)
        labels = zip(probabilities.T, targets.T, strict=True)
        precisions = [average_precision(ours, theirs) for ours, theirs in labels if theirs.any()]
        return {"average_precision": sum(precisions) / max(1, len(precisions))}

    def baseline(self, numbers: np.ndarray) -> np.ndarray:
        always = 2 * (numbers >= 2).astype(np.float32)
        always[:, always.sum(axis=0).argmax()] += 1
        return always
