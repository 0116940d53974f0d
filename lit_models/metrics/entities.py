"""Scores of a tagger. Those of entities are seqeval's, in its default mode."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchmetrics import Metric

from lit_models.handlers.tags import TagScheme


class EntityScores(Metric):
    """An entity is right if its label, its first word and its last word all are. `acc` is that of the tags."""

    full_state_update = False
    counts: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("counts", torch.zeros(5, dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, scheme: TagScheme, texts: Sequence[tuple[list[str], list[str]]]) -> None:
        """Add the predicted and the right tags of each text."""
        for predicted, actual in texts:
            ours, theirs = set(scheme.chunks(predicted)), set(scheme.chunks(actual))
            counts = len(ours & theirs), len(ours), len(theirs), sum(map(str.__eq__, predicted, actual)), len(actual)
            self.counts = self.counts + torch.tensor(counts)

    def compute(self) -> dict[str, float]:
        right, predicted, actual, right_words, words = self.counts.tolist()
        return {
            "f1": 2 * right / max(predicted + actual, 1),
            "precision": right / max(predicted, 1),
            "recall": right / max(actual, 1),
            "acc": right_words / max(words, 1),
        }
