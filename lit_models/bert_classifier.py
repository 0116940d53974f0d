"""Text classification."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from datamodules.batch import Batch, Example
from lit_models.encoder import EncoderModule
from lit_models.errors import ModelError
from lit_models.handlers.classes import ClassHandler, class_records
from lit_models.loading.checkpoint_content import MODULE_KEY
from lit_models.loading.head_scale import rescaled, temporarily_rescaled
from lit_models.metrics.calibration import fit_temperature
from lit_models.metrics.classes import ClassScore, ClassScorer, accuracy, macro_f1, matthews
from lit_models.metrics.scored import EvenSample, Scored
from lit_models.panels.confusion import ConfusionPanel
from lit_models.task import Prediction, Task
from lit_models.training.class_weights import ClassWeights
from lit_models.training.inputs import as_array

_MOST_LOGITS = 2**21
"""The temperature is fitted on an evenly spaced part of a validation that has more."""

_IN_HEAD = "temperature_in_head"
"""In a model folder's settings: the temperature that its head's weights have been divided by."""


class BertClassifier(EncoderModule):
    """Any `transformers` sequence classifier. Each validation of a `fit` calibrates its probabilities."""

    spec = Task(
        "classification",
        "Text classification",
        scores={"acc": "max", "f1": "max", "mcc": "max"},
        label_kinds=("class",),
        handler=ClassHandler,
        panels=(ConfusionPanel,),
        doubts_labels=True,
    )
    free_options = ("top_k",)
    _top_k: int | None = None
    _fitted_temperature: float | None = None

    def __init__(
        self,
        pretrained: str = "google-bert/bert-base-uncased",
        label_names: list[str | int] | None = None,
        *,
        class_weights: ClassWeights = None,
        top_k: int | None = None,
        **kwargs: Any,
    ) -> None:
        """Trains an encoder to give each text, or pair of texts, one class.

        Args:
            pretrained: A hub name or a model folder; with from_scratch, also a config file.
            label_names: The classes, in the order of their ids. By default those in the training data.
            class_weights: For the training loss: balanced, or a weight by class such as {rare: 5}.
            top_k: Add the probabilities of this many classes to each prediction, the likeliest first.
            **kwargs: The options of `TextModule`.
        """
        super().__init__(pretrained, **kwargs)
        if top_k is not None and top_k < 1:
            raise ModelError(f"--model.top_k must be at least 1, not {top_k}.")
        self.take_options(label_names, class_weights)
        self._top_k, self._validation_logits = top_k, EvenSample()

    @property
    def fitted_temperature(self) -> float:
        """Divides the logits before they become probabilities. A saved folder has it in its head's weights."""
        return self._fitted_temperature or self.inherited(_IN_HEAD) or self.inherited("temperature") or 1.0

    def build_model(self) -> Any:
        model = super().build_model()
        if temperature := self.inherited(_IN_HEAD):  # Training goes on from the head as it was trained.
            head = self.output_layer(model)
            head.load_state_dict(rescaled(head, factor=temperature))
        for name, score in (("acc", accuracy), ("f1", macro_f1), ("mcc", matthews)):
            self.eval_metrics[name] = ClassScore(score, model.config.num_labels)
        return model

    def label_examples(self, examples: list[Example], batch: Mapping[str, Any], with_text: bool) -> None:
        labels, names = as_array(batch["labels"]), self.label_names or []
        if (
            labels.shape != (len(examples),)
            or labels.dtype.kind == "f"
            or not 0 <= labels.min() <= labels.max() < len(names)
        ):
            raise ModelError(f"labels must be one id below {len(names)} for each example, not {labels.tolist()!s:.80}.")
        for example, label in zip(examples, labels.tolist(), strict=True):
            example.label, example.references = label, [names[label]]

    def score(self, batch: Batch, outputs: Tensor) -> None:
        assert batch.labels is not None
        for name in ("acc", "f1", "mcc"):
            self.eval_metrics[name].update(outputs.argmax(dim=-1), batch.labels.cpu())

    def example_scorer(self) -> ClassScorer:
        return ClassScorer(sorted(self.names))

    def on_validation_model_eval(self) -> None:
        super().on_validation_model_eval()
        self._validation_logits = EvenSample(_MOST_LOGITS // len(self.names))

    def example_columns(self, batch: Batch, logits: Tensor) -> dict[str, Any]:
        labels, logits = [each.label for each in batch.examples], logits[: len(batch.examples)]
        if self._trainer and self.validation_chooses:
            for index, label, row in zip(batch.indices, labels, logits.numpy(), strict=False):
                self._validation_logits.add(index, (label, row.copy()))
        own = torch.arange(len(labels)), torch.tensor(labels, dtype=torch.long)
        shares = (logits / self.fitted_temperature).softmax(dim=-1)
        return {"loss": -logits.log_softmax(dim=-1)[own], "labels": [1] * len(labels), "label_probability": shares[own]}

    def fit_probabilities(self, scored: Scored) -> None:
        kept = self._validation_logits.gather(self.trainer)
        self._validation_logits.clear()
        if not kept:
            return
        labels, logits = map(np.array, zip(*kept.values(), strict=True))
        rows = scored.columns["index"].searchsorted(list(kept))
        # On rows that it was trained on, a model is right more often than it will be in use.
        seen = scored.seen[rows]
        fitted = seen if seen.all() else ~seen
        self._fitted_temperature = fit_temperature(logits[fitted], labels[fitted]) if np.isfinite(logits).all() else 1.0
        shares = softmax(logits / self._fitted_temperature, axis=1)
        restated = {"confidence": shares.max(axis=1), "label_probability": shares[np.arange(len(labels)), labels]}
        for name, values in restated.items():
            scored.columns[name] = np.full(len(scored), np.nan)
            scored.columns[name][rows] = values

    def predict(self, batch: Batch, outputs: Tensor | None = None) -> list[Prediction]:
        """The likeliest class of each example, and its probability."""
        logits = (self(batch).cpu() if outputs is None else outputs).float().numpy(force=True)
        return class_records(logits, self.names, self.fitted_temperature, self._top_k)

    def closeness(self, record: Prediction) -> float:
        """From 0 for a wrong class that the model is sure of, to 1 for the right one."""
        return (1 + record["probability"] * (1 if record["prediction"] == record["target"] else -1)) / 2

    def on_train_start(self) -> None:
        """A base model's temperature was for its own weights."""
        super().on_train_start()
        self._fitted_temperature = self._fitted_temperature or 1.0

    def serving_settings(self) -> dict[str, Any]:
        """The folder's readers divide by its "temperature", which is 1 since its head has divided already."""
        return super().serving_settings() | {
            "temperature": 1.0,
            _IN_HEAD: self.fitted_temperature,
            "top_k": self._top_k,
        }

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder whose logits are calibrated, so that plain `transformers` gives our probabilities."""
        with temporarily_rescaled(self.output_layer(self.model), factor=1 / self.fitted_temperature):
            super().save_pretrained(folder)

    def task_state(self) -> dict[str, Any]:
        return super().task_state() | {"temperature": self.fitted_temperature}

    def load_task_state(self, state: dict[str, Any]) -> None:
        super().load_task_state(state)
        self._fitted_temperature = state.get("temperature", 1.0)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._fitted_temperature = checkpoint[MODULE_KEY]["task"].get("temperature", 1.0)
