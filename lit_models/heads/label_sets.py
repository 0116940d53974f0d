"""The head of a multi-label classifier, with its threshold."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from datamodules.batch import Example
from lit_models.errors import ModelError
from lit_models.handlers.records import Record
from lit_models.handlers.settings import ServingSettings
from lit_models.heads.base import Head
from lit_models.heads.class_weights import ClassWeights, balanced_positives
from lit_models.loading.backbone import Backbone
from lit_models.loading.checkpoint_content import SavedHead
from lit_models.metrics.label_sets import LabelSetScorer, best_threshold, probabilities_and_targets
from lit_models.metrics.scored import Scored


class LabelSetHead(Head):
    """The head for any number of labels per text. It gives a logit for each label, whose sigmoid is its probability.

    Args:
        backbone: The module's `backbone`.
        label_names: The names of the labels, in the order of their ids. By default they come from the training data, or
            from the pretrained head.
        class_weights: The weights in the training loss: `"balanced"`, `"sqrt"`, or a dictionary by name. By default
            there are none.
        threshold: The lowest probability at which a label is given. By default each validation of a `fit` chooses it.
    """

    problem_type = "multi_label_classification"

    def __init__(
        self,
        backbone: Backbone,
        label_names: Sequence[str | int] | None = None,
        class_weights: ClassWeights = None,
        threshold: float | None = None,
    ) -> None:
        if threshold is not None and not 0 < threshold < 1:
            raise ModelError(f"--model.threshold must lie between 0 and 1, not {threshold}.")
        super().__init__(backbone, label_names, class_weights)
        self._given_threshold = threshold
        self._chosen_threshold: float | None = None

    @property
    def threshold(self) -> float:
        """The probability from which a label is given."""
        return self._given_threshold or self._chosen_threshold or self.inherited("threshold") or 0.5

    def balanced_weights(self, counts: Sequence[int], rows: int) -> list[float]:
        return balanced_positives(counts, rows)

    def use_weights(self, weights: list[float]) -> None:
        """Weigh the rows that have each label. The divisor of the loss stays the number of rows."""
        self.label_weights = torch.tensor(weights)

    def starting_bias(self, counts: Tensor, rows: int) -> Tensor:
        """Return the log odds of each label, as the loss weighs them."""
        odds = counts / (rows + 1 - counts)
        if self.label_weights is not None:
            odds = odds * self.label_weights
        return odds.log()

    @property
    def penalty(self) -> float:
        """Divide the penalty by the number of labels, since the loss is their mean."""
        return super().penalty / len(self.known_labels())

    def label_of(self, label_id: int) -> np.ndarray:
        label = np.zeros(len(self.known_labels()), dtype=np.float32)
        label[label_id] = 1
        return label

    def target_of(self, example: Example) -> Record:
        names = self.scored_labels()
        return {"target": [names[label_id] for label_id in example.label.nonzero()[0]]}

    def calibrate(self, scored: Scored) -> Scored:
        """Choose the threshold, unless the user has given one. Rows that were trained on take no part."""
        if self._given_threshold is not None or not isinstance(scored.scorer, LabelSetScorer):
            return scored
        probabilities, targets = probabilities_and_targets(scored.unseen().numbers)
        self._chosen_threshold = best_threshold(probabilities, targets)
        return replace(scored, scorer=replace(scored.scorer, threshold=self._chosen_threshold))

    def serving_settings(self) -> ServingSettings:
        return {"threshold": self.threshold}

    def state(self) -> SavedHead:
        return super().state() | {"threshold": self._chosen_threshold}

    def load_state(self, state: SavedHead) -> None:
        super().load_state(state)
        self._chosen_threshold = state["threshold"]
