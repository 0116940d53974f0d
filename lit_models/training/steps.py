"""What goes on around each training batch: the seed of its dropout, its loss, and the log of its step."""

from collections.abc import Mapping
from typing import Any

import torch
from lightning import Trainer
from torch import Tensor, nn
from torch.optim import Optimizer

from datamodules.batch import Batch
from lit_models.training import lightning_internals
from lit_models.training.losses import SINCE_EPOCH, SINCE_LOG, LossTally


def is_planned(batch: Any) -> bool:
    """Whether a batch comes from one of our data modules."""
    return isinstance(batch, Batch) and batch.planned


class Steps:
    """The loss that is logged is the one that `training_step` returned, whoever wrote that.

    Attributes:
        number: Of the step under way, from 1.
        logs: Whether it logs.
        counts: False in the tuner's trial, whose losses are its own affair.
    """

    def __init__(self) -> None:
        self.number, self.logs, self.counts = 0, False, True
        self._metrics: dict[str, Tensor | float] = {}
        self._host_state: Tensor | None = None
        self._has_loss = False

    def begin(self, trainer: Trainer, losses: LossTally, batch: Any, batch_idx: int, total_steps: float) -> int:
        """Start a batch. Returns the seed for its dropout."""
        self.number, interval = trainer.global_step + 1, trainer.log_every_n_steps  # type: ignore[attr-defined]
        if batch_idx % trainer.accumulate_grad_batches == 0:
            self.counts, self._has_loss, self._metrics = not lightning_internals.is_finding_lr(trainer), False, {}
            losses.open_step()
        self.logs = self.counts and (self.number == total_steps or (interval > 0 and self.number % interval == 0))
        if is_planned(batch):
            return batch.seed
        self._host_state = torch.get_rng_state()  # Their loader shuffles by it, so it is put back.
        return hash((torch.initial_seed(), self.number, batch_idx, trainer.global_rank)) % 2**63

    def note_gradient(self, module: nn.Module, optimizer: Optimizer) -> None:
        """The rate of a step that logs, and the gradient's norm before clipping."""
        if self.logs:
            norm: Any = nn.utils.get_total_norm([each.grad for each in module.parameters() if each.grad is not None])
            norm = norm.full_tensor() if hasattr(norm, "full_tensor") else norm
            self._metrics = {"learning_rate": optimizer.param_groups[0]["lr"], "grad_norm": norm}

    def end(
        self, trainer: Trainer, losses: LossTally, outputs: Any, batch: Any, total_steps: float
    ) -> dict[str, float]:
        """Count a batch. Returns what to log, if it was the last of its step."""
        if self._host_state is not None:
            torch.set_rng_state(self._host_state)
            self._host_state = None
        loss, planned = outputs.get("loss") if isinstance(outputs, Mapping) else outputs, is_planned(batch)
        if self.counts and isinstance(loss, Tensor):
            self._has_loss = True
            if not planned or batch.examples:  # A mean over filler would be NaN.
                # Lightning has divided it by the accumulation.
                losses.add(
                    loss, (batch.step_targets if planned else trainer.accumulate_grad_batches) / trainer.world_size
                )
        if trainer.global_step < self.number:
            return {}
        # Lightning would keep the gradients through the next forward pass, beside all its activations.
        for optimizer in trainer.optimizers if trainer.lightning_module.automatic_optimization else ():
            optimizer.zero_grad()
        if self._has_loss:
            losses.close_step(batch.step_targets if planned else None, trainer.world_size)
        step, metrics = trainer.global_step, dict[str, Any]()
        if self.logs:
            metrics = {"train_loss": losses.take_mean(SINCE_LOG, trainer.strategy, step)} | self._metrics
        if trainer.is_last_batch or step == total_steps:
            metrics["train_epoch_loss"] = losses.take_mean(SINCE_EPOCH, trainer.strategy, step)
        return {name: float(value) for name, value in metrics.items() if value is not None}
