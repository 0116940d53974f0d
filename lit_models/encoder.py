"""Encoders with a head, on packed batches."""

import inspect
from collections.abc import Iterable
from typing import Any

from torch import nn
from transformers import AutoModelForSequenceClassification

from datamodules.batch import Batch, Example
from lit_models.architectures import Encoder
from lit_models.base import TextModule
from lit_models.errors import ModelError


class EncoderModule(TextModule):
    """Any `transformers` model with a head on each example. A task says whether the pretrained head is its own."""

    auto_class = AutoModelForSequenceClassification
    architecture_class = Encoder
    _head_is_random = False

    @property
    def has_sequence_head(self) -> bool:
        """Whether the pretrained model comes with a head on each example."""
        named = any(name.endswith("ForSequenceClassification") for name in self.config.architectures or ())
        return named and not self.backbone.from_scratch

    @property
    def keeps_head(self) -> bool:
        """Whether the pretrained model's head is trained for what this module predicts."""
        raise NotImplementedError

    def require_trained_head(self) -> None:
        if not self.keeps_head:
            raise ModelError(
                f"{self.backbone.pretrained} has no head that is trained for this task and its labels, so its answers "
                "would be random. Train it with fit, and give that run's config.yaml as --config."
            )

    def review(self, examples: Iterable[Example] | None) -> list[str]:
        is_lost = self.has_sequence_head and not self.keeps_head and not self.backbone.saved
        return [f"The head is new: that of {self.backbone.pretrained} was trained for another task."] * is_lost

    def build_with_head(self, names: list[str], problem_type: str) -> Any:
        """The model, with an output for each name."""
        config, keeps_head = self.config, self.keeps_head
        config.id2label, config.label2id = dict(enumerate(names)), {name: index for index, name in enumerate(names)}
        config.problem_type = problem_type
        if getattr(config, "pad_token_id", None) is None:
            pad_id = self.tokenizer.pad_token_id
            config.pad_token_id = self.tokenizer.eos_token_id if pad_id is None else pad_id
        model = self.backbone.build()
        self._head_is_random = not keeps_head and not self.backbone.saved
        if self.has_sequence_head and self._head_is_random:
            # transformers keeps a head of the right size, whatever it was trained for.
            self.output_layer(model).reset_parameters()
        return model

    @staticmethod
    def output_layer(model: Any) -> nn.Linear:
        return [layer for layer in model.modules() if isinstance(layer, nn.Linear)][-1]

    def forward(self, batch: Any = None, *args: Any, **kwargs: Any) -> Any:
        """The head's outputs for each example of a `Batch`. Anything else is for `padded_forward`."""
        if not isinstance(batch, Batch):
            return self.padded_forward(*[batch] * (batch is not None), *args, **kwargs)
        model, inputs = self.model, batch.inputs
        if self.takes_segments(batch):
            return self.architecture.sequence_logits(model, batch)
        pad_left, types = self.tokenizer.padding_side == "left", {}
        ids, mask = inputs.unpack(inputs.ids, self.config.pad_token_id, pad_left)
        if batch.token_types is not None and "token_type_ids" in inspect.signature(model.forward).parameters:
            types["token_type_ids"] = inputs.unpack(batch.token_types, 0, pad_left)[0]
        return model(input_ids=ids, attention_mask=mask, **types).logits

    def on_train_start(self) -> None:
        super().on_train_start()
        self._head_is_random = False

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        report = super().load_state_dict(*args, **kwargs)
        self._head_is_random = False
        return report

    def _require_fitted(self) -> None:
        """Only `fit` builds a head. A validation before it is left to be the baseline that it is."""
        if self._head_is_random and not self.checkpoint_step:
            raise ModelError("The head has not been trained, so its answers would be random. Fit first.")

    def on_test_start(self) -> None:
        self._require_fitted()

    on_predict_start = on_test_start
