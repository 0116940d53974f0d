"""What the modules of all tasks share: the options, the model, the steps, and a resume that is exact."""

import logging
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from lightning import Callback, LightningModule
from lightning.fabric.utilities.seed import reset_seed
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.optim import Optimizer

from datamodules.batch import IGNORE, Batch, Example, Needs, send
from datamodules.subclasses import import_modules, subclasses
from lit_models.architectures import Architecture
from lit_models.errors import ModelError
from lit_models.loading import model_folder, weights
from lit_models.loading.backbone import Backbone
from lit_models.loading.checkpoint_content import MODULE_KEY
from lit_models.loading.checkpoints import read_checkpoint
from lit_models.metrics import HostMetrics, Ratio, answer_scores, take
from lit_models.metrics.evaluation import Evaluation
from lit_models.metrics.scored import Scored, Scorekeeper
from lit_models.metrics.scorer import Scorer
from lit_models.metrics.specialization import SpecializationMeter
from lit_models.metrics.verdict import UNSEEN, Verdict
from lit_models.panels import Panel
from lit_models.speed.device import Execution, recompute_activations, seed_dropout
from lit_models.task import Prediction, Task, records
from lit_models.training import habits, inputs, lightning_internals, position
from lit_models.training.checkpointing import Checkpointing
from lit_models.training.layerdrop import run_dropped_layers
from lit_models.training.losses import LossTally
from lit_models.training.optimization import Optimization, OptimizerName, Schedule, ScheduleName
from lit_models.training.ranks import vote_on_hosts
from lit_models.training.sharding import is_sharded, shard
from lit_models.training.steps import Steps
from lit_models.training.torch_optimizers import TorchOptimizers, catch_up_on_plateau

log = logging.getLogger(__name__)

_STEPS = {"train": "training_step", "test": "test_step", "predict": "predict_step"}


class _PackedTypes:
    """Looked up when it is read, so that a family of a user's own counts."""

    def __get__(self, instance: Any, owner: Any) -> tuple[str, ...]:
        return owner.architecture_class.packed_types()


