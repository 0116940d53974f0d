"""The head of a regressor. It trains on standardised targets, so that one learning rate suits any scale."""

import math
from collections.abc import Sequence
from typing import Any

from datamodules.batch import Example
from lit_models.errors import ModelError
from lit_models.handlers.numbers import FP32_DIGITS, remove_mean
from lit_models.handlers.records import Record
from lit_models.handlers.settings import Centring, ServingSettings
from lit_models.heads.base import Head
from lit_models.heads.scale import Scale, last_layer
from lit_models.loading.backbone import Backbone
from lit_models.loading.checkpoint_content import SavedHead

_FAR_MEAN = 1000
"""With a mean this many standard deviations from 0, fp32 has too few digits left for the targets' differences."""
_SMALLEST_STD = 1e-30
"""The last layer's weights are multiplied by the standard deviation, and fp32 ends at 1e-38."""


class NumberHead(Head):
    """The head for one or more numbers per text.

    It trains on standardised targets, so `loss_sum` sees those. Predictions and the saved model are in the targets' own
    units.

    Args:
        backbone: The module's `backbone`.
        output_names: A name for each number that it gives. By default there is one number.

    Attributes:
        target_format: The `"mean"` and the `"std"` of the training targets, which the data module fills in.
        layer_scale: The scale that turns the last layer's outputs into the targets' units, with its present weights.
    """

    problem_type = "regression"

    def __init__(self, backbone: Backbone, output_names: Sequence[str] = ("value",)) -> None:
        super().__init__(backbone)
        self.label_names = list(output_names)
        self.target_format: dict[str, Any] = {}
        self.layer_scale = Scale()
        self._has_inherited_centring = False

    @property
    def output_scale(self) -> Scale:
        return Scale(factor=self.target_format.get("std", 1.0), offset=self.target_format.get("mean", 0.0))

    def fits(self, config: Any) -> bool:
        if config.num_labels != len(self.known_labels()):
            return False
        # transformers takes a head with one output for a regressor, and one with several for a classifier.
        return config.problem_type == self.problem_type or (config.problem_type is None and config.num_labels == 1)

    @property
    def is_kept(self) -> bool:
        """Whether the pretrained model is a regressor, whatever its outputs are named."""
        return self.pretrained_labels is not None

    @property
    def kept_by_name(self) -> dict[int, int]:
        """A regressor's outputs are kept in their order, since their names say nothing."""
        return {}

    def build_model(self) -> Any:
        model = super().build_model()
        if last_layer(model).bias is None:
            raise ModelError(
                f"The head of a {model.config.model_type} model has no bias, and so cannot hold the targets' mean. "
                "Use an encoder such as BERT."
            )
        return model

    def configure(self, model: Any) -> None:
        """Rescale a pretrained head, so that it goes on giving the same numbers whatever the scale of this data."""
        self.inherit_centring(model)
        old = self.layer_scale
        new = self.output_scale
        if new.factor < _SMALLEST_STD:
            raise ModelError(
                f"The targets differ by about {new.factor:.0e}, which is too little for a model's 32-bit floats. "
                "Give them in a smaller unit, or give their logarithms."
            )
        if self.is_kept and not self.backbone.saved and old != new:
            change = Scale(factor=old.factor / new.factor, offset=(old.offset - new.offset) / new.factor)
            change.fold_into(last_layer(model))
        self.layer_scale = new
        super().configure(model)

    def inherit_centring(self, model: Any) -> None:
        """Take back the digits that a pretrained folder's bias has lost. Without a scale of its own, take its scale."""
        centring = self.inherited("centring")
        if centring is None or self._has_inherited_centring or self.has_trained:
            return
        self._has_inherited_centring = True
        remove_mean(model, centring)
        Scale(factor=1 / centring["std"]).fold_into(last_layer(model))
        self.layer_scale = Scale(factor=centring["std"], offset=centring["mean"])
        if not self.target_format:
            self.target_format.update(mean=centring["mean"], std=centring["std"])

    def serving_settings(self) -> ServingSettings:
        """Return the digits of a prediction, if the mean takes up many of the usual ones."""
        scale = self.output_scale
        deviations = abs(scale.offset) / scale.factor
        if deviations <= _FAR_MEAN:
            return {}
        return {"digits": FP32_DIGITS + math.ceil(math.log10(deviations))}

    def folder_settings(self, model: Any) -> ServingSettings:
        """Return the bias without the mean, if folding the two into one number in fp32 loses digits."""
        if "digits" not in self.serving_settings():
            return {}
        scale = self.output_scale
        bias = last_layer(model).bias
        bias_name = next(name for name, parameter in model.named_parameters() if parameter is bias)
        centred_bias = [value * scale.factor for value in bias.tolist()]
        return {"centring": Centring(mean=scale.offset, std=scale.factor, bias_name=bias_name, bias=centred_bias)}

    def target_of(self, example: Example) -> Record:
        return {"target": float(example.references[0])}

    def state(self) -> SavedHead:
        return {"target_format": dict(self.target_format)}

    def load_state(self, state: SavedHead) -> None:
        self.target_format.update(state["target_format"])  # In place, since the data module holds it too.
        self.layer_scale = self.output_scale
