"""The defaults of the tasks that put a head on an encoder. `docs/reference/defaults.md` lists them."""

from collections.abc import Mapping
from typing import Any, ClassVar

from transformers import MODEL_FOR_MASKED_LM_MAPPING, AutoModel

from lit_models.architectures import Encoder
from lit_models.defaults import language
from lit_models.defaults.base import (
    Choices,
    Defaults,
    Facts,
    TextSample,
    body_weights,
    choose_input_limit,
    choose_length,
    choose_rate,
    choose_validation,
)
from lit_models.defaults.space import Space
from lit_models.loading.backbone import Backbone, ModelKind
from lit_models.loading.pooling import trained_pooling

TOPIC_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
FEW_ROWS_TOPIC_MODEL = "sentence-transformers/all-MiniLM-L12-v2"
JUDGEMENT_MODEL = "intfloat/e5-small-v2"
PAIR_MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
TAGGING_MODEL = "distilbert/distilroberta-base"
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
LARGE_MODEL = "FacebookAI/roberta-base"
LARGE_MULTILINGUAL_MODEL = "FacebookAI/xlm-roberta-base"

_MAX_JUDGEMENT_CLASSES = 5
_SMALL_DATA = 2000
_MEDIUM_DATA = 20_000
_LARGE_DATA = 200_000
_UNEVEN_RATIO = 3
_PASSAGE_TOKENS = 32
_MIN_STEPS_OF_RAW_MODEL = 200


def _rate_for(backbone: Backbone, batch_size: int) -> tuple[float, str]:
    """Return a learning rate, and the reason for it."""
    if backbone.from_scratch:
        return 3e-4, "the weights are random"
    weights = body_weights(backbone)
    if weights > 200e6:
        return 2e-5, "the rate for a large model"
    if weights > 50e6:
        return 5e-5, "the rate for a model of base size"
    if weights < 15e6 and batch_size >= 32:
        return 2e-4, "the rate for a very small model in large batches"
    return 1e-4, "the rate for a small model"


class EncoderDefaults(Defaults):
    """The rules that all tasks with a head share."""

    options = (
        *Defaults.options,
        "model.pretrained",
        "model.pooling",
        "model.fit_head",
        "model.freeze_embeddings",
        "model.dropout",
        "model.label_smoothing",
        "model.class_weights",
        "data.max_input_length",
        "checkpoint.include_start",
    )
    plain_options: ClassVar[tuple[str, ...]] = ("model.pooling",)
    rows_for_folds = 1000
    multilingual_model: ClassVar[str] = MULTILINGUAL_MODEL
    min_steps: ClassVar[int] = 100
    fits_head: ClassVar[bool] = True

    def english_model(self, sample: TextSample) -> tuple[str, str]:
        """Return the base model for English text, and the reason for it."""
        if sample.has_pairs:
            return PAIR_MODEL, "a small model that was trained on English pairs"
        return JUDGEMENT_MODEL, "a small sentence encoder for English"

    def choose_base_model(self, choices: Choices, sample: TextSample) -> None:
        has_own_architecture = choices["model.from_scratch"] or choices["model.tokenizer"] or choices["model.revision"]
        if has_own_architecture:  # These options were meant for the constructor's default model.
            return
        model, reason = self.english_model(sample)
        if not language.is_english(sample.texts):
            model = self.multilingual_model
            reason = "the text is not all English"
        elif sample.texts and not language.can_spell(Backbone(ModelKind(AutoModel), model).tokenizer, sample.texts):
            model = self.multilingual_model
            reason = "an English vocabulary cannot spell the text"
        choices.choose({"model.pretrained": model}, reason)

    def choose_for_model(self, choices: Choices, backbone: Backbone) -> None:
        architecture: Encoder = backbone.architecture
        pooling = trained_pooling(backbone) if choices.is_open("model.pooling") else None
        if pooling == "mean" and architecture.can_pool_by_mean:
            choices.choose({"model.pooling": "mean"}, "the base model was trained for it")
        elif pooling == "mean":
            reason = f"plain transformers could not load a {backbone.config.model_type} model with the mean"
            choices.choose({"model.pooling": "first"}, reason)
        else:
            choices.choose({"model.pooling": pooling})

    def choose_lengths(self, choices: Choices, backbone: Backbone, facts: Facts) -> None:
        if facts.has_local_evidence:
            reason = "a short passage of each long document decides its label, and stands out in short windows"
            choices.choose({"data.max_input_length": _PASSAGE_TOKENS}, reason)
        else:
            choose_input_limit(choices, backbone, facts)

    def choose_for_data(self, choices: Choices, backbone: Backbone, facts: Facts) -> None:
        self._choose_start(choices, backbone, facts)
        self.choose_loss(choices, facts)
        has_lost_dropout = backbone.input_format and getattr(backbone.config, "hidden_dropout_prob", None) == 0
        if has_lost_dropout and choices["model.dropout"] is None:
            choices.choose({"model.dropout": 0.1}, "the base model comes from a run that had turned it off")
        self._choose_length(choices, backbone, facts)
        rate, reason = _rate_for(backbone, choices["data.global_batch_size"])
        choose_rate(choices, facts, rate, reason, weight_decay=0.01)
        choose_validation(choices, facts)

    def starts_from_its_head(self, backbone: Backbone, facts: Facts) -> bool:
        """Return whether the base model's own head is a better start than a fitted one."""
        return facts.keeps_head

    def choose_loss(self, choices: Choices, facts: Facts) -> None:
        """Choose the weights of the labels, and whatever else shapes the loss."""

    def _choose_start(self, choices: Choices, backbone: Backbone, facts: Facts) -> None:
        if backbone.from_scratch:
            return
        can_fit_head = type(backbone.config) in MODEL_FOR_MASKED_LM_MAPPING  # A decoder's head runs on every token.
        if self.starts_from_its_head(backbone, facts):
            choices.choose({"checkpoint.include_start": True}, "the base model has a head for these labels already")
        elif self.fits_head and can_fit_head:
            choices.choose({"model.fit_head": True}, "a random head would spoil the encoder's features")
        if facts.examples < _MEDIUM_DATA and not backbone.extra_tokens and not backbone.lora_rank:
            choices.choose({"model.freeze_embeddings": True}, "there are too few rows to improve them")

    def _choose_length(self, choices: Choices, backbone: Backbone, facts: Facts) -> None:
        if facts.examples < 2 * _SMALL_DATA:
            batch_size, epochs = (16, 4)
        elif facts.examples < _MEDIUM_DATA:
            batch_size, epochs = (32, 5)
        elif facts.examples < _LARGE_DATA:
            batch_size, epochs = (32, 3)
        else:
            batch_size, epochs = (64, 2)
        min_steps = self.min_steps
        if backbone.from_scratch:
            epochs *= 3
        is_raw_model = choices["model.pooling"] is None and "model.pooling" in self.options
        if is_raw_model or not (choices["model.fit_head"] or facts.keeps_head):
            min_steps = max(min_steps, _MIN_STEPS_OF_RAW_MODEL)  # Its features were not trained for whole texts.
        choose_length(choices, facts, batch_size, epochs, min_steps)

    def larger_model(self, pretrained: str) -> str | None:
        if pretrained == MULTILINGUAL_MODEL:
            return LARGE_MULTILINGUAL_MODEL
        small_models = (TOPIC_MODEL, FEW_ROWS_TOPIC_MODEL, JUDGEMENT_MODEL, PAIR_MODEL, TAGGING_MODEL)
        return LARGE_MODEL if pretrained in small_models else None


