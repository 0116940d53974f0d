"""The head of a classifier, whose probabilities are calibrated by a temperature."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.special import softmax

from lit_models.errors import ModelError
from lit_models.handlers.settings import ServingSettings
from lit_models.heads.base import Head
from lit_models.heads.class_weights import ClassWeights
from lit_models.heads.scale import Scale, last_layer
from lit_models.loading.backbone import Backbone
from lit_models.loading.checkpoint_content import SavedHead
from lit_models.metrics.calibration import fit_temperature
from lit_models.metrics.scored import Scored


class ClassHead(Head):
    """The head for one class per text. It gives a logit for each class, and calibrates them with a temperature.

    Args:
        backbone: The module's `backbone`.
        label_names: The names of the classes, in the order of their ids. By default they come from the training data,
            or from the pretrained head.
        class_weights: The weights in the training loss: `"balanced"`, `"sqrt"`, or a dictionary by name. By default
            there are none.
        top_k: The number of likeliest classes whose probabilities a prediction lists. By default it has no such list.
    """

    problem_type = "single_label_classification"

    def __init__(
        self,
        backbone: Backbone,
        label_names: Sequence[str | int] | None = None,
        class_weights: ClassWeights = None,
        top_k: int | None = None,
    ) -> None:
        if top_k is not None and top_k < 1:
            raise ModelError(f"--model.top_k must be at least 1, not {top_k}.")
        super().__init__(backbone, label_names, class_weights)
        self.top_k = top_k
        self._fitted_temperature: float | None = None

    @property
    def temperature(self) -> float:
        """The divisor of the logits, before they become probabilities."""
        if self._fitted_temperature is not None:
            return self._fitted_temperature
        return self.inherited("temperature_in_head") or self.inherited("temperature") or 1.0

    @property
    def output_scale(self) -> Scale:
        return Scale(factor=1 / self.temperature)

    def fits(self, config: Any) -> bool:
        return config.num_labels > 1 and config.problem_type in (None, self.problem_type)

    def label_of(self, label_id: int) -> int:
        return label_id

    def build_model(self) -> Any:
        """Take the temperature out of a saved head again, so that training goes on from the weights that it left."""
        model = super().build_model()
        temperature = self.inherited("temperature_in_head")
        if temperature:
            Scale(factor=temperature).fold_into(last_layer(model))
        return model

    def start_training(self, device: torch.device) -> None:
        """Drop a base model's temperature, which was fitted for its own weights."""
        super().start_training(device)
        if self._fitted_temperature is None:
            self._fitted_temperature = 1.0

    def calibrate(self, scored: Scored) -> Scored:
        """Fit the temperature, and restate the probabilities of the examples whose logits were kept."""
        if not scored.logits:
            return scored
        labels = np.array([label for label, _ in scored.logits.values()])
        logits = np.array([row for _, row in scored.logits.values()])
        rows = scored.columns["index"].searchsorted(list(scored.logits))
        # On rows that it was trained on, a model is right more often than it will be in use.
        seen = scored.seen[rows]
        used = np.ones_like(seen) if seen.all() else ~seen
        self._fitted_temperature = fit_temperature(logits[used], labels[used]) if np.isfinite(logits).all() else 1.0

        probabilities = softmax(logits / self._fitted_temperature, axis=1)
        confidence = np.full(len(scored), np.nan)
        confidence[rows] = probabilities.max(axis=1)
        label_probability = np.full(len(scored), np.nan)
        label_probability[rows] = probabilities[np.arange(len(labels)), labels]
        restated = {"confidence": confidence, "label_probability": label_probability}
        return replace(scored, columns=scored.columns | restated)

    def serving_settings(self) -> ServingSettings:
        """Give the folder's readers a "temperature" of 1 to divide by, since its head has divided already."""
        return {"temperature": 1.0, "temperature_in_head": self.temperature, "top_k": self.top_k}

    def state(self) -> SavedHead:
        return super().state() | {"temperature": self.temperature}

    def load_state(self, state: SavedHead) -> None:
        super().load_state(state)
        self._fitted_temperature = state.get("temperature", 1.0)  # The first release did not calibrate.
