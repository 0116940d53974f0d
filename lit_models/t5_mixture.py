"""One T5 for several tasks."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, cast

from torch import Tensor

from datamodules.batch import Batch, Example
from lit_models.defaults.text_to_text import MixtureDefaults
from lit_models.errors import ModelError
from lit_models.handlers import Handler
from lit_models.handlers.mixture import MixtureHandler
from lit_models.handlers.parts import generation_config_of_part, settings_of_part
from lit_models.handlers.records import Record
from lit_models.handlers.settings import ServingSettings
from lit_models.loading import generation_options
from lit_models.metrics.answers import AnswerScorer
from lit_models.metrics.loss import LossScorer
from lit_models.metrics.mixture import MixtureEvaluation, MixtureScorer, PartScoring
from lit_models.metrics.rouge import RougeScorer
from lit_models.metrics.scorer import Scorer
from lit_models.metrics.table import BatchOutputs
from lit_models.metrics.text_loss import TextLossScorer, text_numbers
from lit_models.metrics.translation import TranslationScorer
from lit_models.seq2seq import Seq2SeqModule, split_by_example
from lit_models.speed.sharding import is_sharded
from lit_models.summarizer import Summarizer
from lit_models.t5_mlm import T5MLM, spelled_chunk
from lit_models.t5_qna import T5QnA
from lit_models.task import Task
from lit_models.training.padded_batches import pack_unplanned
from lit_models.translator import Translator

_SPECS = {module.spec.name: module.spec for module in (Seq2SeqModule, T5QnA, Translator, Summarizer, T5MLM)}


def _scorer_of(part_format: dict[str, Any]) -> Scorer:
    if part_format["task"] == "translation":
        return TranslationScorer(language=part_format["target_lang"])
    scorers = {"qna": AnswerScorer, "summarization": RougeScorer, "mlm": TextLossScorer}
    return scorers.get(part_format["task"], LossScorer)()


class T5Mixture(Seq2SeqModule):
    """Trains one encoder-decoder on several tasks at once, which are the parts of a `MixtureDataModule`.

    Each part is scored and predicted as its own task would be. `eval_loss` is the mean of the parts' losses.
    """

    spec = Task(
        "mixture",
        "A mixture of tasks",
        scores={"loss": "min"},
        label_kinds=("parts", "text", "spans"),
        handler=MixtureHandler,
        defaults=MixtureDefaults(),
    )
    free_options = ("part_generation",)

    def __init__(
        self,
        pretrained: str = "google-t5/t5-small",
        part_generation: dict[str, dict[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        """Trains one encoder-decoder on the parts of a `MixtureDataModule`.

        Args:
            pretrained: The model to start from: its name on the Hugging Face hub, or a model folder. With
                `from_scratch`, a config file works too.
            part_generation: Generation settings for single parts, by the part's name, such as `{news: {num_beams: 4}}`.
                They override `generation` for that part. By default the parts share their settings, except that each
                writes up to its own `max_target_length`.
            **kwargs: The options of `Seq2SeqModule`.
        """
        super().__init__(pretrained, **kwargs)
        self.part_generation = part_generation or {}
        for options in self.part_generation.values():
            generation_options.require_known(options)
        self.evaluation = MixtureEvaluation(self.eval_metrics, self._scoring)
        self._answering_for: ServingSettings | None = None

    # The parts and their settings.

    @property
    def _part_formats(self) -> dict[str, dict[str, Any]]:
        return (self.input_format or self.backbone.input_format).get("parts", {})

    def warnings(self, examples: Iterable[Example] | None) -> list[str]:
        """Also refuse data without parts, and settings for a part that it lacks. No weights are loaded yet."""
        parts = self._part_formats
        if not parts:
            raise ModelError("T5Mixture takes a MixtureDataModule. Start from --config mixture.")
        unknown = [part for part in self.part_generation if part not in parts]
        if unknown:
            raise ModelError(f"--model.part_generation: {unknown[0]} is no part. Choose from {', '.join(parts)}.")
        return super().warnings(examples)

    def build_model(self) -> Any:
        for options in self.part_generation.values():
            generation_options.try_out((self.generation or {}) | options, self.num_beams, self.tokenizer)
        return super().build_model()

    def _generation_of(self, part: str) -> dict[str, Any]:
        """Return what a part changes of the model's generation settings.

        By default that is what a model folder has stored for it, or else a length that suits its targets.
        """
        part_format = self._part_formats[part]
        options = dict(part_format.get("generation", {"max_new_tokens": part_format["max_target_length"]}))
        if self.max_new_tokens or {"max_new_tokens", "max_length"} & set(self.generation or {}):
            options.pop("max_new_tokens", None)
        return options | generation_options.as_fields(self.part_generation.get(part, {}))

    def serving_settings(self) -> ServingSettings:
        if self._answering_for is not None:
            return self._answering_for
        parts = {}
        for part, part_format in self._part_formats.items():
            handler = _SPECS[part_format["task"]].handler.__name__
            parts[part] = part_format | {"handler": handler, "generation": self._generation_of(part)}
        return super().serving_settings() | {"parts": parts}

    @property
    def handler(self) -> Handler:
        settings = self.serving_settings()
        return Handler.named_by(settings)(self.model, self.tokenizer, settings)

    @contextmanager
    def _as_part(self, part: str | None) -> Iterator[None]:
        """Take the settings and the handler of one part for a while."""
        try:
            settings = settings_of_part(self.serving_settings(), part)
        except ValueError as error:
            raise ModelError(str(error)) from None
        self._answering_for = settings
        try:
            yield
        finally:
            self._answering_for = None

    # Scores.

    def _scoring(self) -> dict[str, PartScoring]:
        scoring = {}
        for part, part_format in self._part_formats.items():
            scorer = _scorer_of(part_format)
            modes = _SPECS[part_format["task"]].scores
            scoring[part] = PartScoring(scorer, {name: mode for name, mode in modes.items() if name in scorer.names})
        return scoring

    def example_scorer(self) -> Scorer:
        return MixtureScorer(part_count=len(self._part_formats))

    def _is_pretraining(self, part: str) -> bool:
        return self._part_formats[part]["task"] == "mlm"

    def evaluate_batch(self, batch: Batch) -> BatchOutputs:
        """Evaluate a batch, and also score each pretraining example on its masked words, without the sentinels."""
        evaluated = super().evaluate_batch(batch)
        if evaluated.token_losses is None:
            raise ModelError("A mixture needs the loss of each example. Override training_loss, and not loss_sum.")
        best_ids = split_by_example(evaluated.outputs.flatten(), batch)
        evaluated.numbers = [
            text_numbers(example, losses, ids, self.tokenizer) if self._is_pretraining(example.part) else ()
            for example, losses, ids in zip(batch.examples, evaluated.token_losses, best_ids, strict=True)
        ]
        return evaluated

    def score(self, batch: Batch, outputs: Tensor) -> list[Record]:
        """Predict. In a validation, a pretraining part gets empty texts, since its scores need no generation."""
        parts = [part for part in self._part_formats if self.trainer.testing or not self._is_pretraining(part)]
        return self._predict_for(parts, batch)

    def validation_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        records = super().validation_step(batch, batch_idx)["predictions"]
        return {"predictions": [record for record in records if not self._is_pretraining(record["part"])]}

    # Predictions.

    def predict(self, batch: Batch, outputs: Tensor | None = None) -> list[Record]:
        """Return the record of each example, as its part's task would."""
        if self._answering_for is None:
            return self._predict_for(list(self._part_formats), batch)
        shared_config = self.model.generation_config
        self.model.generation_config = generation_config_of_part(shared_config, self._answering_for)
        try:
            return super().predict(batch, outputs)
        finally:
            self.model.generation_config = shared_config

    def _predict_for(self, parts: list[str], batch: Batch) -> list[Record]:
        records: list[Record] = [{"prediction": ""} for _ in batch.examples]
        for part in parts:
            rows = [row for row, example in enumerate(batch.examples) if example.part == part]
            if not rows and not is_sharded(self.model):  # Sharded devices gather weights together.
                continue
            with self._as_part(part):
                for row, record in zip(rows, self._predict_rows(batch, rows), strict=True):
                    records[row] = record
                    if self._is_pretraining(part):
                        records[row] = record | spelled_chunk(batch.examples[row], self.handler)
        return records

    def _predict_rows(self, batch: Batch, rows: list[int]) -> list[Record]:
        """Predict for some examples of a batch. With static shapes or sharded weights, the whole batch is run."""
        if len(rows) == len(batch.examples) or batch.static or is_sharded(self.model):
            records = self.predict(batch)
            return [records[row] for row in rows]
        examples = [replace(batch.examples[row], target_ids=None) for row in rows]
        return self.predict(pack_unplanned(examples, rows, self.backbone).to(batch.inputs.ids.device))

    def predict_texts(
        self, texts: Iterable[Any], batch_size: int | None = None, part: str | None = None
    ) -> list[Record]:
        """Return a record with the prediction for each text, in order, as the `predict` command does.

        Args:
            texts: One text, or a list of inputs. An input is a text, or a dictionary of the fields of the part's
                template.
            batch_size: The number of texts in a batch. By default it is 32, or more if they fit into little memory.
            part: The name of the part that the texts are for. It may be left out if the model has only one.
        """
        self.configure_model()
        with self._as_part(part):
            named = cast(Record, {"part": self.serving_settings().get("part")})
            return [named | record for record in super().predict_texts(texts, batch_size)]
