"""The base class of tasks that write a text: the loss, generation, and measuring the attention heads."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, cast

from torch import Tensor, nn
from transformers import AutoModelForSeq2SeqLM

from datamodules.batch import IGNORE, Batch, Example, Needs
from lit_models.architectures import EncoderDecoder
from lit_models.base import TextModule
from lit_models.errors import ModelError
from lit_models.handlers.batching import GenerationBudget
from lit_models.handlers.confidence import LogProbabilities
from lit_models.handlers.long_texts import JOINS, GeneratedText
from lit_models.handlers.records import Record
from lit_models.handlers.settings import ServingSettings
from lit_models.handlers.text import TextHandler
from lit_models.loading import generation_options
from lit_models.loading.backbone import ModelKind
from lit_models.loading.checkpoint_content import Checkpoint
from lit_models.loading.generation_settings import InheritedGeneration
from lit_models.metrics.specialization import SpecializationMeter
from lit_models.metrics.table import BatchOutputs
from lit_models.speed.generating import generate_from_states
from lit_models.speed.output_head import losses_and_predictions, require_valid_z_loss, summed_cross_entropy, with_z_loss
from lit_models.speed.sharding import is_sharded
from lit_models.speed.shortcuts import overrides
from lit_models.task import Task
from lit_models.training import padded_batches
from lit_models.training.writing import Writer

log = logging.getLogger(__name__)

_DEFAULT_NEW_TOKENS = 128
_SPECIALIZATION = "specialization_metric"


def split_by_example(by_slot: Tensor, batch: Batch) -> list[Tensor]:
    """Split a tensor with one value for each position of the flattened targets into one tensor for each example."""
    assert batch.targets is not None
    by_example = []
    for example, start in zip(batch.examples, batch.targets.starts.tolist(), strict=False):
        assert example.target_ids is not None
        by_example.append(by_slot[start : start + len(example.target_ids)])
    return by_example


class Seq2SeqModule(TextModule):
    """The base class of tasks in which an encoder-decoder writes a text for each input.

    To write such a task, set `spec`. To score more than the loss, return a `Scorer` from `example_scorer`, or add
    metrics to `eval_metrics` and update them in `score`.
    """

    spec = Task()
    model_kind = ModelKind(
        AutoModelForSeq2SeqLM,
        EncoderDecoder,
        entry_points=("training_loss", "evaluate_batch", "generate", "measure_heads"),
    )
    free_options: ClassVar[tuple[str, ...]] = ("max_new_tokens", "num_beams", "generation")

    def __init__(
        self,
        pretrained: str,
        max_new_tokens: int | None = None,
        num_beams: int = 1,
        generation: dict[str, Any] | None = None,
        z_loss: float = 0.0,
        **kwargs: Any,
    ) -> None:
        """Trains an encoder-decoder to write a text for each text.

        Args:
            pretrained: The model to start from: its name on the Hugging Face hub, or a model folder. With
                `from_scratch`, a config file works too.
            max_new_tokens: The most tokens to generate for an input. By default it is the data's `max_target_length`,
                or 128 if that is not known.
            num_beams: The number of beams in beam search. 1 means greedy decoding.
            generation: Any fields of the `GenerationConfig` of `transformers`, such as `{no_repeat_ngram_size: 3}`.
                They override `max_new_tokens` and `num_beams`. With sampling, the same seed and input always give the
                same text.
            z_loss: The weight of the z-loss, which keeps the logits from drifting. It adds the squared log of the
                softmax's normaliser to each token's training loss. 0 turns it off, and T5's own code uses 1e-4.
                `eval_loss` never includes it.
            **kwargs: The options of `TextModule`.
        """
        super().__init__(pretrained, **kwargs)
        if num_beams < 1 or (max_new_tokens is not None and max_new_tokens < 1):
            raise ModelError("--model.num_beams and --model.max_new_tokens must be at least 1.")
        require_valid_z_loss(z_loss)
        generation_options.require_known(generation or {})
        self.max_new_tokens = max_new_tokens
        self.num_beams = num_beams
        self.generation = generation
        self._z_loss = z_loss
        self._inherited_generation = InheritedGeneration(self.backbone)
        self._encoder_outputs: dict[Tensor, Any] | None = None  # By input ids, within one step of an evaluation.
        self._log_probabilities: LogProbabilities | None = None

    # The generation settings.

    def warnings(self, examples: Iterable[Example] | None) -> list[str]:
        """Decide to drop the pretrained generation settings that would forbid this run's targets, and say so."""
        return self._inherited_generation.choose_dropped(examples, self.num_beams, self.generation or {})

    def build_model(self) -> Any:
        if self.generation:
            generation_options.try_out(self.generation, self.num_beams, self.tokenizer)
        return super().build_model()

    def start_decoder(self, generation_config: Any) -> None:
        """Put the decoder's first tokens into the generation settings. Training reads them there too."""
        if generation_config.decoder_start_token_id is None:
            start_id = self.backbone.architecture.start_id
            generation_config.decoder_start_token_id = self.tokenizer.eos_token_id if start_id is None else start_id

    def configure_model(self) -> None:
        """Put the generation settings into the model, so that a plain `generate()` on its folder has them."""
        super().configure_model()
        config = self.model.generation_config
        given = self.generation or {}
        generation_options.require_known(given)
        self._inherited_generation.clear(config, given)
        trained_length = self.serving_settings().get("max_target_length")
        config.max_new_tokens = self.max_new_tokens or trained_length or _DEFAULT_NEW_TOKENS
        config.num_beams = self.num_beams
        config.do_sample = False
        self.start_decoder(config)
        generation_options.apply(config, given, self.backbone.architecture.max_positions - 1)

    def adopt(self, checkpoint: Checkpoint) -> None:
        super().adopt(checkpoint)
        self._inherited_generation.adopt(checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saved = Checkpoint.from_stored(checkpoint)
        self._follow_characters(saved)
        super().on_load_checkpoint(checkpoint)
        self._inherited_generation.drop_as_before(self.model.generation_config, saved, self.generation or {})

    def _follow_characters(self, checkpoint: Checkpoint) -> None:
        """Take a checkpoint's tokenizer, if it has other characters. Lightning reads a `ckpt_path` after `setup`."""
        if not self.backbone.follow_characters(checkpoint.module.backbone):
            return
        log.info("The checkpoint has other characters than this module had. Its own tokenizer is used.")
        if self.backbone.lora_rank:  # The characters decide whether the embeddings are part of the frozen base.
            self._modules.pop("model", None)
            self.configure_model()
        trainer: Any = self._trainer
        if trainer is not None and trainer.datamodule is not None and trainer.state.fn:
            trainer.datamodule.setup(trainer.state.fn)

    def needs(self) -> Needs:
        options = {"num_beams": self.num_beams, "max_new_tokens": self.max_new_tokens} | (self.generation or {})
        new_tokens = options["max_new_tokens"] or self.input_format.get("max_target_length") or _DEFAULT_NEW_TOKENS
        budget = GenerationBudget.of_model(self.backbone.config, options["num_beams"] or 1, new_tokens)
        return replace(super().needs(), windowings=tuple(JOINS), generated_rows=budget.rows)

    def serving_settings(self) -> ServingSettings:
        return super().serving_settings() | {"markup_ids": self.backbone.markup_ids}

    # The loss.

    def _encode(self, batch: Batch) -> Any:
        """Run the encoder. Within one step of an evaluation, the loss and the generation share its output."""
        shared = self._encoder_outputs
        if shared is not None and batch.inputs.ids in shared:
            return shared[batch.inputs.ids]
        model = self.model
        encoded = self.backbone.architecture.encode(model, batch.inputs, self.backbone.takes_segments(batch))
        if shared is not None and batch.targets is not None:  # The further windows of long texts have no loss.
            shared[batch.inputs.ids] = encoded
        return encoded

    def _logits(self, batch: Batch) -> Tensor:
        encoded = self._encode(batch)
        by_segments = self.backbone.takes_segments(batch)
        return self.backbone.architecture.logits(self.model, encoded, batch.inputs, batch.targets, by_segments)

    def forward(self, batch: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Return the logits for each slot of a `Batch`'s targets. Other arguments go to the `transformers` model."""
        if isinstance(batch, Batch):
            return self._logits(batch)
        return padded_batches.call_model(self.model, batch, args, kwargs)

    def _output_layer_inputs(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the decoder's state at each slot of the targets, and the output layer's weight and bias."""
        encoded = self._encode(batch)
        architecture = self.backbone.architecture
        by_segments = self.backbone.takes_segments(batch)
        states = architecture.decode(self.model, encoded, batch.inputs, batch.targets, by_segments)
        return states.flatten(0, 1), self.model.get_output_embeddings().weight, architecture.head_bias(self.model)

    def _runs_in_chunks(self) -> bool:
        """Return whether the loss can do without all the logits at once. A subclass's own `loss_sum` needs them."""
        return self.backbone.architecture.plain_head and not overrides(self, Seq2SeqModule, "loss_sum")

    def training_loss(self, batch: Batch) -> Tensor:
        assert batch.labels is not None
        if not self._runs_in_chunks():
            logits = self._logits(batch)
            loss = self.loss_sum(logits, batch, self.label_smoothing)
            return with_z_loss(loss, logits, batch.labels, self._z_loss)
        states, weight, bias = self._output_layer_inputs(batch)
        return summed_cross_entropy(states, weight, bias, batch.labels.flatten(), self.label_smoothing, self._z_loss)

    def evaluate_batch(self, batch: Batch) -> BatchOutputs:
        """Return the summed loss, and as the outputs the likeliest token for each slot of the targets."""
        assert batch.labels is not None
        labels = batch.labels.flatten()
        is_label = batch.labels.cpu().flatten() != IGNORE
        if self._runs_in_chunks():
            states, weight, bias = self._output_layer_inputs(batch)
            losses, best_ids = losses_and_predictions(states, weight, bias, labels).cpu()
        else:
            logits = self._logits(batch)
            if overrides(self, Seq2SeqModule, "loss_sum"):  # An override gives only the batch's sum.
                return BatchOutputs(self.loss_sum(logits, batch).cpu(), logits.argmax(dim=-1).cpu())
            by_slot = logits.detach().flatten(0, 1).float()
            losses = nn.functional.cross_entropy(by_slot, labels, reduction="none").cpu()
            best_ids = logits.argmax(dim=-1).cpu()
        evaluated = BatchOutputs(losses[is_label].sum(), best_ids.long().view(batch.labels.shape))
        return evaluated.with_token_losses(split_by_example(losses, batch))

    def label_examples(self, examples: list[Example], batch: Mapping[str, Any], with_text: bool) -> None:
        start_id = self.model.generation_config.decoder_start_token_id
        padded_batches.add_targets(examples, batch, start_id, self.tokenizer)
        if with_text:
            plain_handler = TextHandler(self.model, self.tokenizer, self.serving_settings())
            for example in examples:
                assert example.target_ids is not None
                example.references = [plain_handler.decode(example.target_ids.tolist())]

    # Generation.

    def generate(self, batch: Batch) -> Tensor:
        """Return the generated token ids, with a row for each example. The encoder still runs packed."""
        batch = self.as_batch(batch)
        states = self._encode(batch).last_hidden_state
        tracker = self._log_probabilities or LogProbabilities(self.model.generation_config)
        seed = self.serving_settings().get("seed", 0)
        return generate_from_states(self.model, self.backbone, batch, states, tracker, seed)

    def predict(self, batch: Batch, outputs: Tensor | None = None) -> list[Record]:
        """Return each text, with the model's "confidence" in it unless a subclass's `generate` replaces ours."""
        handler = cast(TextHandler, self.handler)
        writer = Writer(partial(self._write, handler), handler, self.backbone, self._trainer)
        return writer.records(batch)

    def _write(self, handler: TextHandler, batch: Batch) -> list[GeneratedText]:
        """Return the generated text for each sequence of a batch."""
        tracker = LogProbabilities(self.model.generation_config)
        self._log_probabilities = tracker
        try:
            sequences = self.generate(batch)
        finally:
            self._log_probabilities = None
        return handler.read_sequences(sequences, tracker)

    # Head specialization.

    @property
    def head_meter(self) -> SpecializationMeter | None:
        """The meter of the validations and tests, if the heads are watched. Its `summary` has the details."""
        return getattr(self.eval_metrics, _SPECIALIZATION, None)

    def watch_heads(self, examples: int) -> None:
        """From now on, measure head specialization on this many examples of each logged step and each validation."""
        self.eval_metrics[_SPECIALIZATION] = SpecializationMeter(self.backbone.config, examples)
        self.steps.metrics[_SPECIALIZATION] = SpecializationMeter(self.backbone.config, examples)

    def measure_heads(self, batch: Batch, meter: SpecializationMeter) -> None:
        """Add a batch to a meter. This is a method so that FSDP2 gathers the weights for it."""
        meter.measure(self.model, batch, is_sharded=is_sharded(self.model))

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        """Return the loss. A step that logs also measures the heads, if they are watched."""
        batch = self.as_batch(batch)
        meter = self.steps.metrics.get(_SPECIALIZATION)
        if isinstance(meter, SpecializationMeter) and self.steps.logs:
            self.measure_heads(batch, meter)
        return super().training_step(batch, batch_idx)

    def validation_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        batch = self.as_batch(batch)
        with self._evaluating(batch):
            return super().validation_step(batch, batch_idx)

    def test_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        batch = self.as_batch(batch)
        with self._evaluating(batch):
            return super().test_step(batch, batch_idx)

    @contextmanager
    def _evaluating(self, batch: Batch) -> Iterator[None]:
        """Measure the heads if they are watched, and let `_encode` keep its output until the step ends."""
        if self.head_meter is not None:
            self.measure_heads(batch, self.head_meter)
        self._encoder_outputs = {}
        try:
            yield
        finally:
            self._encoder_outputs = None
