"""The defaults of the tasks that write a text: QnA, summaries and translation."""

import math

from lit_models.defaults.base import (
    Choices,
    Defaults,
    Facts,
    body_weights,
    choose_input_limit,
    choose_length,
    choose_rate,
    choose_validation,
)
from lit_models.loading.backbone import Backbone
from lit_models.loading.vocabulary import T5_FAMILY

_SMALL_DATA = 1000
_LARGE_DATA = 100_000
_LONG_INPUT = 100
_MAX_TARGET_LIMIT = 512
_MAX_VALIDATED = 1000
_MIN_STEPS = 60


class TextToTextDefaults(Defaults):
    """The rules for summaries and translation."""

    options = (
        *Defaults.options,
        "data.max_input_length",
        "data.max_target_length",
        "data.max_val_examples",
        "checkpoint.include_start",
    )
    plain_options = ("checkpoint.include_start",)

    def choose_for_model(self, choices: Choices, backbone: Backbone) -> None:
        if not backbone.from_scratch:
            choices.choose({"checkpoint.include_start": True}, "validation keeps the base model if that is the best")

    def choose_lengths(self, choices: Choices, backbone: Backbone, facts: Facts) -> None:
        choose_input_limit(choices, backbone, facts)
        if facts.long_target > 0.8 * choices["data.max_target_length"]:
            limit = min(64 * math.ceil(1.5 * facts.long_target / 64), _MAX_TARGET_LIMIT)
            choices.choose({"data.max_target_length": limit}, f"targets have up to {facts.long_target:,} tokens")

    def choose_for_data(self, choices: Choices, backbone: Backbone, facts: Facts) -> None:
        if facts.val_examples > _MAX_VALIDATED:
            choices.choose({"data.max_val_examples": _MAX_VALIDATED}, "generating is slow")

        is_short_and_many = facts.examples >= _SMALL_DATA and facts.mean_input < _LONG_INPUT
        batch_size = 32 if is_short_and_many else 8
        epochs = self.epochs_for(facts)
        if backbone.from_scratch:
            epochs *= 4
        choose_length(choices, facts, batch_size, epochs, _MIN_STEPS)
        rate, reason = self.rate_for(backbone, facts)
        choose_rate(choices, facts, rate, reason)
        choose_validation(choices, facts)

    def epochs_for(self, facts: Facts) -> int:
        """Return the epochs for data that is large enough to make a run of `_MIN_STEPS`."""
        return 3 if facts.examples < _LARGE_DATA else 2

    def rate_for(self, backbone: Backbone, facts: Facts) -> tuple[float, str]:
        """Return a learning rate, and the reason for it."""
        if backbone.from_scratch:
            return 1e-3, "the weights are random"
        if backbone.config.model_type not in T5_FAMILY:
            return 3e-5, f"the usual rate for a {backbone.config.model_type} model"
        if body_weights(backbone) > 300e6:
            return 1e-4, "a large T5"
        return 3e-4, "the usual rate for T5"

    def larger_model(self, pretrained: str) -> str | None:
        return "google/flan-t5-base" if pretrained == "google-t5/t5-small" else None


class MixtureDefaults(TextToTextDefaults):
    """The rules for a mixture, whose parts have their own limits of length."""

    options = (*Defaults.options, "data.max_val_examples", "checkpoint.include_start")


class AnswerDefaults(TextToTextDefaults):
    """The rules for QnA. Without a passage the model has to learn the answers by heart, which takes more."""

    def _is_closed_book(self, facts: Facts) -> bool:
        return facts.mean_input < 32

    def epochs_for(self, facts: Facts) -> int:
        epochs = super().epochs_for(facts)
        return 2 * epochs if self._is_closed_book(facts) else epochs

    def rate_for(self, backbone: Backbone, facts: Facts) -> tuple[float, str]:
        is_small_t5 = backbone.config.model_type in T5_FAMILY and body_weights(backbone) < 100e6
        if is_small_t5 and self._is_closed_book(facts):
            return 1e-3, "a small T5 that has to learn the answers by heart"
        return super().rate_for(backbone, facts)
