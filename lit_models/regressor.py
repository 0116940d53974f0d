"""Regression."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from datamodules.batch import Batch, Example
from lit_models.encoder import EncoderModule
from lit_models.errors import ModelError
from lit_models.handlers.numbers import NumberHandler
from lit_models.loading.checkpoint_content import MODULE_KEY
from lit_models.loading.head_scale import rescaled, temporarily_rescaled
from lit_models.metrics.numbers import SCORES, NumberScore, NumberScorer
from lit_models.panels.scatter import ScatterPanel
from lit_models.task import Prediction, Task
from lit_models.training.inputs import as_array


class Regressor(EncoderModule):
    """Trains on standardised targets, so that one learning rate suits any scale. Its saved head has the scale in it.

    Attributes:
        target_format: The "mean" and "std" of the training targets, which the data module fills in.
    """

    spec = Task(
        "regression",
        "Text regression",
        scores={"rmse": "min", "mae": "min", "pearson": "max", "spearman": "max"},
        label_kinds=("number",),
        handler=NumberHandler,
        panels=(ScatterPanel,),
    )
    problem_type = "regression"

    def __init__(self, pretrained: str = "google-bert/bert-base-uncased", **kwargs: Any) -> None:
        """Trains an encoder to give each text, or pair of texts, a number.

        Args:
            pretrained: A hub name or a model folder; with from_scratch, also a config file.
            **kwargs: The options of `TextModule`.
        """
        super().__init__(pretrained, **kwargs)
        if self.label_smoothing:
            raise ModelError("--model.label_smoothing is for classes and tokens. Leave it out for regression.")
        self.target_format: dict[str, Any] = {}
        self.eval_metrics.update({name: NumberScore(score) for name, score in SCORES.items()})
        self._head_scale = 0.0, 1.0
        self.label_names = ["value"]

    @property
    def _scale(self) -> tuple[float, float]:
        return self.target_format.get("mean", 0.0), self.target_format.get("std", 1.0)

    def fits_head(self, config: Any) -> bool:
        return config.num_labels == 1 and config.problem_type in (None, "regression")

    @property
    def keeps_head(self) -> bool:
        """Whatever its one output is named."""
        return self.head_labels is not None

    def build_model(self) -> Any:
        model = super().build_model()
        if self.output_layer(model).bias is None:
            raise ModelError(
                f"The head of a {self.config.model_type} model has no bias, and so cannot hold the targets' mean. "
                "Use an encoder such as BERT."
            )
        return model

    def configure_model(self) -> None:
        """A pretrained head goes on giving the same numbers, whatever the scale of this run's data."""
        model, (old_mean, old_std), (mean, std) = self.model, self._head_scale, self._scale
        if self.keeps_head and not self.backbone.saved and self._head_scale != self._scale:
            head = self.output_layer(model)
            head.load_state_dict(rescaled(head, factor=old_std / std, offset=(old_mean - mean) / std))
        self._head_scale = self._scale
        super().configure_model()

    def loss_sum(self, logits: Tensor, batch: Batch, label_smoothing: float = 0.0) -> Tensor:
        """The squared error of the standardised targets."""
        assert batch.labels is not None
        labels = batch.labels.to(logits.device).float()
        return ((logits[:, 0].float() - labels.nan_to_num()).square() * ~labels.isnan()).sum()

    def label_examples(self, examples: list[Example], batch: Mapping[str, Any], with_text: bool) -> None:
        labels, (mean, std) = as_array(batch["labels"]).astype(float), self._scale
        if labels.size != len(examples) or not np.isfinite(labels).all():
            raise ModelError(f"labels must be one number for each example, not {labels.tolist()!s:.80}.")
        for example, value in zip(examples, labels.flatten().tolist(), strict=True):
            example.label, example.references = (value - mean) / std, [repr(value)]

    def padded_forward(self, *args: Any, **kwargs: Any) -> Any:
        """In the targets' own units, as its model folder is."""
        (mean, std), head = self._head_scale, self.output_layer(self.model)
        with head.register_forward_hook(lambda layer, given, output: output.float() * std + mean):
            return super().padded_forward(*args, **kwargs)

    def _numbers(self, batch: Batch, outputs: Tensor) -> Tensor:
        return outputs[: len(batch.examples), 0].double() * self._scale[1] + self._scale[0]

    def score(self, batch: Batch, outputs: Tensor) -> None:
        targets = torch.tensor([float(each.references[0]) for each in batch.examples], dtype=torch.float64)
        for name in SCORES:
            self.eval_metrics[name].update(self._numbers(batch, outputs), targets)

    def example_scorer(self) -> NumberScorer:
        return NumberScorer()

    def example_columns(self, batch: Batch, logits: Tensor) -> dict[str, Any]:
        errors = logits[: len(batch.examples), 0] - torch.tensor([each.label for each in batch.examples])
        return {"loss": errors.square(), "labels": [1] * len(errors)}

    def predict(self, batch: Batch, outputs: Tensor | None = None) -> list[Prediction]:
        """In the targets' own units, to the seven digits that the model has."""
        numbers = self._numbers(batch, self(batch).cpu() if outputs is None else outputs).tolist()
        return [
            {"prediction": float(f"{number:.7g}")}
            | ({} if each.label is None else {"target": float(each.references[0])})
            for number, each in zip(numbers, batch.examples, strict=True)
        ]

    def closeness(self, record: Prediction) -> float:
        """A half for an error of one standard deviation."""
        return 1 / (1 + abs(record["prediction"] - record["target"]) / self._scale[1])

    def task_state(self) -> dict[str, Any]:
        return {"target_format": dict(self.target_format)}

    def load_task_state(self, state: dict[str, Any]) -> None:
        self.target_format.update(state["target_format"])  # In place: the data module holds it too.
        self._head_scale = self._scale

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.load_task_state(checkpoint[MODULE_KEY]["task"])
        super().on_load_checkpoint(checkpoint)

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder whose raw output is in the targets' own units."""
        mean, std = self._scale
        with temporarily_rescaled(self.output_layer(self.model), factor=std, offset=mean):
            super().save_pretrained(folder)
