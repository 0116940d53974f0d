"""Scores of a tagger. Those of entities are seqeval's, in its default mode."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from lit_models.handlers.tags import TagScheme
from lit_models.metrics.scorer import Scorer, ratio


@dataclass(frozen=True)
class EntityScorer(Scorer):
    """An entity is right if its label, its first word and its last word all are. `acc` is that of the tags.

    A text's numbers are its right, predicted and actual entities; and its right words, all, and those tagged O.
    """

    labels: Sequence[str] = ()
    names = ("f1", "precision", "recall", "acc")
    baseline_name, copies_input = "finding no entity", False

    @cached_property
    def _scheme(self) -> TagScheme:
        return TagScheme(self.labels)

    def numbers(self, record: dict[str, Any]) -> Sequence[float]:
        predicted, actual = record["prediction"], record["target"]
        ours, theirs = set(self._scheme.chunks(predicted)), set(self._scheme.chunks(actual))
        words = sum(map(str.__eq__, predicted, actual)), len(actual), actual.count("O")
        return len(ours & theirs), len(ours), len(theirs), *words

    def sums(self, numbers: np.ndarray) -> np.ndarray:
        return numbers.astype(float)

    def scores(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        right, predicted, actual, right_words, words, _ = totals.T
        parts = (2 * right, predicted + actual), (right, predicted), (right, actual), (right_words, words)
        return {name: ratio(*part) for name, part in zip(self.names, parts, strict=True)}

    def by_example(self, numbers: np.ndarray) -> np.ndarray:
        """Less the entities that are missed or made up."""
        return 2 * numbers[:, 0] - numbers[:, 1] - numbers[:, 2]

    def extremes(self, sums: np.ndarray) -> np.ndarray:
        entities, words = max(1, sums[:, 2].mean()), sums[:, 4].mean()
        return np.array([[right * entities, entities, entities, right * words, words, 0] for right in (0, 1)])

    def baseline(self, numbers: np.ndarray) -> np.ndarray | None:
        return numbers[:, [0, 1, 2, 5, 4, 5]] * [0, 0, 1, 1, 1, 1] if "O" in self.labels else None


class EntityScores(Metric):
    """The scores of `EntityScorer`, over batches and devices."""

    full_state_update = False
    counts: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("counts", torch.zeros(6, dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, scorer: EntityScorer, records: Sequence[dict[str, Any]]) -> None:
        for record in records:
            self.counts = self.counts + torch.tensor(scorer.numbers(record))

    def compute(self) -> dict[str, float]:
        return EntityScorer().totals(self.counts.numpy()[None])
