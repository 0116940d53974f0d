"""Encoder-decoder models on packed batches: the loss, generation, and watching the heads."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor
from transformers import AutoModelForSeq2SeqLM, LogitsProcessorList
from transformers.modeling_outputs import BaseModelOutput

from datamodules.batch import IGNORE, Batch, Example
from datamodules.encoding.text import markup_ids
from lit_models.architectures import EncoderDecoder
from lit_models.base import TextModule
from lit_models.errors import ModelError
from lit_models.handlers import Handler
from lit_models.handlers.confidence import LogProbabilities
from lit_models.handlers.sampling import seeded
from lit_models.handlers.text import TextHandler
from lit_models.loading import generation_options, transformers_internals
from lit_models.loading.checkpoint_content import MODULE_KEY
from lit_models.loading.generation import FORBIDS, review_settings
from lit_models.metrics.scored import loss_columns
from lit_models.metrics.specialization import HeadSummary, SpecializationMeter, head_distances
from lit_models.speed.fixed_generation import generate_in_fixed_shapes
from lit_models.speed.greedy import can_shrink, shrinking_greedy
from lit_models.speed.output_head import losses_and_predictions, summed_cross_entropy
from lit_models.task import Prediction, Task
from lit_models.training.habits import overrides
from lit_models.training.inputs import as_array
from lit_models.training.sharding import is_sharded

_DEFAULT_NEW_TOKENS = 128


def _by_example(by_slot: Tensor, batch: Batch) -> list[Tensor]:
    """The part of a value for each slot of the targets that each example has."""
    assert batch.targets is not None
    counts = [len(each.target_ids) for each in batch.examples]  # type: ignore[arg-type]
    return [by_slot[start : start + count] for start, count in zip(batch.targets.starts.tolist(), counts, strict=False)]


class Seq2SeqModule(TextModule):
    """Text in, text out.

    Attributes:
        head_summary: The specialization found by the latest validation or test, if heads are watched.
    """

    auto_class = AutoModelForSeq2SeqLM
    architecture_class = EncoderDecoder
    spec = Task()
    free_options: ClassVar[tuple[str, ...]] = ("max_new_tokens", "num_beams", "generation")
    entry_points = ("training_loss", "assess", "generate", "measure_heads")

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if vars(cls).keys() & {"task", "spec"} == {"task"}:  # Without a spec, the name decides the responses.
            cls.spec = replace(cls.spec, handler=Handler.named_by({"task": cls.task}))

    def __init__(
        self,
        pretrained: str,
        max_new_tokens: int | None = None,
        num_beams: int = 1,
        generation: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        """Trains an encoder-decoder to write a text for each text.

        Args:
            pretrained: A hub name or a model folder; with from_scratch, also a config file.
            max_new_tokens: The most tokens to generate. By default --data.max_target_length.
            num_beams: 1 is greedy decoding.
            generation: Any fields of transformers' GenerationConfig, such as {no_repeat_ngram_size: 3}.
                They override the two options above. Sampling is seeded by the run's seed and the input.
            **kwargs: The options of `TextModule`.
        """
        super().__init__(pretrained, **kwargs)
        if num_beams < 1 or (max_new_tokens is not None and max_new_tokens < 1):
            raise ModelError("--model.num_beams and --model.max_new_tokens must be at least 1.")
        self.max_new_tokens = max_new_tokens
        self.num_beams = num_beams
        self.generation = generation
        generation_options.require_known(generation or {})
        self.head_summary: HeadSummary | None = None
        self._reviewed: tuple[list[str], list[str]] | None = None
        self._reviewed_examples = False
        self._generation_set: list[str] = []
        self._encodings: dict[Tensor, Any] | None = None
        self._search: LogProbabilities | None = None

    @property
    def config(self) -> Any:
        """The config, which has to be an encoder-decoder's."""
        config = super().config
        if not config.is_encoder_decoder:
            raise ModelError(
                f"{self.backbone.pretrained} is a {config.model_type} model, "
                f"and {self._class_name} needs an encoder-decoder such as T5. Check --model.pretrained."
            )
        return config

    def review(self, examples: Iterable[Example] | None) -> list[str]:
        """A new run drops the inherited generation settings that forbid its own targets."""
        if self.backbone.saved or self.backbone.from_scratch:
            return []
        if self._reviewed is None or (examples is not None and not self._reviewed_examples):
            inherited, pad_id = self.backbone.generation_config, self.tokenizer.pad_token_id
            given = self.generation or {}
            self._reviewed = review_settings(inherited, examples, given.get("num_beams", self.num_beams), pad_id, given)
            self._reviewed_examples = examples is not None
        return self._reviewed[1]

    def build_model(self) -> Any:
        if self.generation:
            generation_options.try_out(self.generation, self.num_beams, self.tokenizer)
        return super().build_model()

    def start_decoder(self, settings: Any) -> None:
        """Put the decoder's first tokens into the generation settings. Training reads them there too."""
        starts = settings.decoder_start_token_id, self.architecture.start_id, self.tokenizer.eos_token_id
        settings.decoder_start_token_id = next((each for each in starts if each is not None), None)

    def configure_model(self) -> None:
        """Put the generation settings into the model, so that a plain `generate()` on its folder has them."""
        super().configure_model()
        settings, given = self.model.generation_config, self.generation or {}
        generation_options.require_known(given)
        stale = [name for name in self._generation_set if not name.endswith("_token_id")]  # Those were trained with.
        for name in (*(self._reviewed[0] if self._reviewed else ()), *stale):
            setattr(settings, name, None)
        trained = self.input_format or self.backbone.input_format
        settings.max_new_tokens = self.max_new_tokens or trained.get("max_target_length") or _DEFAULT_NEW_TOKENS
        transformers_internals.make_explicit(settings)
        settings.num_beams, settings.do_sample = self.num_beams, False
        self.start_decoder(settings)
        generation_options.apply(settings, given, self.max_positions - 1)
        self._generation_set = list(given)

    def adopt(self, checkpoint: dict[str, Any]) -> None:
        """What its run set by `generation` gives way to this module's."""
        super().adopt(checkpoint)
        self._generation_set = list(checkpoint["hyper_parameters"].get("generation") or ())

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """What its run dropped of the pretrained model's generation settings stays dropped."""
        super().on_load_checkpoint(checkpoint)
        saved = json.loads(checkpoint[MODULE_KEY]["backbone"]["generation_config"])
        given = {*(self.generation or ()), *(checkpoint["hyper_parameters"].get("generation") or ())}
        vars(self.model.generation_config).update({name: saved.get(name) for name in FORBIDS.keys() - given})

    def _encode(self, batch: Batch) -> Any:
        if self._encodings is None:
            return self.architecture.encode(self.model, batch.inputs, self.takes_segments(batch))
        if (ids := batch.inputs.ids) not in self._encodings:
            self._encodings[ids] = self.architecture.encode(self.model, batch.inputs, self.takes_segments(batch))
        return self._encodings[ids]

    def _decoder_arguments(self, batch: Batch) -> tuple[Any, ...]:
        return self.model, self._encode(batch), batch.inputs, batch.targets, self.takes_segments(batch)

    def label_examples(self, examples: list[Example], batch: Mapping[str, Any], with_text: bool) -> None:
        start, shifted = self.model.generation_config.decoder_start_token_id, as_array(batch.get("decoder_input_ids"))
        for at, (example, labels) in enumerate(zip(examples, as_array(batch["labels"]), strict=True)):
            ids = example.target_ids = labels[labels != IGNORE]
            if labels.ndim != 1 or not len(ids) or (labels[: len(ids)] == IGNORE).any():
                raise ModelError("Each row of labels must hold token ids, with -100 only after them.")
            if ids[-1] == self.tokenizer.pad_token_id != self.tokenizer.eos_token_id:
                raise ModelError("The labels are padded with the pad token, which would be learned. Pad with -100.")
            if shifted is not None and shifted[at, : len(ids)].tolist() != [start, *ids[:-1].tolist()]:
                raise ModelError(f"decoder_input_ids must be the labels after the start token, which is {start}.")
            example.references = [self._decoder.decode(ids.tolist())] if with_text else []

    def forward(self, batch: Any = None, *args: Any, **kwargs: Any) -> Any:
        """The logits for each slot of a `Batch`'s targets. Anything else is for `padded_forward`."""
        if not isinstance(batch, Batch):
            return self.padded_forward(*[batch] * (batch is not None), *args, **kwargs)
        return self.architecture.logits(*self._decoder_arguments(batch))

    def _head_arguments(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor | None, Tensor]:
        """What a plain head is given, its weight and bias, and the labels."""
        assert batch.labels is not None
        states = self.architecture.decode(*self._decoder_arguments(batch))
        weight = self.model.get_output_embeddings().weight
        return states.flatten(0, 1), weight, self.architecture.head_bias(self.model), batch.labels.flatten()

    def _runs_in_chunks(self) -> bool:
        """A plain head needs no logits of a whole batch, unless a subclass has a `loss_sum` that does."""
        return self.architecture.plain_head and not overrides(self, Seq2SeqModule, "loss_sum")

    def training_loss(self, batch: Batch) -> Tensor:
        if self._runs_in_chunks():
            return summed_cross_entropy(*self._head_arguments(batch), self.label_smoothing)
        return self.loss_sum(self.architecture.logits(*self._decoder_arguments(batch)), batch, self.label_smoothing)

    def assess(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The summed loss, and the likeliest token for each slot of the targets."""
        assert batch.labels is not None
        labels = batch.labels.cpu()
        if self._runs_in_chunks():
            losses, best = losses_and_predictions(*self._head_arguments(batch)).cpu().unflatten(1, labels.shape)
            loss, best = losses[labels != IGNORE].sum(), best.long()
        else:
            logits = self.architecture.logits(*self._decoder_arguments(batch))
            if overrides(self, Seq2SeqModule, "loss_sum"):  # It gives no loss for each example.
                return self.loss_sum(logits, batch).cpu(), logits.argmax(dim=-1).cpu()
            by_slot = logits.detach().flatten(0, 1).float()
            losses = torch.nn.functional.cross_entropy(by_slot, batch.labels.flatten(), reduction="none").cpu()
            loss, best = losses.sum(), logits.argmax(dim=-1).cpu()
        self.evaluation.note(lambda: loss_columns(_by_example(losses.flatten(), batch)))
        return loss, best

    def generate(self, batch: Batch) -> Tensor:
        """Token ids for each example. The encoder still runs packed."""
        batch = self.as_batch(batch)
        settings, sharded = self.model.generation_config, is_sharded(self.model)
        encoded, rows, on_host = self._encode(batch).last_hidden_state, batch.inputs, batch.static and not sharded
        if on_host:
            encoded, rows = encoded.cpu(), rows.to(torch.device("cpu"))
        (hidden, mask), (ids, _) = rows.unpack(encoded), rows.unpack(rows.ids, self.tokenizer.pad_token_id or 0)
        # Some settings, such as encoder_no_repeat_ngram_size, read the input's tokens.
        inputs = {
            "input_ids": ids,
            "attention_mask": mask,
            "encoder_outputs": BaseModelOutput(last_hidden_state=hidden),
        }
        inputs |= {"tokenizer": self.tokenizer} if settings.stop_strings else {}
        search = self._search or LogProbabilities(settings)
        inputs["logits_processor"] = LogitsProcessorList([search])
        with seeded(settings, (self.input_format or self.backbone.input_format).get("seed", 0), ids, mask):
            if on_host:
                return generate_in_fixed_shapes(self.architecture, self.model, **inputs)
            if can_shrink(settings) and not sharded and self.architecture.plain_head:
                del inputs["input_ids"]
                search.totals = torch.zeros(len(ids), dtype=torch.float32, device=ids.device)
                own = {"additive_mask": self.supports_packing, "log_probabilities": search.totals}
                return self.model.generate(**inputs, custom_generate=shrinking_greedy, **own)
            # Sharded devices gather weights together, so all go on until the last has finished.
            return self.model.generate(**inputs, synced_gpus=sharded)

    def serving_settings(self) -> dict[str, Any]:
        """Also the tokenizer's own special tokens, which are left out of a text."""
        return super().serving_settings() | {"markup_ids": sorted(markup_ids(self.tokenizer))}

    @cached_property
    def _decoder(self) -> TextHandler:
        return TextHandler(None, self.tokenizer, self.serving_settings())

    def decode(self, ids: Tensor) -> list[str]:
        """The text of each row, as it is served."""
        return [self._decoder.decode(row) for row in ids.tolist()]

    def predict(self, batch: Batch, outputs: Tensor | None = None) -> list[Prediction]:
        """The text, and the model's "confidence" in it."""
        ids, confidences = self._generate_with_confidence(batch)
        return [{"prediction": text} | each for text, each in zip(self.decode(ids), confidences, strict=True)]

    def _generate_with_confidence(self, batch: Batch) -> tuple[Tensor, list[Prediction]]:
        """The ids, on the host. A subclass whose `generate` searches by itself gives no confidence."""
        search = self._search = LogProbabilities(self.model.generation_config)
        try:
            on_device = self.generate(batch)
        finally:
            self._search = None
        ids, handler = on_device.cpu(), self.spec.handler
        found = search.confidences(on_device, ids.tolist(), not issubclass(handler, TextHandler) or handler.per_token)
        return ids, [{} if each is None else {"confidence": each} for each in found]

    # Head specialization.

    def watch_heads(self, examples: int) -> None:
        """From now on, measure head specialization on this many examples at each log and validation."""
        self.head_meter = SpecializationMeter(self.config, examples)

    def measure_heads(self, batch: Batch) -> None:
        """Add those examples of a batch that are among the first of their step or split."""
        assert self.head_meter is not None
        limit = self.head_meter.examples
        chosen = [each.input_ids for place, each in zip(batch.indices, batch.examples, strict=True) if place < limit]
        width = batch.inputs.longest if batch.static else None
        self.head_meter.update([head_distances(self.model, torch.tensor(ids).long(), width) for ids in chosen])
        if is_sharded(self.model):
            # Each run of the encoder gathers weights, so every device has to make as many.
            for _ in range(len(chosen), sum(place < limit for place in batch.step_indices)):
                head_distances(self.model, batch.inputs.ids[0, :1])

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        """The loss. A step that logs also measures the heads."""
        batch = self.as_batch(batch)
        if self.head_meter is not None and self.step_logs:
            self.measure_heads(batch)
        return super().training_step(batch, batch_idx)

    def _evaluate(self, batch: Batch, wants_predictions: bool) -> list[Prediction] | None:
        if self.head_meter is not None:
            self.measure_heads(batch)
        self._encodings = {}  # The loss and the generation share one run of the encoder.
        try:
            return super()._evaluate(batch, wants_predictions)
        finally:
            self._encodings = None

    def take_training_scores(self) -> dict[str, float]:
        meter = self.head_meter
        return (
            {}
            if meter is None or not meter.update_called
            else {"specialization_metric": meter.take(self.trainer.strategy).value}
        )

    def take_scores(self) -> dict[str, float]:
        """The task's scores, and the specialization metric if heads are watched."""
        scores = super().take_scores()
        if self.head_meter is not None:
            self.head_summary = self.head_meter.take(self.trainer.strategy)
            scores["specialization_metric"] = self.head_summary.value
        return scores
