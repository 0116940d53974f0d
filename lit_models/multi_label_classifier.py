"""Multi-label classification."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from datamodules.batch import Batch, Example
from lit_models.encoder import EncoderModule
from lit_models.errors import ModelError
from lit_models.handlers.label_sets import LabelSetHandler
from lit_models.loading.checkpoint_content import MODULE_KEY
from lit_models.metrics.label_sets import LabelSetScorer, LabelSetScores
from lit_models.panels import Panel
from lit_models.panels.labels import LabelPanel
from lit_models.task import Prediction, Task
from lit_models.training.class_weights import ClassWeights
from lit_models.training.inputs import as_array


class MultiLabelClassifier(EncoderModule):
    """A yes or no for each label. Each validation of a `fit` chooses the threshold, and its checkpoint keeps it."""

    spec = Task(
        "multi-label",
        "Multi-label classification",
        scores={"f1": "max", "micro_f1": "max", "average_precision": "max"},
        label_kinds=("set",),
        handler=LabelSetHandler,
        panels=(LabelPanel,),
        blank={"prediction": [], "probabilities": {}},
        chosen=("threshold",),
        doubts_labels=True,
    )
    problem_type = "multi_label_classification"
    free_options = ("threshold",)

    def __init__(
        self,
        pretrained: str = "google-bert/bert-base-uncased",
        label_names: list[str | int] | None = None,
        class_weights: ClassWeights = None,
        threshold: float | None = None,
        **kwargs: Any,
    ) -> None:
        """Trains an encoder to give each text, or pair of texts, any number of labels.

        Args:
            pretrained: A hub name or a model folder; with from_scratch, also a config file.
            label_names: The labels, in the order of their ids, or the names of numbered ones. By
                default those in the training data.
            class_weights: For the training loss, the weight of the rows that have a label against
                those that lack it: balanced, or by label such as {rare: 5}.
            threshold: The probability from which a label is given. By default the one with the best
                macro F1 on the validation data, and without any 0.5.
            **kwargs: The options of `TextModule`.
        """
        super().__init__(pretrained, **kwargs)
        if threshold is not None and not 0 < threshold < 1:
            raise ModelError(f"--model.threshold must lie between 0 and 1, not {threshold}.")
        self.take_options(label_names, class_weights)
        self.eval_metrics["f1"] = LabelSetScores()
        self._given_threshold = threshold
        self._chosen_threshold: float | None = None

    @property
    def threshold(self) -> float:
        """The probability from which a label is given."""
        return self._given_threshold or self._chosen_threshold or self.inherited("threshold") or 0.5

    def fits_head(self, config: Any) -> bool:
        return config.problem_type == self.problem_type

    def starting_bias(self, counts: Tensor, rows: int) -> Tensor:
        """Each label's odds, as the loss weighs them."""
        return (counts / (rows + 1 - counts) * (1 if self.label_weights is None else self.label_weights)).log()

    def loss_sum(self, logits: Tensor, batch: Batch, label_smoothing: float = 0.0) -> Tensor:
        """The binary cross-entropy: the mean over the labels, as in transformers, summed over the examples."""
        assert batch.labels is not None
        labels = batch.labels.to(logits.device).float()
        targets = labels.nan_to_num() * (1 - label_smoothing) + label_smoothing / 2
        losses = nn.functional.binary_cross_entropy_with_logits(
            logits.float(), targets, pos_weight=self.training_weights, reduction="none"
        )
        return (losses.mean(dim=1) * ~labels[:, 0].isnan()).sum()

    def label_examples(self, examples: list[Example], batch: Mapping[str, Any], with_text: bool) -> None:
        labels = as_array(batch["labels"])
        if labels.shape != (len(examples), len(self.names)) or not np.isin(labels, (0, 1)).all():
            raise ModelError(
                f"labels must be a 0 or 1 for each of {len(self.names)} labels, not {labels.tolist()!s:.80}."
            )
        for example, row in zip(examples, labels.astype(np.float32), strict=True):
            example.label = row

    def score(self, batch: Batch, outputs: Tensor) -> None:
        assert batch.labels is not None
        real = len(batch.examples)
        seen = torch.tensor([example.seen for example in batch.examples], dtype=torch.bool)
        self.eval_metrics["f1"].update(outputs[:real].sigmoid(), batch.labels.cpu()[:real], seen)

    def example_scorer(self) -> LabelSetScorer:
        return LabelSetScorer(sorted(self.names), self.threshold)

    def example_columns(self, batch: Batch, logits: Tensor) -> dict[str, Any]:
        """The label's probability is that of the right answer where the model is most wrong."""
        logits = logits[: len(batch.examples)]
        labels = logits.new_tensor(np.array([each.label for each in batch.examples])).view_as(logits)
        losses = nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
        return {
            "loss": losses.mean(dim=1),
            "labels": [1] * len(logits),
            "label_probability": (-losses.amax(dim=1)).exp(),
        }

    def take_scores(self) -> dict[str, float]:
        chooses = self.validation_chooses and self._given_threshold is None
        self.eval_metrics["f1"].threshold = None if chooses else self.threshold
        scores = super().take_scores()
        self._chosen_threshold = scores["threshold"] if chooses else self._chosen_threshold
        return scores

    def settled(self, record: Prediction) -> Prediction:
        threshold = self.threshold
        return record | {"prediction": [name for name, each in record["probabilities"].items() if each >= threshold]}

    def panel_rows(self, panel: type[Panel]) -> list[list[Any]]:
        rows = zip(self.names, self.eval_metrics["f1"].by_label, strict=False) if panel is LabelPanel else ()
        return [[name, *counts, self.threshold] for name, counts in rows]

    def predict(self, batch: Batch, outputs: Tensor | None = None) -> list[Prediction]:
        """The labels that reach the threshold, and the probabilities of all."""
        rows, found = (self(batch).cpu() if outputs is None else outputs).float().sigmoid().tolist(), []
        for row, example in zip(rows, batch.examples, strict=False):
            target = {} if example.label is None else {"target": [self.names[at] for at in example.label.nonzero()[0]]}
            probabilities = {name: round(each, 6) for name, each in zip(self.names, row, strict=True)}
            found.append(self.settled(target | {"prediction": [], "probabilities": probabilities}))
        return found

    def closeness(self, record: Prediction) -> float:
        """The probability of the right answer for the label that is most wrong."""
        return min(
            (each if name in record["target"] else 1 - each for name, each in record["probabilities"].items()),
            default=0,
        )

    def serving_settings(self) -> dict[str, Any]:
        return super().serving_settings() | {"threshold": self.threshold}

    def task_state(self) -> dict[str, Any]:
        return super().task_state() | {"threshold": self._chosen_threshold}

    def load_task_state(self, state: dict[str, Any]) -> None:
        super().load_task_state(state)
        self._chosen_threshold = state["threshold"]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._chosen_threshold = checkpoint[MODULE_KEY]["task"]["threshold"]