class NumberDefaults(EncoderDefaults):
    """The rules for regression."""

    def starts_from_its_head(self, backbone: Backbone, facts: Facts) -> bool:
        """Trust only a head that lit-text has trained. Any other answers on a scale of its own."""
        return facts.keeps_head and bool(backbone.input_format)

    def space(self, settings: Mapping[str, Any]) -> Space:
        """Leave out label smoothing, which a regressor refuses."""
        space = super().space(settings)
        space.pop("model.label_smoothing", None)
        return space


class LabelDefaults(EncoderDefaults):
    """The rules for sets of labels."""

    def choose_loss(self, choices: Choices, facts: Facts) -> None:
        weights = "balanced" if facts.examples < _SMALL_DATA else "sqrt"
        choices.choose({"model.class_weights": weights}, "without weights, a rare label would never be given")


class ClassDefaults(EncoderDefaults):
    """The rules for classification."""

    min_steps = 40

    def english_model(self, sample: TextSample) -> tuple[str, str]:
        """Take a few classes for a judgement, such as sentiment, and many for topics or intents."""
        if sample.has_pairs or sample.class_count <= _MAX_JUDGEMENT_CLASSES:
            return super().english_model(sample)
        if sample.rows < _SMALL_DATA:
            return FEW_ROWS_TOPIC_MODEL, "a small sentence encoder, for English text in many classes"
        return TOPIC_MODEL, "a very small sentence encoder, for many English rows in many classes"

    def choose_loss(self, choices: Choices, facts: Facts) -> None:
        counts = facts.label_counts
        if max(counts) >= _UNEVEN_RATIO * min(counts):
            choices.choose(
                {"model.class_weights": "sqrt"}, f"the classes have from {min(counts):,} to {max(counts):,} rows"
            )
        if facts.examples >= _SMALL_DATA:
            choices.choose({"model.label_smoothing": 0.1}, "against overfitting")
        elif choices["model.fit_head"]:
            choices.choose({"model.dropout": 0.0}, "dropout does more harm than good in so short a run")


class TagDefaults(EncoderDefaults):
    """The rules for tagging, which pools nothing."""

    options = tuple(name for name in EncoderDefaults.options if name != "model.pooling")
    plain_options = ()
    multilingual_model = LARGE_MULTILINGUAL_MODEL
    min_steps = 150
    # A fitted head gets nearly all the training words right. The encoder then learns little, and misses new names.
    fits_head = False

    def english_model(self, sample: TextSample) -> tuple[str, str]:
        return TAGGING_MODEL, "a small model for English that sees capital letters"

    def choose_loss(self, choices: Choices, facts: Facts) -> None:
        counts = facts.label_counts
        if facts.examples < _SMALL_DATA and max(counts) >= _UNEVEN_RATIO * min(counts):
            reason = f"the tags have from {min(counts):,} to {max(counts):,} words"
            choices.choose({"model.class_weights": "sqrt"}, reason)
