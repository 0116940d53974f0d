"""Counts a module's optimiser steps, and logs them."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from lightning import Trainer
from torch import Tensor, nn
from torch.optim import Optimizer
from torchmetrics import Metric

from datamodules.batch import Batch
from lit_models.metrics.sums import collect_scores
from lit_models.speed.clipping import forget_clipping
from lit_models.training import lightning_internals
from lit_models.training.losses import SINCE_EPOCH, SINCE_LOG, LossTally
from lit_models.training.tokens import TOKENS_SEEN, TokenTally


def _is_planned(batch: Any) -> bool:
    """Return whether a batch comes from one of our data modules."""
    return isinstance(batch, Batch) and batch.planned


class Steps:
    """Follows the training, batch by batch. The loss that it logs is the one that `training_step` returned.

    Attributes:
        losses: The running sums behind `train_loss`.
        tokens: The count behind `tokens_seen`.
        metrics: Further metrics, which are logged with `train_` before their names if a step has updated them.
        total: The step at which the run ends, or infinity.
        number: The step under way, from 1.
        logs: Whether that step logs.
        logged_loss: The latest `train_loss`.
        checkpoint_step: The step of the checkpoint that the weights came from, or 0.
    """

    def __init__(self) -> None:
        self.losses = LossTally()
        self.tokens = TokenTally()
        self.metrics: dict[str, Metric] = {}
        self.total = math.inf
        self.number = 0
        self.logs = False
        self.logged_loss: float | None = None
        self.checkpoint_step = 0
        self._has_checkpoint_weights = False
        self._is_trial = False
        self._has_loss = False
        self._optimizer_scores: dict[str, Tensor | float] = {}
        self._loader_rng_state: Tensor | None = None

    def forget_run(self) -> None:
        """Count from nothing, before a new run."""
        self.losses.reset()
        self.tokens.seen = 0
        self.checkpoint_step = 0

    def done(self, trainer: Trainer) -> int:
        """Return the trainer's optimiser steps or, outside `fit`, those of the checkpoint."""
        return trainer.global_step or self.checkpoint_step

    def note_checkpoint(self, step: int) -> None:
        """Remember that the weights have just been loaded from the checkpoint of this step."""
        self.checkpoint_step = step
        self._has_checkpoint_weights = True

    def of_weights(self, trainer: Trainer) -> int:
        """Return the step that the weights are of. A trainer keeps its own when it loads a checkpoint to test it."""
        if self._has_checkpoint_weights and trainer.state.fn != "fit":
            return self.checkpoint_step
        return self.done(trainer)

    def ends_logged_step(self, trainer: Trainer) -> bool:
        """Return whether the batch that has just ended was the last of a step that logs."""
        return self.logs and trainer.global_step >= self.number

    def report(self, trainer: Trainer, scores: Mapping[str, float]) -> None:
        """Log scores against the optimiser steps done. `self.log` would give them a step number that is one lower."""
        if not scores:
            return
        if self.tokens.seen is not None and trainer.state.fn == "fit":
            scores = {**scores, TOKENS_SEEN: self.tokens.seen}  # W&B draws against an axis only what shares its row.
        for name, value in scores.items():
            trainer.callback_metrics[name] = torch.tensor(value, dtype=torch.float64)
        for logger in trainer.loggers:
            logger.log_metrics(dict(scores), step=self.done(trainer))
            logger.save()

    def begin_batch(self, trainer: Trainer, batch: Any, batch_idx: int) -> int:
        """Start a batch, and return the seed for its dropout."""
        self.number = trainer.global_step + 1
        self._has_checkpoint_weights = False
        if batch_idx % trainer.accumulate_grad_batches == 0:
            self._is_trial = lightning_internals.is_finding_lr(trainer)  # The tuner keeps its own losses.
            self._has_loss = False
            self._optimizer_scores = {}
            self.losses.open_step()
            self.tokens.open_step()
        self.tokens.add(batch)
        interval = trainer.log_every_n_steps  # type: ignore[attr-defined]
        is_due = interval > 0 and self.number % interval == 0
        self.logs = not self._is_trial and (is_due or self.number == self.total)
        if _is_planned(batch):
            return batch.seed
        self._loader_rng_state = torch.get_rng_state()  # A user's own loader shuffles by it, so it is put back.
        return hash((torch.initial_seed(), self.number, batch_idx, trainer.global_rank)) % 2**63

    def note_gradient(self, network: nn.Module, optimizer: Optimizer) -> None:
        """In a step that logs, keep the learning rate, and the gradient's norm before clipping."""
        if not self.logs:
            return
        gradients = [weight.grad for weight in network.parameters() if weight.grad is not None]
        norm: Any = nn.utils.get_total_norm(gradients)
        if hasattr(norm, "full_tensor"):  # The gradients are sharded.
            norm = norm.full_tensor()
        self._optimizer_scores = {"learning_rate": optimizer.param_groups[0]["lr"], "grad_norm": norm}

    def end_batch(self, trainer: Trainer, outputs: Any, batch: Any) -> None:
        """Count the loss of a batch. If it was the last of its step, close the step and log it."""
        if self._loader_rng_state is not None:
            torch.set_rng_state(self._loader_rng_state)
            self._loader_rng_state = None
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
        if isinstance(loss, Tensor) and not self._is_trial:
            self._count_loss(trainer, loss, batch)
        if trainer.global_step < self.number:
            return
        self.tokens.close_step(trainer)  # A subclass may have replaced the hook that does this first.
        if trainer.lightning_module.automatic_optimization:
            # Lightning would keep the gradients through the next forward pass, beside all its activations.
            for optimizer in trainer.optimizers:
                optimizer.zero_grad()
                forget_clipping(optimizer)
        if self._has_loss:
            self.losses.close_step(batch.step_targets if _is_planned(batch) else None, trainer.world_size)
        scores = self._step_scores(trainer)
        if "train_loss" in scores:
            self.logged_loss = scores["train_loss"]
            trainer.progress_bar_metrics["train_loss"] = self.logged_loss
        self.report(trainer, scores)

    def _count_loss(self, trainer: Trainer, loss: Tensor, batch: Any) -> None:
        """Add a loss, which Lightning has divided by the accumulation."""
        self._has_loss = True
        if not _is_planned(batch):
            self.losses.add(loss, trainer.accumulate_grad_batches / trainer.world_size)
        elif batch.examples:  # A user's own mean over a batch of filler would be NaN.
            self.losses.add(loss, batch.step_targets / trainer.world_size)

    def _step_scores(self, trainer: Trainer) -> dict[str, float]:
        step = trainer.global_step
        scores: dict[str, Any] = {}
        if self.logs:
            scores["train_loss"] = self.losses.take_mean(SINCE_LOG, trainer.strategy, step)
            scores |= self._optimizer_scores
        if trainer.is_last_batch or step == self.total:
            scores["train_epoch_loss"] = self.losses.take_mean(SINCE_EPOCH, trainer.strategy, step)
        if self.logs:
            updated = {f"train_{name}": metric for name, metric in self.metrics.items() if metric.update_called}
            scores |= collect_scores(updated, trainer.strategy)
        return {name: float(value) for name, value in scores.items() if value is not None}