class TextModule(LightningModule):
    """A task declares its `spec`, and gives `forward`, `predict` and `score`.

    Attributes:
        eval_metrics: By name, without `eval_` or `test_`.
        shows_samples: Whether a callback wants the predictions of each validation.
        input_format: The prefix and the length limits that the data module applies.
        loss_weights: What each class counts for in the divisor of the training loss, if not 1.
        checkpoint_step: The step of the checkpoint that the weights came from, or 0.
        evaluation: What the latest validation or test has found for each example.
    """

    spec: ClassVar[Task] = Task(label_kinds=("class", "text", "spans"))
    task: ClassVar[str] = spec.name
    monitor: ClassVar[str] = "eval_loss"
    """The metric that picks the best checkpoint. It follows `spec`, as `task` does, unless a class sets it."""
    auto_class: ClassVar[Any]
    architecture_class: ClassVar[type[Architecture]] = Architecture
    packed_types: ClassVar[Any] = _PackedTypes()
    """The `model_type`s whose packed results are tested against plain transformers."""
    entry_points: ClassVar[tuple[str, ...]] = ()
    """The methods beside `forward` that use the weights."""
    validates_first: ClassVar[bool] = False
    """Whether a new run is validated once before its first step."""
    samples_every_batch: ClassVar[bool] = True
    """Whether to predict for all of a validation where samples are shown, or only for its first batch."""
    free_options: ClassVar[tuple[str, ...]] = ("gradient_checkpointing", "compile")
    """The options of this class that may change when a run continues."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        habits.warn_of_hooks_without_super(cls)
        if "spec" in (own := vars(cls)):
            cls.task = own.get("task", cls.spec.name)
            cls.monitor = own.get("monitor", f"eval_{next(iter(cls.spec.scores), 'loss')}")

    def __init__(
        self,
        pretrained: str,
        lr: float = 1e-4,
        weight_decay: float = 0.0,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        optimizer: OptimizerName = "adamw",
        scale_parameter: bool = False,
        schedule: ScheduleName = "linear",
        warmup_steps: int = 0,
        dropout: float | None = None,
        label_smoothing: float = 0.0,
        gradient_checkpointing: bool = False,
        from_scratch: bool = False,
        config_overrides: dict[str, Any] | None = None,
        tokenizer: str | None = None,
        extra_tokens: list[str] | None = None,
        lora_rank: int = 0,
        lora_alpha: float | None = None,
        compile: bool = False,
        revision: str | None = None,
        warmup_fraction: float | None = None,
    ) -> None:
        """Trains a `transformers` model, which is loaded when it is first needed.

        Args:
            pretrained: A hub name or a model folder; with from_scratch, also a config file.
            lr: The peak learning rate. It is not scaled by the number of devices.
            weight_decay: Decoupled, and not applied to biases or norm weights.
            betas: AdamW's decay rates.
            eps: AdamW's epsilon.
            optimizer: AdamW, fused where the device has it, or Adafactor.
            scale_parameter: Adafactor scales each step by the size of the weights, as in T5's pretraining.
            schedule: What follows the warm-up. linear and cosine end at 0; noam falls with the
                inverse square root of the step.
            warmup_steps: Optimiser steps over which the rate rises from 0 to lr.
            dropout: Overrides every dropout rate of the model. 0 turns LayerDrop off too.
            label_smoothing: For the training loss. eval_loss is never smoothed.
            gradient_checkpointing: Recompute activations in the backward pass, to save memory.
            from_scratch: Take only the architecture from pretrained, and start from random weights.
            config_overrides: Fields of the model's config to change, such as {num_layers: 4}.
            tokenizer: A tokenizer folder or a SentencePiece .model file, in place of the model's own.
            extra_tokens: Special tokens to add. The embeddings grow to hold them.
            lora_rank: Train low-rank adapters of this rank on a frozen model. 0 trains every weight.
            lora_alpha: The adapters are scaled by this over the rank. By default twice the rank.
            compile: Train with torch.compile on static shapes, and on CUDA with CUDA graphs.
            revision: A branch, tag or commit of a hub model. The run records the commit that it got.
            warmup_fraction: The warm-up as a share of the run. It takes the place of warmup_steps.
        """
        for name, rate in (("dropout", dropout), ("label_smoothing", label_smoothing)):
            if rate is not None and not 0 <= rate < 1:
                raise ModelError(f"--model.{name} must be at least 0 and below 1, not {rate}.")
        if lora_rank < 0 or (lora_alpha is not None and (lora_alpha <= 0 or not lora_rank)):
            raise ModelError("--model.lora_rank must be positive, and --model.lora_alpha too where it is given.")
        if lora_rank and from_scratch:
            raise ModelError("LoRA adapts pretrained weights. Leave out --model.lora_rank or --model.from_scratch.")
        if not all(token.strip() for token in extra_tokens or ()):
            raise ModelError("--model.extra_tokens holds an empty token.")
        pretrained, tokenizer = os.fspath(pretrained), tokenizer and os.fspath(tokenizer)
        super().__init__()
        self.save_hyperparameters()
        self.hparams.update(pretrained=pretrained, tokenizer=tokenizer)  # A Path would not load with weights_only.
        origin = pretrained, tokenizer, from_scratch, config_overrides or {}, extra_tokens or []
        self.backbone = Backbone(self.auto_class, *origin, dropout, lora_rank, lora_alpha, revision)
        rates = lr, weight_decay, (betas[0], betas[1]), eps, scale_parameter
        self.optimization = Optimization(optimizer, *rates, schedule, warmup_steps, warmup_fraction)
        self.torch_optimizers: TorchOptimizers | None = None
        self.gradient_checkpointing, self.compiles_blocks = gradient_checkpointing, compile
        self.label_smoothing = label_smoothing
        self.input_format: dict[str, Any] = {}
        self.eval_metrics: Any = HostMetrics({"loss": Ratio()})
        self.losses = LossTally()
        self.loss_weights: list[float] | None = None
        self.total_steps = math.inf
        self.step_logs = self.shows_samples = False
        self.head_meter: SpecializationMeter | None = None
        self.logged_loss: float | None = None
        self.checkpoint_step = 0
        self.evaluation = Evaluation()
        self._steps = Steps()
        self._options = habits.Options(self.hparams, type(self))
        self._execution = Execution()
        self._architecture: Architecture | None = None
        self._packs = False
        self._checkpointing = Checkpointing(type(self).__qualname__)
        self._batch_size: int | None = None
        self._padded_batches = inputs.PaddedBatches()

    # What a task decides.

    def predict(self, batch: Batch, outputs: Tensor | None = None) -> list[Prediction]:
        """One record an example, with its "prediction". The `outputs` of `assess` are given where they are at hand."""
        raise NotImplementedError

    def score(self, batch: Batch, outputs: Tensor) -> list[Prediction] | None:
        """Update `eval_metrics`, which are on the host. Returns the predictions, if it made them on the way."""
        raise NotImplementedError

    def closeness(self, record: Prediction) -> float:
        """How near a record's "prediction" is to its "target", from 0 to 1. Samples are shown worst first by it."""
        return answer_scores(record["prediction"], record.get("targets") or [record["target"]])[1]

    def example_scorer(self) -> Scorer | None:
        """Its scores again, from its records, which gives them intervals and a baseline."""
        return None

    def example_columns(self, batch: Batch, logits: Tensor) -> dict[str, Any]:
        """From the logits of the stock `assess`, for each example: its "loss" and "labels", or more of `Scored`."""
        return {}

    def fit_probabilities(self, scored: Scored) -> None:
        """Choose from a whole validation of a `fit` how to state probabilities, and restate its own."""

    def take_scores(self) -> dict[str, float]:
        """The scores of a whole split, over all devices. The metrics then start anew. One may give several, by name."""
        scores: dict[str, Any] = {}
        for name, metric in self.eval_metrics.items():
            value = take(metric, self.trainer.strategy)
            scores |= value if isinstance(value, dict) else {name: value}
        return {name: float(value) for name, value in scores.items()}

    def settled(self, record: Prediction) -> Prediction:
        """A record of the validation that has just ended as it is shown, in the light of what that has chosen."""
        return record

    def panel_rows(self, panel: type[Panel]) -> list[list[Any]]:
        """The rows of a panel that come from the whole of the last validation, and not from its records."""
        return []

    def loss_sum(self, logits: Tensor, batch: Batch, label_smoothing: float = 0.0) -> Tensor:
        """The cross-entropy, summed over this batch's labels."""
        assert batch.labels is not None
        return nn.functional.cross_entropy(
            logits.flatten(0, -2).float(),
            batch.labels.to(logits.device).flatten(),
            ignore_index=IGNORE,
            reduction="sum",
            label_smoothing=label_smoothing,
        )

    def label_count(self, labels: Tensor) -> Tensor:
        """How many of a batch's labels its loss is summed over. A row of real numbers is one."""
        return (
            ~labels.reshape(len(labels), -1)[:, 0].isnan() if labels.is_floating_point() else labels != IGNORE
        ).sum()

    def assess(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The summed loss and the outputs to score, here the logits. Both come to the host in one read."""
        logits = self(batch).cpu().float()
        self.evaluation.note(lambda: self.example_columns(batch, logits), only_with=logits)
        return self.loss_sum(logits, batch), logits

    def label_examples(self, examples: list[Example], batch: Mapping[str, Any], with_text: bool) -> None:
        """Give the examples of a padded batch its "labels", and `with_text` their references too."""
        raise ModelError(f"{self._class_name} takes no padded batches. Use a data module, or write label_examples.")

    def examples_of(self, sides: list[tuple[str, str | None]]) -> list[Example]:
        """Texts to predict for, each with its second text or None, tokenised as the task's data module does it."""
        return inputs.encoded(self, sides)

    def build_optimizer(self) -> Optimizer:
        """The optimiser that the schedule will drive."""
        return self.optimization.build_optimizer(self, fused=self.trainer.strategy.root_device.type in ("cpu", "cuda"))

    def take_training_scores(self) -> dict[str, float]:
        """What the task logs beside `train_loss`."""
        return {}

    def training_loss(self, batch: Batch) -> Tensor:
        """The loss to train on, summed over this batch's labels."""
        return self.loss_sum(self(batch), batch, self.label_smoothing)

    def build_model(self) -> Any:
        """Load the model. A task may then adjust it."""
        return self.backbone.build()

    def review(self, examples: Iterable[Example] | None) -> list[str]:
        """Warnings about what the pretrained model brings. A `fit` gives some of its training examples."""
        return []

    def require_trained_head(self) -> None:
        """Refuse a pretrained model that would answer from a random head."""

    def task_state(self) -> dict[str, Any]:
        """What a task stores beside the weights, as plain values."""
        return {}

    def load_task_state(self, state: dict[str, Any]) -> None:
        """Take back what `task_state` gave."""

    # The model.

    @property
    def config(self) -> Any:
        """The `transformers` config. It needs no weights."""
        return self.backbone.config

    @property
    def architecture(self) -> Any:
        if self._architecture is None:
            self._architecture = self.architecture_class.of(self.config)
        return self._architecture

    @property
    def tokenizer(self) -> Any:
        """The tokenizer to hand to a data module. It needs no weights."""
        return self.backbone.tokenizer

    @property
    def model(self) -> Any:
        """The `transformers` model, loaded when it is first needed."""
        if "model" not in self._modules:
            model = self._seeded_model()
            # Compiled code reads these two, and must not work them out. Building may have changed the config.
            self._architecture, self._packs = self.architecture_class.of(self.config), self.supports_packing
            self._architecture.prepare(model)
            run_dropped_layers(model)
            if self.gradient_checkpointing:
                recompute_activations(model)
            # from_pretrained gives eval mode, and Lightning would train in it, without dropout.
            self._modules["model"] = model.train(self.training)
            self._checkpointing.lora_base = weights.frozen_names(self) if self.backbone.lora_rank else set()
        return self._modules["model"]

    def _seeded_model(self) -> Any:
        reset_seed()  # Every device must draw the same fresh weights.
        return self.build_model()

    def _load(self) -> None:
        """Whoever asks for the weights gets them, but for Lightning, which asks before it has read the data."""
        if "model" not in self._modules and not lightning_internals.is_between_hooks(self):
            _ = self.model

    def named_modules(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
        """`parameters`, `modules` and `to` all come through here."""
        self._load()
        return super().named_modules(*args, **kwargs)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        self._load()
        return super().state_dict(*args, **kwargs)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        self._load()
        return super().load_state_dict(*args, **kwargs)

    @property
    def lr(self) -> float:
        """`hparams.lr`. Either may be set before a `fit`."""
        return self.hparams.get("lr", self.optimization.lr)

    @lr.setter
    def lr(self, rate: float) -> None:
        self.hparams["lr"] = rate

    def _follow_hparams(self) -> None:
        changed = self._options.take_changes(self.hparams)
        self.optimization = self.optimization.changed(changed)
        vars(self).update({name: changed[name] for name in changed.keys() & habits.ATTRIBUTES})

    @property
    def supports_packing(self) -> bool:
        return self.config.model_type in self.packed_types and self.architecture.keeps_examples_apart

    def takes_segments(self, batch: Batch) -> bool:
        """Whether to mask by segment. That is best even unpacked: a 2-D mask is read back to the host."""
        return batch.packed or self._packs

    @property
    def max_positions(self) -> int:
        return self.architecture.max_positions

    def configure_model(self) -> None:
        """Load the model, fit it to its device, and shard it where the strategy has a device mesh."""
        self._follow_hparams()
        model, mesh = self.model, self.device_mesh
        device = self._trainer.strategy.root_device if self._trainer else self.device
        self._execution.configure(model, device.type, self._packs, self.compiles_blocks, mesh is not None)
        if mesh is not None and not is_sharded(model):
            # Lightning would cast after sharding, which FSDP2 does not follow.
            self.trainer.precision_plugin.convert_module(model)
            shard(self, mesh["data_parallel"], self.entry_points)

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        with weights.staying_tied(self):
            return super()._apply(fn, recurse)

    # What a data module asks: see its contract.py.

    @property
    def label_kinds(self) -> tuple[str, ...]:
        return self.spec.label_kinds

    def needs(self) -> Needs:
        return Needs(
            unpacked_type=None if self.supports_packing else self.config.model_type,
            max_positions=self.max_positions,
            hidden_size=getattr(self.config, "hidden_size", None) or Needs.hidden_size,
            static_training=self.compiles_blocks,
            ordered_validation=not self.samples_every_batch,
            extra_token_ids=frozenset(self.tokenizer.convert_tokens_to_ids(self.backbone.extra_tokens)),
            input_format=self.input_format,
            base_format=self.backbone.input_format,
            task=self.task,
        )

    def take_input_format(self, input_format: dict[str, Any]) -> None:
        self.input_format = input_format

    # What a user hands over.

    def as_batch(self, batch: Any) -> Batch:
        """A batch of ours as it is, and a transformers collator's packed. Its tensors stay on their device."""
        return batch if isinstance(batch, Batch) else self._padded_batches.pack(self, self._trainer, batch)

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        """Pack a padded batch while it is on the host. A step that the user wrote gets it as it came."""
        if isinstance(batch, Batch):
            return batch
        step = getattr(self, _STEPS.get(str(getattr(self.trainer.state.stage, "value", "")), "validation_step"))
        return self.as_batch(batch) if step.__module__.startswith("lit_models.") else batch

    def padded_forward(self, *args: Any, **kwargs: Any) -> Any:
        """The `transformers` model's output, for a tokenizer's output or for its own arguments."""
        if args and not isinstance(args[0], Tensor):
            inputs.require_padded(args[0])
            args, kwargs = args[1:], {**args[0], **kwargs}
        return self.model(*args, **kwargs)

    def predict_texts(self, texts: Iterable[Any], batch_size: int = 32) -> list[Prediction]:
        """The records of the `predict` command for some texts, or pairs of texts, with no trainer."""
        self.configure_model()
        self._require_fitted()
        return inputs.predict_texts(self, texts, batch_size)

    def _require_fitted(self) -> None:
        """Refuse to answer from random weights."""

    def log(self, *args: Any, **kwargs: Any) -> None:
        """As Lightning's, which would weigh a packed batch by its rows, and here does so by its examples."""
        kwargs["batch_size"] = kwargs.get("batch_size") or self._batch_size
        super().log(*args, **kwargs)

    # Training.

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        """This batch's part of the mean loss over the targets of the whole step."""
        batch = self.as_batch(batch)
        loss_sum = self._execution.training_loss(self, batch, batch_idx % self.trainer.accumulate_grad_batches)
        # Lightning divides by the accumulation, and DDP by the devices. Undo both.
        scale = self.trainer.accumulate_grad_batches * self.trainer.world_size / batch.step_targets
        # As a bare number it would change XLA's graph whenever it equals 1, or another number in the graph.
        return loss_sum * send(torch.tensor([scale], dtype=loss_sum.dtype), loss_sum.device)[0]

    def configure_callbacks(self) -> list[Callback]:
        """None. It is the one hook that comes before the `setup` of the trainer's own."""
        habits.review_callbacks(self.trainer)
        habits.hush_transfer_warning()
        return []

    def setup(self, stage: str) -> None:
        """Say what is known to go wrong. A `fit` starts afresh, or goes on where this trainer's last one ended."""
        if self.architecture.overflows_in_fp16 and str(self.trainer.precision).startswith("16"):
            log.warning(
                "T5 often overflows in fp16 and gives a NaN loss. Use --trainer.precision bf16-mixed, or 32-true."
            )
        self._follow_hparams()
        self.evaluation.scorekeeper = Scorekeeper()  # The baselines that it keeps may be of other data.
        if stage != "fit":
            return
        if step := self.global_step:
            position.seek(self.trainer, step)
        else:
            self.losses.reset()
            self.checkpoint_step, self.evaluation = 0, Evaluation()
        if self.validates_first and not self.trainer.fast_dev_run:  # type: ignore[attr-defined]
            lightning_internals.validate_before_training(self.trainer, not step)

    def teardown(self, stage: str) -> None:
        self._execution.restore()

    def configure_optimizers(self) -> OptimizerLRScheduler:
        """The schedule learns of the run's length later: asking now would start a user's loader before its resume."""
        if self.torch_optimizers is not None:
            return self.torch_optimizers.configure(self, self.build_optimizer, self.mode_of)  # type: ignore[return-value]
        schedule = Schedule(self.build_optimizer(), self.optimization.lr)
        return {"optimizer": schedule.optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_train_start(self) -> None:
        """Take up the position of a checkpoint, if one was loaded, and the rate that a tuner has found."""
        trainer = self.trainer
        self._follow_hparams()
        self.total_steps = position.total_steps(trainer)
        for config in trainer.lr_scheduler_configs:
            if isinstance(config.scheduler, Schedule):
                config.scheduler.follow(self.optimization, self.total_steps, self.global_step)
        catch_up_on_plateau(trainer, self.evaluation.state_dict(self.global_step)["scores"])
        if position.epochs(trainer):
            position.validate_between_steps(trainer)
            lightning_internals.enter_mid_epoch(trainer)
        vote_on_hosts(trainer)

    def _begin_batch(self, batch: Any) -> None:
        self._execution.choose_attention(batch)
        self._batch_size = len(batch.examples) or 1 if isinstance(batch, Batch) else None

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        """Seed dropout, and decide whether this step logs."""
        seed_dropout(self._steps.begin(self.trainer, self.losses, batch, batch_idx, self.total_steps), self.device)
        self.step_logs = self._steps.logs
        self._begin_batch(batch)

    @property
    def ends_logged_step(self) -> bool:
        """For `on_train_batch_end`: whether that batch was the last of a step that logs."""
        return self.step_logs and self.global_step >= self._steps.number

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        self._steps.note_gradient(self, optimizer)

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        """Close the step, if this batch was its last."""
        metrics = self._steps.end(self.trainer, self.losses, outputs, batch, self.total_steps)
        if self.ends_logged_step:
            metrics |= {f"train_{name}": value for name, value in self.take_training_scores().items()}
        if "train_loss" in metrics:
            self.trainer.progress_bar_metrics["train_loss"] = self.logged_loss = metrics["train_loss"]
        self.report(metrics)

    # Evaluation.

    def on_validation_start(self) -> None:
        """Do not spend a validation on a run that has diverged."""
        if self.trainer.state.fn == "fit":
            self.losses.require_finite(self.trainer.strategy, self.global_step)

    def on_validation_model_eval(self) -> None:
        """Start the rows and the scores anew."""
        super().on_validation_model_eval()
        self._padded_batches = inputs.PaddedBatches()
        self.evaluation.begin(self)

    on_test_model_eval = on_predict_model_eval = on_validation_model_eval

    def on_validation_batch_start(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._begin_batch(batch)

    on_test_batch_start = on_predict_batch_start = on_validation_batch_start

    def _evaluate(self, batch: Batch, wants_predictions: bool) -> list[Prediction] | None:
        stage = "test" if self._trainer and self.trainer.testing else "eval"
        return self.evaluation.add(self, batch, stage, wants_predictions)

    def validation_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        shows = self.shows_samples and (self.samples_every_batch or not batch_idx)
        return {"predictions": self._evaluate(self.as_batch(batch), shows)}

    def test_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        """Add a batch to the scores, and predict for it."""
        return {"predictions": self._evaluate(self.as_batch(batch), wants_predictions=True)}

    def predict_step(self, batch: Batch, batch_idx: int) -> list[Prediction]:
        """This device's records: "index" in the split, "input", "prediction", and "target" if known."""
        batch = self.as_batch(batch)
        return records(batch, self.predict(batch), self.spec.blank)

    def mode_of(self, metric: str) -> str | None:
        """Whether "min" or "max" of a logged metric is better, where the task or the metric's own class says so."""
        name = metric.removesuffix(UNSEEN).partition("_")[2]
        if name in ("loss", "epoch_loss") or name.startswith("specialization_"):
            return "min"
        declared = self.eval_metrics[name].higher_is_better if name in self.eval_metrics else None
        return self.spec.scores.get(name) or {True: "max", False: "min", None: None}[declared]

    @property
    def steps_done(self) -> int:
        """The trainer's optimiser steps or, outside `fit`, those of the checkpoint."""
        return self.global_step or self.checkpoint_step

    def report(self, metrics: dict[str, float]) -> None:
        """Log against the optimiser steps done. `self.log` would be one step behind."""
        if metrics:
            self.trainer.callback_metrics.update(
                {name: torch.tensor(value, dtype=torch.float64) for name, value in metrics.items()}
            )
            for logger in self.loggers:
                logger.log_metrics(metrics, step=self.steps_done)
                logger.save()

    @property
    def validation_counts(self) -> bool:
        """A sanity check is logged only when it covers the whole split, which makes it a validation."""
        return not self.trainer.sanity_checking or math.isinf(self.trainer.num_sanity_val_steps)

    @property
    def validation_chooses(self) -> bool:
        """Only the validation of a `fit` chooses a threshold or a temperature. All else uses the one that is served."""
        return self.trainer.state.fn == "fit" and self.validation_counts

    @property
    def verdict(self) -> Verdict | None:
        """The intervals and the baseline of the latest evaluation's scores."""
        return self.evaluation.verdict

    def _log_scores(self, stage: str) -> None:
        if (scores := self.evaluation.end(self, stage)) is None:
            return
        if self.trainer.state.fn != "fit":
            # Only what goes through `log` is returned by the trainer. It takes "step" for the step to log against.
            self.log_dict(scores | {"step": float(self.steps_done)}, sync_dist=True, reduce_fx="max")
        elif self.validation_counts:
            self.report(scores)
            shown = scores.keys() & {self.monitor, self.monitor + UNSEEN}
            self.trainer.progress_bar_metrics.update({name: scores[name] for name in shown})

    def on_validation_epoch_end(self) -> None:
        self._log_scores("eval")

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    # Checkpoints.

    @property
    def _class_name(self) -> str:
        return self._checkpointing.class_name

    def adopt(self, checkpoint: dict[str, Any]) -> None:
        """Take the architecture, tokenizer and labels of a checkpoint, whose weights are to follow."""
        saved = self._checkpointing.own_part(checkpoint)
        self.backbone = self.backbone.restored(saved["backbone"])
        self._modules.pop("model", None)
        self._architecture = None
        self.input_format = saved["input_format"]
        self.load_task_state(saved["task"])

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | os.PathLike[str],
        map_location: Any = "cpu",
        weights_only: bool = True,
        **overrides: Any,
    ) -> Self:
        """The module that wrote a checkpoint, of its own class, with no need of the hub.

        Args:
            checkpoint_path: The file.
            map_location: The device to put it on.
            weights_only: Accepted as in Lightning. No code in the file is run either way.
            **overrides: Options to change, such as `num_beams`.
        """
        checkpoint = read_checkpoint(checkpoint_path).stored
        name = checkpoint[MODULE_KEY]["class"]
        import_modules("lit_models")
        found = [each for each in (cls, *subclasses(cls)) if each.__qualname__ == name]
        if not found:
            raise ModelError(
                f"{checkpoint_path} is of a {name}, which is not a {cls.__name__}, or has not been imported."
            )
        module: Self = found[-1](**checkpoint["hyper_parameters"] | overrides)
        module.adopt(checkpoint)
        module.configure_model()
        module.on_load_checkpoint(checkpoint)
        module.load_state_dict(checkpoint["state_dict"])
        return module.to(torch.device(map_location or "cpu"))

    def serving_settings(self) -> dict[str, Any]:
        """What it takes, beside the `transformers` files, to answer as `predict` does."""
        input_format = self.input_format or self.backbone.input_format
        return model_folder.settings(self.task, self.spec.handler.__name__, input_format, self.max_positions)

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write the model and its tokenizer as a folder that plain `transformers` loads, and `serve` too."""
        settings = self.serving_settings()
        model_folder.write(Path(folder), self.backbone, self.model, settings)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._checkpointing.save(self, checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._checkpointing.load(self, self._trainer, checkpoint)
