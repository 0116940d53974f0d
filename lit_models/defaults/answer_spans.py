"""The defaults of extractive question answering."""

from lit_models.defaults.base import Choices, Facts, TextSample, choose_length, choose_rate, choose_validation
from lit_models.defaults.encoders import LARGE_MULTILINGUAL_MODEL, EncoderDefaults, TagDefaults
from lit_models.handlers.answer_spans import USUAL_ANSWER_LENGTH
from lit_models.loading.backbone import Backbone

SQUAD_MODEL = "distilbert/distilbert-base-cased-distilled-squad"

_LARGE_DATA = 20_000


class AnswerSpanDefaults(EncoderDefaults):
    """The rules for marking answers. A few hundred questions cannot teach that, so the base model knows it already."""

    options = (
        *(name for name in TagDefaults.options if name not in ("model.class_weights", "model.fit_head")),
        "model.max_answer_length",
    )
    plain_options = ()
    rows_for_folds = 0  # Folds keep their last step, and so could not keep the base model where that is better.
    multilingual_model = LARGE_MULTILINGUAL_MODEL
    min_steps = 40
    fits_head = False

    def english_model(self, sample: TextSample) -> tuple[str, str]:
        return SQUAD_MODEL, "a small model for English that has learned to mark answers"

    def choose_for_data(self, choices: Choices, backbone: Backbone, facts: Facts) -> None:
        trained_length = backbone.input_format.get("max_answer_length", USUAL_ANSWER_LENGTH)
        if facts.long_target > trained_length:
            choices.choose({"model.max_answer_length": facts.long_target}, "99% of the answers are within it")
        if not facts.keeps_head:
            super().choose_for_data(choices, backbone, facts)
            return
        self._choose_start(choices, backbone, facts)
        batch_size = 16 if facts.examples < _LARGE_DATA else 32
        choose_length(choices, facts, batch_size, epochs=2, min_steps=self.min_steps)
        choose_rate(choices, facts, 3e-5, "a low rate, to keep what the base model knows", weight_decay=0.01)
        choose_validation(choices, facts)
