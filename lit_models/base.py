"""What all tasks share in training: the options, the optimiser, the logs, and a resume that is exact."""

import logging
import math
import os
from typing import Any, ClassVar

import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from datamodules.batch import Batch, send
from lit_models.errors import DivergedError, ModelError
from lit_models.loading.backbone import Backbone
from lit_models.loading.checkpoints import KEY
from lit_models.scored import ScoredModule
from lit_models.speed.compiling import compiled_loss
from lit_models.speed.kernels import CudnnAttention
from lit_models.training import position
from lit_models.training.host_votes import vote_on_hosts
from lit_models.training.losses import SINCE_EPOCH, SINCE_LOG, LossTally
from lit_models.training.optimization import Optimization, OptimizerName, ScheduleName

log = logging.getLogger(__name__)


def _seed(seed: int, device: torch.device) -> None:
    if device.type not in ("cpu", "cuda"):
        torch.manual_seed(seed)
        return
    # torch.manual_seed also formats a stack trace for each backend that is not in use, which takes a millisecond.
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


class TextModule(ScoredModule):
    """A task gives `forward`, which returns logits laid out like the labels, `predict` and `score`."""

    auto_class: ClassVar[Any]
    monitor: ClassVar[str] = "eval_loss"
    """The metric that picks the best checkpoint."""
    validates_first: ClassVar[bool] = False
    """Whether a new run is validated once before its first step."""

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
    ) -> None:
        """Nothing is loaded until it is needed.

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
        backbone = Backbone(
            self.auto_class,
            pretrained,
            tokenizer,
            from_scratch,
            config_overrides or {},
            extra_tokens or [],
            dropout,
            lora_rank,
            lora_alpha,
            revision,
        )
        super().__init__(backbone, gradient_checkpointing, compile)
        self.save_hyperparameters()
        self.hparams.update(pretrained=pretrained, tokenizer=tokenizer)  # A Path would not load with weights_only.
        self.optimization = Optimization(
            optimizer, lr, weight_decay, (betas[0], betas[1]), eps, scale_parameter, schedule, warmup_steps
        )
        self.label_smoothing = label_smoothing
        self.losses = LossTally()
        self.total_steps = math.inf
        self.step_logs = False
        self.logged_loss: float | None = None
        self._step = 0
        self._cudnn = CudnnAttention()
        self._step_metrics: dict[str, Tensor | float] = {}

    # Training.

    def take_training_scores(self) -> dict[str, float]:
        """What the task logs beside `train_loss`."""
        return {}

    def training_loss(self, batch: Batch) -> Tensor:
        """The loss to train on, summed over this batch's labels."""
        return self.loss_sum(self(batch), batch, self.label_smoothing)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        """This batch's part of the mean loss over the targets of the whole step."""
        if self._compiles_step:
            place = batch_idx % self.trainer.accumulate_grad_batches
            loss_sum = compiled_loss(type(self).training_loss, self, batch, place)
        else:
            loss_sum = self.training_loss(batch)
        self.losses.add(loss_sum)
        # Lightning divides by the accumulation, and DDP by the devices. Undo both.
        scale = self.trainer.accumulate_grad_batches * self.trainer.world_size / batch.step_targets
        # As a bare number it would change XLA's graph whenever it equals 1, or another number in the graph.
        return loss_sum * send(torch.tensor([scale], dtype=loss_sum.dtype), loss_sum.device)[0]

    def setup(self, stage: str) -> None:
        """Say what is known to go wrong, and ask for the first validation."""
        if self.architecture.overflows_in_fp16 and str(self.trainer.precision).startswith("16"):
            log.warning(
                "T5 often overflows in fp16 and gives a NaN loss. Use --trainer.precision bf16-mixed, or 32-true."
            )
        if stage == "fit" and self.validates_first and not self.trainer.fast_dev_run:  # type: ignore[attr-defined]
            self.trainer.num_sanity_val_steps = math.inf

    def on_validation_batch_start(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        """Choose the attention kernels for this batch."""
        self._cudnn.choose(batch.static)

    on_test_batch_start = on_predict_batch_start = on_validation_batch_start

    def teardown(self, stage: str) -> None:
        """Put torch's global switch back."""
        self._cudnn.restore()

    def _build_optimizer(self, steps_done: int = 0) -> tuple[Optimizer, LambdaLR]:
        self.total_steps = position.total_steps(self.trainer)
        fused = self.trainer.strategy.root_device.type in ("cpu", "cuda")
        return self.optimization.build(self.model, self.total_steps, fused, steps_done)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        """The optimiser, with its schedule in optimiser steps."""
        optimizer, scheduler = self._build_optimizer()
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def on_train_start(self) -> None:
        """Take up the position of a checkpoint, if one was loaded."""
        position.enter_mid_epoch(self.trainer)
        vote_on_hosts(self.trainer)

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        """Seed dropout from the plan, and decide whether this step logs."""
        _seed(batch.seed, self.device)
        self._cudnn.choose(batch.static)
        self._step = self.global_step + 1
        interval = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        self.step_logs = self._step == self.total_steps or (interval > 0 and self._step % interval == 0)

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        """Note the rate of this step, and the gradient's norm before clipping."""
        if self.step_logs:
            norm: Any = nn.utils.get_total_norm([each.grad for each in self.parameters() if each.grad is not None])
            norm = norm.full_tensor() if hasattr(norm, "full_tensor") else norm
            self._step_metrics = {"learning_rate": optimizer.param_groups[0]["lr"], "grad_norm": norm}

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        """Close the step, if this batch was its last."""
        trainer, step = self.trainer, self.global_step
        if step < self._step:
            return
        # Lightning would keep the gradients through the next forward pass, beside all its activations.
        for optimizer in trainer.optimizers:
            optimizer.zero_grad()
        self.losses.close_step(batch.step_targets, trainer.world_size)
        metrics = {}
        if self.step_logs:
            scores = {f"train_{name}": value for name, value in self.take_training_scores().items()}
            metrics = {"train_loss": self.losses.take_mean(SINCE_LOG, trainer.strategy, step)}
            metrics |= {name: float(value) for name, value in self._step_metrics.items()} | scores
            trainer.progress_bar_metrics["train_loss"] = self.logged_loss = metrics["train_loss"]
        if trainer.is_last_batch or step == self.total_steps:
            metrics["train_epoch_loss"] = self.losses.take_mean(SINCE_EPOCH, trainer.strategy, step)
        self.report(metrics)

    def on_validation_start(self) -> None:
        """Do not spend a validation on a run that has diverged."""
        if self.trainer.state.fn == "fit":
            self.losses.require_finite(self.trainer.strategy, self.global_step)

    # Checkpoints.

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add the open loss windows and this step's scores, and refuse to save a run that has diverged."""
        super().on_save_checkpoint(checkpoint)
        strategy = self.trainer.strategy
        self.losses.require_finite(strategy, self.global_step)
        # A bad gradient spoils the weights one step before it shows in the loss.
        shards = [getattr(each, "to_local", each.detach)() for each in self.parameters() if each.requires_grad]
        spoiled = not torch.stack([each.detach().sum(dtype=torch.float32) for each in shards]).isfinite().all()
        if strategy.reduce_boolean_decision(spoiled, all=False):
            raise DivergedError(f"The weights are not finite (NaN or infinite) after step {self.global_step}.")
        checkpoint[KEY]["losses"] = self.losses.state_dict(strategy)
        checkpoint[KEY]["scores"] = self._scores_of_step.get(self.global_step, {})

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Continue at the checkpoint's step, with this module's own optimiser settings."""
        super().on_load_checkpoint(checkpoint)
        if self._trainer is None or self.trainer.state.fn != "fit":
            return
        trainer, step = self.trainer, checkpoint["global_step"]
        if self.validates_first:
            trainer.num_sanity_val_steps = 0
        self.losses.load_state_dict(checkpoint[KEY]["losses"], trainer.global_rank, trainer.world_size)
        if checkpoint["hyper_parameters"]["optimizer"] != self.optimization.optimizer:
            raise ModelError(
                "The checkpoint holds the state of --model.optimizer "
                f"{checkpoint['hyper_parameters']['optimizer']}, so it cannot continue with another."
            )
        if checkpoint.get("optimizer_states"):
            # Lightning would restore the old rate, and a schedule that ends at the old last step.
            optimizer, scheduler = self._build_optimizer(step)
            checkpoint["optimizer_states"][0]["param_groups"] = optimizer.state_dict()["param_groups"]
            checkpoint["lr_schedulers"] = [scheduler.state_dict()]
        if (epoch_steps := position.steps_per_epoch(trainer)) is not None:
            del checkpoint["loops"]
            position.seek(trainer, step, epoch_steps)
