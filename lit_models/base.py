"""The base class of every task's module: the training step, evaluation, and a resume that is exact."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import torch
from lightning import Callback, LightningModule
from lightning.fabric.utilities.seed import reset_seed
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.optim import Optimizer

from datamodules.batch import IGNORE, Batch, Example, Needs, send
from datamodules.part_formats import format_for
from lit_models.architectures.modes import in_eval_mode
from lit_models.errors import ModelError
from lit_models.handlers import Handler
from lit_models.handlers.records import Record
from lit_models.handlers.settings import PLAIN_FORMAT, ServingSettings
from lit_models.loading import head_mask, model_folder, weights
from lit_models.loading.backbone import Backbone, ModelKind
from lit_models.loading.checkpoint_content import Checkpoint, ModuleState
from lit_models.loading.checkpoints import class_of_checkpoint, read_checkpoint
from lit_models.loading.texts import read_inputs
from lit_models.metrics.evaluation import Evaluation, is_real_evaluation
from lit_models.metrics.loss import LossScorer
from lit_models.metrics.scored import Scored
from lit_models.metrics.scorer import Scorer
from lit_models.metrics.sums import HostMetrics, Ratio
from lit_models.metrics.table import BatchOutputs
from lit_models.metrics.verdict import UNSEEN, Verdict
from lit_models.speed.clipping import can_clip_in_step, clip_in_step
from lit_models.speed.device import Execution, recompute_activations, seed_dropout, warn_of_overflow
from lit_models.speed.sharding import is_sharded, shard
from lit_models.speed.shortcuts import is_built_in
from lit_models.task import Task
from lit_models.training import checkpointing, lightning_internals, padded_batches, position, predicting
from lit_models.training.hparams import ATTRIBUTES, HparamsWatcher
from lit_models.training.layerdrop import run_dropped_layers
from lit_models.training.optimization import DECAY_FRACTION, Optimization, OptimizerName, Schedule, ScheduleName
from lit_models.training.ranks import vote_on_hosts
from lit_models.training.steps import Steps
from lit_models.training.stock_callbacks import review_callbacks
from lit_models.training.torch_optimizers import TorchOptimizers, catch_up_on_plateau


class TextModule(LightningModule):
    """The base class of every task's module. It trains a `transformers` model on packed batches.

    To write a task, set `spec`, define `forward`, and override the hooks that you need. The usual ones are `loss_sum`,
    `predict` and `example_scorer`. Most tasks start from `EncoderModule` or `Seq2SeqModule`, which do most of that.

    Attributes:
        backbone: Loads the model's config, tokenizer and weights. It is not the network, which is `model`.
        optimization: Holds the optimiser's options, and builds the optimiser. Its `parameter_groups(module)` returns
            the trainable weights, grouped by weight decay.
        torch_optimizers: A torch optimiser or scheduler to use in place of the module's own, or None.
        steps: Counts the optimiser steps, and logs the training loss.
        evaluation: Collects the outputs of each validation and test, and scores them.
        eval_metrics: A dictionary of torchmetrics, to which you can add your own. Update them in `score`. Each is
            logged under its key, with `eval_` or `test_` before it. They stay on the CPU.
        input_format: How texts become inputs: the prefix, the template and the length limits. The data module sets it,
            and a saved model keeps it. With a loader of your own, set it yourself.
    """

    spec: ClassVar[Task] = Task(label_kinds=("class", "text", "spans"))
    """The description of the task: its name, its scores and its handler."""
    monitor: ClassVar[str] = "eval_loss"
    """The logged score that picks the best checkpoint. Unless a class sets it, it is the first of `spec.scores`."""
    model_kind: ClassVar[ModelKind]
    """The kind of `transformers` model that the class trains."""
    free_options: ClassVar[tuple[str, ...]] = ("gradient_checkpointing", "compile")
    """The options of this class that may change when a run continues."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "spec" in vars(cls) and "monitor" not in vars(cls):
            first_score = next(iter(cls.spec.scores), "loss")
            cls.monitor = f"eval_{first_score}"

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
        mask_heads: dict[str, dict[int, list[int]]] | None = None,
        decay_fraction: float = DECAY_FRACTION,
        decay_steps: int | None = None,
    ) -> None:
        """Trains a `transformers` model, which is loaded when it is first needed.

        Args:
            pretrained: The model to start from: its name on the Hugging Face hub, or a model folder. With
                `from_scratch`, a config file works too.
            lr: The peak learning rate. It is not scaled by the number of devices. If the command line does not give
                one, `fit` chooses it for a bundled task.
            weight_decay: The decoupled weight decay, as in AdamW. Biases and normalisation weights get none. If the
                command line does not give one, `fit` chooses it for a bundled task.
            betas: The decay rates of AdamW's two moving averages.
            eps: The small number that AdamW adds to its denominator.
            optimizer: The optimiser. `adamw` is torch's fused AdamW, and `adafactor` needs less memory. `adamw_scaled`
                is nanoT5's AdamW, which scales each tensor's step by the size of its weights, and so takes a rate such
                as 0.02.
            scale_parameter: Whether Adafactor scales each step by the size of the weights, as in T5's pretraining. It
                needs `adafactor` as the `optimizer`.
            schedule: How the learning rate changes after the warm-up. `constant` stays at `lr`. `linear` and `cosine`
                fall to 0 at the last step. `noam` is `lr * sqrt(warmup_steps / step)`. `wsd` (warm-up, stable, decay)
                stays at `lr`, and falls linearly to 0 at the end of the run.
            warmup_steps: The number of optimiser steps over which the learning rate rises from 0 to `lr`. If the
                command line does not give one, `fit` chooses it for a bundled task.
            dropout: The rate for every dropout layer of the model. 0 turns LayerDrop off too. By default the model
                keeps the rates in its config, though for an encoder with a head the `fit` command may choose another.
            label_smoothing: The amount of label smoothing in the training loss, from 0 to below 1. `eval_loss` is never
                smoothed. Regression has none.
            gradient_checkpointing: Whether to recompute activations in the backward pass. That saves memory, and costs
                time.
            from_scratch: Whether to start from random weights. `pretrained` then gives only the architecture and the
                tokenizer.
            config_overrides: Fields of the model's `transformers` config to change, such as `{num_layers: 4}`. A change
                to the architecture needs `from_scratch`.
            tokenizer: A tokenizer folder or a SentencePiece `.model` file. By default the model's own tokenizer is
                used.
            extra_tokens: Special tokens to add to the tokenizer. The embeddings grow to hold them.
            lora_rank: The rank of the LoRA adapters. With a rank above 0, the pretrained layers are frozen and the
                adapters are trained. 0 means no LoRA.
            lora_alpha: The adapters' output is multiplied by `lora_alpha / lora_rank`. By default `lora_alpha` is twice
                the rank.
            compile: Whether to train with `torch.compile`, on batches of a few fixed shapes. One GPU also uses CUDA
                graphs.
            revision: The branch, tag or commit of a model on the hub. By default it is the main branch. The run records
                the commit that it used.
            warmup_fraction: The length of the warm-up as a share of all steps, from 0 to 1. If it is given,
                `warmup_steps` is ignored.
            mask_heads: Attention heads to switch off, by stack and layer. `{encoder: {0: [1, 2]}}` switches off heads 1
                and 2 of the encoder's first layer. The stacks are `encoder`, `decoder` and `cross`. By default no head
                is off, except that a checkpoint keeps the mask that it was trained with. `{}` switches all heads on.
            decay_fraction: The share of all steps, at the end of the run, over which the `wsd` schedule falls to 0.
            decay_steps: The number of optimiser steps over which the `wsd` schedule falls to 0. If it is given,
                `decay_fraction` is ignored.
        """
        if not 0 <= label_smoothing < 1:
            raise ModelError(f"--model.label_smoothing must be at least 0 and below 1, not {label_smoothing}.")
        pretrained = os.fspath(pretrained)
        if tokenizer is not None:
            tokenizer = os.fspath(tokenizer)
        super().__init__()
        self.save_hyperparameters()
        self.hparams.update(pretrained=pretrained, tokenizer=tokenizer)  # A Path would not load with weights_only.
        self.backbone = Backbone(
            self.model_kind,
            pretrained,
            revision=revision,
            tokenizer_source=tokenizer,
            from_scratch=from_scratch,
            config_overrides=config_overrides or {},
            extra_tokens=extra_tokens or [],
            dropout=dropout,
            lora_rank=lora_rank,
            lora_alpha=lora_alpha,
            mask_heads=mask_heads,
        )
        self.optimization = Optimization(
            optimizer=optimizer,
            lr=lr,
            weight_decay=weight_decay,
            betas=(betas[0], betas[1]),
            eps=eps,
            scale_parameter=scale_parameter,
            schedule=schedule,
            warmup_steps=warmup_steps,
            warmup_fraction=warmup_fraction,
            decay_fraction=decay_fraction,
            decay_steps=decay_steps,
        )
        self.torch_optimizers: TorchOptimizers | None = None
        self.label_smoothing = label_smoothing
        self.input_format: dict[str, Any] = {}
        self.steps = Steps()
        self.eval_metrics: Any = HostMetrics({"loss": Ratio()})
        self.evaluation = Evaluation(self.eval_metrics, self.spec.scores)
        self._class_name = type(self).__qualname__  # Sharding will swap the class for one of its own.
        self._hparams_watcher = HparamsWatcher(self.hparams, type(self))
        self._execution = Execution(compiles=compile)
        self._recomputes_activations = gradient_checkpointing
        self._frozen_names: set[str] = set()
        self._packer = padded_batches.Packer(self.backbone)
        self._batch_size: int | None = None

    # The hooks of a task.

    def build_model(self) -> Any:
        """Load the `transformers` model, and return it.

        Override this to change the model, or to add a metric that depends on its size. Call `super().build_model()` for
        the model.
        """
        return self.backbone.build()

    def build_optimizer(self) -> Optimizer:
        """Build the optimiser, and return it.

        Override this to use another one. The module's `schedule` and warm-up still set its learning rate.
        """
        has_fused_kernel = self.trainer.strategy.root_device.type in ("cpu", "cuda", "mps")
        return self.optimization.build_optimizer(self, fused=has_fused_kernel)

    def loss_sum(self, logits: Tensor, batch: Batch, label_smoothing: float = 0.0) -> Tensor:
        """Return the loss of a batch, summed over its labels. By default it is the cross-entropy.

        It is used both for training and for `eval_loss`. Return a sum and not a mean: the module divides by the labels
        of the whole step, so that devices and accumulation do not change the gradient.

        Args:
            logits: What `forward` has returned for the batch.
            batch: The batch. In `batch.labels`, padding is -100, or NaN where the labels are floats.
            label_smoothing: The option of that name in training, and 0 in an evaluation.
        """
        assert batch.labels is not None
        return nn.functional.cross_entropy(
            logits.flatten(0, -2).float(),
            batch.labels.to(logits.device).flatten(),
            ignore_index=IGNORE,
            reduction="sum",
            label_smoothing=label_smoothing,
        )

    def training_loss(self, batch: Batch) -> Tensor:
        """Run the model on a batch, and return the summed loss to train on. By default that is `loss_sum`.

        Override this to add a term that `eval_loss` should not have.
        """
        return self.loss_sum(self(batch), batch, self.label_smoothing)

    def evaluate_batch(self, batch: Batch) -> BatchOutputs:
        """Run the model on a validation or test batch. Return the summed loss and the outputs, on the CPU."""
        logits = self(batch).cpu().float()
        return BatchOutputs(self.loss_sum(logits, batch), logits)

    def predict(self, batch: Batch, outputs: Tensor | None = None) -> list[Record]:
        """Return a record for each example of a batch: a dictionary with its `"prediction"`.

        The records usually come from `self.handler.record`. The task's scores are computed from them.

        Args:
            batch: The batch.
            outputs: In a validation or a test, the outputs that the model has already given for the batch. Otherwise it
                is None, and this method runs the model.
        """
        raise NotImplementedError

    def score(self, batch: Batch, outputs: Tensor) -> list[Record] | None:
        """Update your own `eval_metrics` with a validation or test batch.

        Args:
            batch: The batch. It may have no examples, if there are more devices than examples.
            outputs: The model's outputs on the CPU, such as a classifier's logits or a language model's likeliest
                token ids.

        Returns:
            The records from `predict` if you have called it, so that they are not made twice. Otherwise None.
        """
        return self.predict(batch, outputs)

    def example_scorer(self) -> Scorer:
        """Return the `Scorer` that computes the task's scores from the records of `predict`.

        Its scores are logged, and get confidence intervals, a baseline and paired tests between runs. By default only
        the loss is scored.
        """
        return LossScorer()

    def calibrate(self, scored: Scored) -> Scored:
        """Choose a temperature or a threshold from a `fit`'s validation. Return `scored` with that choice applied."""
        return scored

    def label_examples(self, examples: list[Example], batch: Mapping[str, Any], with_text: bool) -> None:
        """Give the examples of a collator's padded batch its "labels", so that a user can bring their own loader.

        `with_text` asks for their `references` too, which the records of an evaluation need.
        """
        raise ModelError(f"{self._class_name} takes no padded batches. Use a data module, or write label_examples.")

    def warnings(self, examples: Iterable[Example] | None) -> list[str]:
        """Return warnings about the pretrained model. In a `fit`, `examples` is a sample of the training data."""
        return []

    def serving_settings(self) -> ServingSettings:
        """Return what the handler needs beside the model and the tokenizer. A model folder has it as lit_text.json."""
        identity = {"format": PLAIN_FORMAT, "task": self.spec.name, "handler": self.spec.handler.__name__}
        settings = identity | {"prefix": "", "max_input_length": min(self.backbone.architecture.max_positions, 512)}
        trained_format = self.input_format or format_for(self.backbone.input_format, self.spec.name)
        settings |= trained_format or {"windowing": self.spec.handler.windowing}
        settings |= identity  # The format of a base model names that model's task.
        return cast(ServingSettings, settings)

    # What a user's script calls.

    @property
    def tokenizer(self) -> Any:
        """The model's tokenizer, which you can give to a data module. Reading it does not load the weights."""
        return self.backbone.tokenizer

    @property
    def model(self) -> Any:
        """The `transformers` model, which is loaded when it is first needed."""
        if "model" not in self._modules:
            self._load_model()
        return self._modules["model"]

    @property
    def handler(self) -> Handler:
        """The task's `Handler` for the model as it is now. It turns the model's outputs into records."""
        return self.spec.handler(self.model, self.tokenizer, self.serving_settings())

    @property
    def lr(self) -> float:
        """The peak learning rate. It is the same as `hparams.lr`, and you can set either before a `fit`."""
        return self.hparams.get("lr", self.optimization.lr)

    @lr.setter
    def lr(self, rate: float) -> None:
        self.hparams["lr"] = rate

    @property
    def verdict(self) -> Verdict | None:
        """The scores of the latest validation or test, with their intervals and baselines. It is None before one."""
        return self.evaluation.verdict

    def as_batch(self, batch: Any) -> Batch:
        """Turn the padded batch of a `transformers` collator into a packed `Batch` on the same device.

        Call this in a step of your own, if you train with your own loader. A `Batch` is returned unchanged.
        """
        if isinstance(batch, Batch):
            return batch
        return self._packer.pack(batch, self.model, self.label_examples, self._trainer)

    @torch.no_grad()
    def predict_texts(self, texts: Iterable[Any], batch_size: int | None = None) -> list[Record]:
        """Return a record with the prediction for each text, in order, as the `predict` command does.

        It needs no trainer. It applies the prefix, the template and the length limit that the model was trained with.

        Args:
            texts: One text, or a list of inputs. An input is a text, a pair of texts, or a dictionary of the fields of
                the model's template.
            batch_size: The number of texts in a batch. By default it is 32, or more for a model that generates text if
                they fit into little memory.
        """
        if batch_size is not None and batch_size < 1:
            raise ModelError(f"batch_size must be at least 1, not {batch_size}.")
        self.configure_model()
        self.require_trained_head()
        handler = self.handler
        # An encoder that lit-text did not train does not say whether it was trained on pairs.
        given = read_inputs(texts, handler.settings, may_pair=not self.model.can_generate())
        with in_eval_mode(self):
            batches = predicting.batches_of(given, handler, batch_size, self.needs().generated_rows, self.backbone)
            return predicting.records_in_order(batches, self.predict, self.model.device, blank_from=self.spec.handler)

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Save the model and its tokenizer in `folder`.

        Plain `transformers` loads that folder, and so do the `serve` command and `lit_runner.load`. LoRA adapters are
        merged into the saved weights.
        """
        settings = self.serving_settings()
        model_folder.write(Path(folder), self.backbone, self.model, settings)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | os.PathLike[str],
        map_location: Any = "cpu",
        weights_only: bool = True,
        **overrides: Any,
    ) -> Self:
        """Load a module from a checkpoint, as an instance of the class that wrote it.

        Nothing is downloaded, except that a LoRA checkpoint needs its base model. A subclass of your own has to be
        imported first.

        Args:
            checkpoint_path: The checkpoint file.
            map_location: The device to put the module on.
            weights_only: It has no effect, and is accepted because Lightning has it. No code in the file is ever run.
            **overrides: Constructor options to change, such as `num_beams=4`. The others come from the checkpoint.
        """
        checkpoint = read_checkpoint(checkpoint_path)
        module_class = class_of_checkpoint(checkpoint, cls, checkpoint_path)
        module = module_class(**(checkpoint.options | overrides))
        module.adopt(checkpoint)
        module.configure_model()
        module.on_load_checkpoint(checkpoint.stored)
        module.load_state_dict(checkpoint.stored["state_dict"])
        return module.to(torch.device(map_location or "cpu"))

    # What a data module and the commands call.

    def needs(self) -> Needs:
        """Return what a data module has to know to make this module's batches."""
        config = self.backbone.config
        return Needs(
            unpacked_type=None if self.backbone.supports_packing else config.model_type,
            max_positions=self.backbone.architecture.max_positions,
            hidden_size=getattr(config, "hidden_size", None) or Needs.hidden_size,
            static_training=self._execution.compiles,
            ordered_validation=not self.spec.predicts_every_batch,
            extra_token_ids=frozenset(self.tokenizer.convert_tokens_to_ids(self.backbone.extra_tokens)),
            input_format=self.input_format,
            base_format=self.backbone.input_format,
            task=self.spec.name,
            windowings=(),
        )

    def adopt(self, checkpoint: Checkpoint) -> None:
        """Take the config, the tokenizer and the input format of a checkpoint, whose weights are to follow."""
        if checkpoint.module.class_name != self._class_name:
            raise ModelError(
                f"The checkpoint is of a {checkpoint.module.class_name}, not a {self._class_name}. "
                "Use the config of its run, or give its model folder as --model.pretrained."
            )
        self.backbone.restore(checkpoint.module.backbone)
        self._modules.pop("model", None)
        self.input_format = checkpoint.module.input_format

    def require_trained_head(self) -> None:
        """Raise if the answers would come from random weights. An encoder-decoder has no such head."""

    # Loading the model.

    def _build_seeded_model(self) -> Any:
        reset_seed()  # Every device must draw the same fresh weights.
        return self.build_model()

    def _load_model(self) -> None:
        model = self._build_seeded_model()
        self.backbone.prepare(model)
        run_dropped_layers(model)  # Installs a LayerDrop that is safe on several devices.
        if self._recomputes_activations:
            recompute_activations(model)
        # from_pretrained gives eval mode, and Lightning would train in it, without dropout.
        self._modules["model"] = model.train(self.training)
        self._frozen_names = weights.frozen_names(self) if self.backbone.lora_rank else set()

    def _load_on_demand(self) -> None:
        """Load the model for whoever asks for the weights, except Lightning, which asks before it has read the data."""
        if "model" not in self._modules and not lightning_internals.is_between_hooks(self):
            self._load_model()

    def named_modules(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
        self._load_on_demand()  # `parameters`, `modules` and `to` all come through here.
        return super().named_modules(*args, **kwargs)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        self._load_on_demand()
        return super().state_dict(*args, **kwargs)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        self._load_on_demand()
        return super().load_state_dict(*args, **kwargs)

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        with weights.staying_tied(self):
            return super()._apply(fn, recurse)

    def configure_model(self) -> None:
        """Load the model, fit it to its device, and shard it if the strategy has a device mesh."""
        self._apply_changed_hparams()
        model = self.model
        mesh = self.device_mesh
        device = self._trainer.strategy.root_device if self._trainer else self.device
        self._execution.configure(model, device.type, packs=self.backbone.supports_packing, is_sharded=mesh is not None)
        if mesh is not None and not is_sharded(model):
            # Lightning would cast after sharding, which FSDP2 does not follow.
            self.trainer.precision_plugin.convert_module(model)
            shard(self, mesh["data_parallel"], self.model_kind.entry_points)

    # The start and the end of a trainer's call.

    def _apply_changed_hparams(self) -> None:
        """Apply the options that have been set in `hparams` since the module was built."""
        changed = self._hparams_watcher.changes(self.hparams)
        self.optimization = self.optimization.changed(changed)
        for name in changed.keys() & ATTRIBUTES:
            setattr(self, name, changed[name])

    def configure_callbacks(self) -> list[Callback]:
        """Check the trainer's callbacks, and add none. No other hook of a module comes before their `setup`."""
        review_callbacks(self.trainer)
        # With any data module, Lightning warns that it ignores this override, but it does call it.
        warnings.filterwarnings("ignore", "You have overridden `on_before_batch_transfer` in `LightningModule` but")
        return []

    def setup(self, stage: str) -> None:
        """Get ready for a trainer's call. A `fit` starts afresh, or goes on where this trainer's last one ended."""
        warn_of_overflow(self.backbone.architecture, str(self.trainer.precision))
        self._apply_changed_hparams()
        self.evaluation.forget_data()
        if stage != "fit":
            return
        is_new_run = self.global_step == 0
        if is_new_run:
            self.steps.forget_run()
            self.evaluation.forget_run()
        else:
            position.seek(self.trainer, self.global_step)
        if self.spec.validates_first and not self.trainer.fast_dev_run:  # type: ignore[attr-defined]
            lightning_internals.validate_before_training(self.trainer, wanted=is_new_run)

    def teardown(self, stage: str) -> None:
        self._execution.restore()

    # Training.

    def configure_optimizers(self) -> OptimizerLRScheduler:
        """Return the optimiser from `build_optimizer`, with the module's learning-rate schedule.

        Override this to replace both.
        """
        if self.torch_optimizers is not None:
            configured = self.torch_optimizers.configure(self, self.build_optimizer, self.evaluation.mode_of)
            return cast(OptimizerLRScheduler, configured)
        # The schedule learns the run's length in `on_train_start`. Asking for it now would start a user's own loader
        # before that has been resumed.
        schedule = Schedule(self.build_optimizer(), self.optimization.lr)
        return {"optimizer": schedule.optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_train_start(self) -> None:
        """Continue from a checkpoint's step, if one was loaded, and apply any rate that a tuner has found."""
        trainer = self.trainer
        self._apply_changed_hparams()
        self.steps.total = position.total_steps(trainer)
        for config in trainer.lr_scheduler_configs:
            if isinstance(config.scheduler, Schedule):
                config.scheduler.follow(self.optimization, self.steps.total, self.global_step)
        scores, _ = self.evaluation.validation_at(self.global_step)
        catch_up_on_plateau(trainer, scores)
        position.begin_training(trainer)
        vote_on_hosts(trainer)  # From here on, the ranks' broadcasts and stop decisions do not wait for the devices.

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        """Pack a padded batch while it is on the host. A step that the user has written gets it as it came."""
        if isinstance(batch, Batch):
            return batch
        step: Any = self.validation_step
        if self.trainer.training:
            step = self.training_step
        elif self.trainer.testing:
            step = self.test_step
        elif self.trainer.predicting:
            step = self.predict_step
        return self.as_batch(batch) if is_built_in(step) else batch

    def _begin_batch(self, batch: Any) -> None:
        self._execution.avoid_cudnn_attention()
        self._batch_size = max(1, len(batch.examples)) if isinstance(batch, Batch) else None

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        seed = self.steps.begin_batch(self.trainer, batch, batch_idx)
        seed_dropout(seed, self.device)
        self._begin_batch(batch)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        """Return this batch's share of the step's loss, which is the mean over all labels of the step.

        If you override it, what you return is logged as `train_loss`. To change only the loss, override `loss_sum` or
        `training_loss`.
        """
        batch = self.as_batch(batch)
        accumulation = self.trainer.accumulate_grad_batches
        loss_sum = self._execution.training_loss(self, batch, index_in_step=batch_idx % accumulation)
        # Lightning divides by the accumulation, and DDP by the devices. Undo both.
        scale = accumulation * self.trainer.world_size / batch.step_targets
        # As a Python float, the scale would change XLA's graph whenever it equals 1, or another number in the graph.
        return loss_sum * send(torch.tensor([scale], dtype=loss_sum.dtype), loss_sum.device)[0]

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        # Callbacks log and save in `on_train_batch_end` before the module's own hook of that name runs.
        self.steps.tokens.close_step(self.trainer)
        self.steps.note_gradient(self, optimizer)

    def configure_gradient_clipping(
        self, optimizer: Optimizer, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """Clip as Lightning does. One CPU process leaves it to the optimiser's kernel, which saves a pass."""
        is_by_norm = gradient_clip_algorithm in (None, "norm")
        if gradient_clip_val and is_by_norm and self.trainer.world_size == 1 and can_clip_in_step(optimizer):
            clip_in_step(optimizer, gradient_clip_val)
        else:
            self.clip_gradients(optimizer, gradient_clip_val, gradient_clip_algorithm)

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        self.steps.end_batch(self.trainer, outputs, batch)

    def log(self, *args: Any, **kwargs: Any) -> None:
        """Log a value as Lightning's `log` does. A mean over an epoch weighs each batch by its examples.

        Its step numbers are one lower than those of the built-in metrics.
        """
        kwargs["batch_size"] = kwargs.get("batch_size") or self._batch_size
        super().log(*args, **kwargs)

    # Validation, test and prediction.

    def on_validation_model_eval(self) -> None:
        super().on_validation_model_eval()
        self._begin_evaluation("eval")

    def on_test_model_eval(self) -> None:
        super().on_test_model_eval()
        self.require_trained_head()
        self._begin_evaluation("test")

    def on_predict_model_eval(self) -> None:
        super().on_predict_model_eval()
        self.require_trained_head()
        self._packer.restart()

    def _begin_evaluation(self, stage: str) -> None:
        self._packer.restart()
        self.evaluation.begin(stage, self.example_scorer() or LossScorer())

    def on_validation_start(self) -> None:
        if self.trainer.state.fn == "fit":  # A run that has diverged is not worth a validation.
            self.steps.losses.require_finite(self.trainer.strategy, self.global_step)

    def on_validation_batch_start(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._begin_batch(batch)

    def on_test_batch_start(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._begin_batch(batch)

    def on_predict_batch_start(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._begin_batch(batch)

    def validation_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        """Add a batch to the scores. Its records are under "predictions", if they were made."""
        is_shown = self.evaluation.shows_samples and (self.spec.predicts_every_batch or batch_idx == 0)
        return {"predictions": self._evaluate(self.as_batch(batch), wants_records=is_shown)}

    def test_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        """Add a batch to the scores. Its records are under "predictions"."""
        return {"predictions": self._evaluate(self.as_batch(batch), wants_records=True)}

    def predict_step(self, batch: Batch, batch_idx: int) -> list[Record]:
        """Return this device's records: the "index" in the split, "input", "prediction", and "target" if known."""
        batch = self.as_batch(batch)
        return predicting.full_records(batch, self.predict(batch), blank_from=self.spec.handler)

    def _evaluate(self, batch: Batch, wants_records: bool) -> list[Record] | None:
        evaluated = self.evaluate_batch(batch)
        predictions = self.score(batch, evaluated.outputs)
        if predictions is None and (wants_records or self.evaluation.needs_records):
            predictions = self.predict(batch, evaluated.outputs)
        records = None if predictions is None else predicting.full_records(batch, predictions)
        self.evaluation.add(batch, evaluated, records or [])
        return records

    def on_validation_epoch_end(self) -> None:
        self._end_evaluation()

    def on_test_epoch_end(self) -> None:
        self._end_evaluation()

    def _end_evaluation(self) -> None:
        step = self.steps.done(self.trainer)
        scores = self.evaluation.end(self.trainer, self.steps.of_weights(self.trainer), self.calibrate)
        if scores is None:
            return
        if self.trainer.state.fn != "fit":
            # Only what goes through `log` is returned by the trainer. It takes "step" for the step to log against.
            self.log_dict(scores | {"step": float(step)}, sync_dist=True, reduce_fx="max")
        elif is_real_evaluation(self.trainer):
            self.steps.report(self.trainer, scores)
            for name in scores.keys() & {self.monitor, self.monitor + UNSEEN}:
                self.trainer.progress_bar_metrics[name] = scores[name]

    # Checkpoints.

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add all that is needed to build the module again. A run that has diverged is refused."""
        strategy = self.trainer.strategy
        self.steps.losses.require_finite(strategy, self.global_step)
        scores, verdict = self.evaluation.validation_at(self.global_step)
        state = ModuleState(
            class_name=self._class_name,
            backbone=self.backbone.snapshot(self.model),
            input_format=self.input_format,
            head={},
            losses=self.steps.losses.state_dict(strategy),
            scores=scores,
            verdict=verdict,
            tokens_seen=self.steps.tokens.seen,
        )
        checkpointing.write_state(checkpoint, state, self, self._frozen_names, self.trainer)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Get the weights ready to load, and in a `fit` go on from the checkpoint's step."""
        trainer = self._trainer
        if trainer is not None:
            checkpointing.verify_loaded_file(trainer)
        saved = Checkpoint.from_stored(checkpoint)
        head_mask.require_mask_is_given(saved.module.backbone.get("mask_heads"), self.backbone.mask_heads)
        self.steps.note_checkpoint(saved.step)
        checkpointing.restore_lora_base(saved, self.backbone, self, self._frozen_names)
        if trainer is None or trainer.state.fn != "fit":
            checkpointing.keep_averaged_weights(saved)
            return
        if self.spec.validates_first and saved.step > 0:
            lightning_internals.validate_before_training(trainer, wanted=False)
        self.evaluation.remember_validation(saved.step, saved.module.scores, saved.module.verdict)
        checkpointing.continue_from(saved, trainer, self.steps, self.optimization.optimizer)
