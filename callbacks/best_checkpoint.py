"""The checkpoints of a run: the last, the best, and some in between."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint as LightningCheckpoint
from lightning.pytorch.callbacks import StochasticWeightAveraging

from callbacks.best_score import STATE_KEY, WITHOUT_VALIDATION, Score, best_in_state
from callbacks.checkpoint_files import CheckpointFiles
from callbacks.errors import SaveError
from callbacks.monitor_mode import mode_from_name, unknown_mode_error
from lit_models import ModelError, TextModule
from lit_models.loading.checkpoint_content import Checkpoint
from lit_models.metrics.verdict import UNSEEN
from lit_models.training import lightning_internals, position

log = logging.getLogger(__name__)


def _on_rank_zero(trainer: Trainer, work: Callable[[], Any]) -> Any:
    """Run `work` on rank 0, and give all ranks its result or its `SaveError`, so that none is left waiting."""
    outcome = None
    if trainer.is_global_zero:
        try:
            outcome = work()
        except SaveError as error:
            outcome = error
    outcome = trainer.strategy.broadcast(outcome)
    if isinstance(outcome, SaveError):
        raise outcome
    return outcome


def _refuse_stochastic_averaging(trainer: Trainer) -> None:
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    if any(isinstance(callback, StochasticWeightAveraging) for callback in callbacks):
        raise ModelError(
            "StochasticWeightAveraging sets its weights after the last validation, so no checkpoint would hold "
            "them. Use WeightAveraging or EMAWeightAveraging, whose average is validated and saved."
        )


class BestCheckpoint(LightningCheckpoint):
    """Saves the latest checkpoint as `last.ckpt` and the best one as `best.ckpt`, and can stop a run early.

    A step is saved only after it has been logged, and validated if a validation is due. A run that continues from a
    checkpoint therefore loses neither.

    Attributes:
        best: The best score so far, with its step. It is None until there is one.
        keeps_last: Whether the latest validated step counts as the best, whatever its score. Cross-validation sets it.
        after_save: Functions that are called with the step after each save, on rank 0 only.
    """

    def __init__(
        self,
        dirpath: str | Path | None = None,
        every_n_steps: int | None = None,
        every_minutes: float | None = 10.0,
        keep: int = 0,
        monitor: str | None = None,
        patience: int | None = None,
        mode: Literal["min", "max"] | None = None,
        include_start: bool = False,
    ) -> None:
        """A checkpoint is saved at each validation and at the end. These options can add further saves.

        Args:
            dirpath: The folder for the checkpoints. By default it is `checkpoints` in the trainer's `default_root_dir`.
            every_n_steps: Also save once in this many optimiser steps. By default steps cause no further saves.
            every_minutes: Also save when this many minutes have passed since the last save. `null` turns that off.
            keep: How many earlier checkpoints to keep as `step-N.ckpt`, beside the last and the best. -1 keeps all. One
                is written every `every_n_steps`, or at each save if that is not given.
            monitor: The logged score that picks the best checkpoint, such as `eval_loss`. By default it is the task's
                main score. Validation rows that are also in the training data are left out of it.
            patience: Stop the run after this many validations in a row without a new best score. Without it a run is
                not stopped early, unless the `fit` command chooses a value.
            mode: Whether the lowest (`min`) or the highest (`max`) value of `monitor` is best. It is needed only for a
                score of your own, if neither the task nor its torchmetrics class declares the direction, and its name
                is not a usual one such as `recall` or `loss`.
            include_start: Also validate before the first step. The model that the run starts from is then the best one
                until training beats it. The `fit` command turns this on for a base model that can do the task already.
        """
        positive_options = {"every_n_steps": every_n_steps, "every_minutes": every_minutes, "patience": patience}
        for name, value in positive_options.items():
            if value is not None and value <= 0:
                raise ModelError(f"--checkpoint.{name} must be above 0, or null to turn it off; not {value}.")
        if mode not in (None, "min", "max"):
            raise ModelError(f"--checkpoint.mode must be min or max, not {mode!r}.")
        if keep < -1:
            raise ModelError(f"--checkpoint.keep must be a count, or -1 for all; not {keep}.")
        self.dirpath = None if dirpath is None else Path(dirpath)
        self.every_n_steps = every_n_steps
        self.every_minutes = every_minutes
        self.keep = keep
        self.monitor = monitor
        self.patience = patience
        self.mode: str | None = mode
        self.include_start = include_start
        self.keeps_last = False
        self.after_save: list[Callable[[int], None]] = []
        self._is_mode_guessed = False
        self._saved_at = time.monotonic()
        self._reset_progress()

    def _reset_progress(self) -> None:
        self.best: Score | None = None
        self._validations_since_best = 0
        self._validation_due = False
        self._has_begun = False
        self._step = 0  # The last step that has finished.
        self._checked_step = 0  # The last step for which it was decided whether a save is due.
        self._saved_step = 0
        self._ranked_step = 0  # The last step whose score was compared with the best.

    @property
    def state_key(self) -> str:
        """The key of the saved state. It is the same for subclasses, and whatever the settings."""
        return STATE_KEY

    @property
    def _files(self) -> CheckpointFiles:
        assert self.dirpath is not None
        return CheckpointFiles(self.dirpath)

    @property
    def best_model_path(self) -> str:
        """The path of the best checkpoint, by which Lightning resolves `ckpt_path="best"`."""
        return str(self._files.path("best")) if self.best else ""

    @property
    def last_model_path(self) -> str:
        """The path of the newest checkpoint."""
        return str(self._files.path("last")) if self._saved_step else ""

    def has_stalled(self, state: dict[str, Any]) -> bool:
        """Return whether a run in this saved state has used up the patience."""
        return self.patience is not None and state.get("stalled", 0) >= self.patience

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.dirpath = self.dirpath or Path(trainer.default_root_dir) / "checkpoints"
        if isinstance(pl_module, TextModule):
            self.monitor = self.monitor or pl_module.monitor
            declared_mode = pl_module.evaluation.mode_of(self.monitor)
        else:
            self.monitor = self.monitor or "eval_loss"
            declared_mode = None
        if self.mode and declared_mode and self.mode != declared_mode:
            raise ModelError(f"--checkpoint.mode {self.mode} would keep the worst {self.monitor}. Leave it out.")
        self.mode = self.mode or declared_mode
        if stage != "fit":
            return
        if self.mode is None:
            self.mode = mode_from_name(self.monitor)
        if self.mode is None:  # A run that an older release began goes on keeping the highest value.
            self.mode = "max"
            self._is_mode_guessed = True
        _refuse_stochastic_averaging(trainer)
        if trainer.global_step == 0:  # This callback may have served an earlier run in this process.
            self._reset_progress()
        if self.include_start and not trainer.fast_dev_run:  # type: ignore[attr-defined]
            self._validation_due = trainer.global_step == 0
            lightning_internals.validate_before_training(trainer, wanted=self._validation_due)

    def require_known_mode(self) -> None:
        """Refuse to begin a run whose best checkpoint might be its worst."""
        if self._is_mode_guessed:
            raise unknown_mode_error(str(self.monitor))

    # When to save.

    def _begin(self, trainer: Trainer) -> None:
        """Clear the folder for a new run, before it first saves."""
        if trainer.global_step == 0 and not self._has_begun:
            self.require_known_mode()
            _on_rank_zero(trainer, self._files.move_earlier_run_aside)
            self._has_begun = True

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._saved_at = time.monotonic()
        self._begin(trainer)
        self._validation_due = False  # Without validation data, none has come.

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        """Have the last step validated even off the schedule, or it could never be the best."""
        self._step = trainer.global_step
        if self._step == position.total_steps(trainer):
            trainer.should_stop = True  # Lightning validates before it stops.
        # That holds only in an epoch that is due for validation. The run may also be stopping because its time is up.
        if lightning_internals.is_stopping(trainer) and trainer.check_val_every_n_epoch:
            trainer.check_val_every_n_epoch = 1

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        """Save the step before, if it is due. Only now have its log and its validation been done."""
        if self._step <= self._checked_step:
            return
        self._checked_step = self._step
        # Each rank has its own clock, so they vote.
        if self._is_scheduled_step() or trainer.strategy.reduce_boolean_decision(self._is_overdue(), all=False):
            self.save(trainer)

    def _is_scheduled_step(self) -> bool:
        return self.every_n_steps is not None and self._step % self.every_n_steps == 0

    def _is_overdue(self) -> bool:
        return self.every_minutes is not None and time.monotonic() - self._saved_at >= 60 * self.every_minutes

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # A validation that was left over from before a resume runs as Lightning's sanity check.
        if trainer.state.fn != "fit" or (trainer.sanity_checking and not self._validation_due):
            return
        self._begin(trainer)
        metric = self.ranking_metric(trainer)
        if metric not in trainer.callback_metrics:
            self.save(trainer, validation_due=True)
            logged = ", ".join(name for name in trainer.callback_metrics if name != "step")
            raise ModelError(f"--checkpoint.monitor {metric} is not logged. Choose one of: {logged}.")
        self.rank_validation(trainer)

    def rank_validation(self, trainer: Trainer) -> None:
        """Rank this step by the validation scores that have just been logged, and save it. All ranks must call this."""
        metric = self.ranking_metric(trainer)
        loss_metric = "eval_loss"
        if metric.endswith(UNSEEN) and loss_metric + UNSEEN in trainer.callback_metrics:
            loss_metric += UNSEEN
        self._rank_and_save(trainer, metric, loss_metric)

    def ranking_metric(self, trainer: Trainer) -> str:
        """Return the monitor, or its twin over the rows that are not in the training data, where that is logged."""
        if self.best is not None and self.best.metric != WITHOUT_VALIDATION:
            return self.best.metric  # A run goes on as it began, since scores of two kinds cannot be compared.
        metric = str(self.monitor).removesuffix(UNSEEN)
        return metric + UNSEEN if metric + UNSEEN in trainer.callback_metrics else metric

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Rank the step by the epoch's mean training loss, if there is no validation data and the epoch is due."""
        if lightning_internals.has_validation_data(trainer) or self.keeps_last:
            return
        is_epoch_due = (trainer.current_epoch + 1) % (trainer.check_val_every_n_epoch or 1) == 0
        is_due = (trainer.is_last_batch and is_epoch_due) or self._step == position.total_steps(trainer)
        if is_due and WITHOUT_VALIDATION in trainer.callback_metrics:
            self._rank_and_save(trainer, metric=WITHOUT_VALIDATION, loss_metric=WITHOUT_VALIDATION)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Leave both `last.ckpt` and `best.ckpt`, however the run came to its end."""
        if self.best is None and self._step > 0:
            self.best = Score(step=self._step, metric=WITHOUT_VALIDATION, value=math.nan, loss=math.nan)
            self._write(trainer)
        self.save(trainer)

    def _rank_and_save(self, trainer: Trainer, metric: str, loss_metric: str) -> None:
        """Compare this step's score with the best, save the step, and stop the run if it has stalled."""
        score = Score(
            step=trainer.global_step,
            metric=metric,
            value=float(trainer.callback_metrics[metric]),
            loss=float(trainer.callback_metrics.get(loss_metric, math.inf)),
        )
        score = trainer.strategy.broadcast(score)
        mode = "min" if metric == WITHOUT_VALIDATION else self.mode
        former_best = self.best
        if former_best is not None and former_best.step == score.step:  # A rewind has had this step validated again.
            self.best = score
            self._validations_since_best = 0
        elif self.keeps_last or score.beats(former_best, mode):
            if former_best is not None and self.keep:
                _on_rank_zero(trainer, lambda: self._files.keep_former_best(former_best.step, score.step))
            self.best = score
            self._validations_since_best = 0
        else:
            self._validations_since_best += 1
        self._validation_due = False
        self._ranked_step = score.step
        self._write(trainer)
        if self.has_stalled(self.state_dict()):
            log.info("Stopping early: no better %s in %d validation(s).", metric, self._validations_since_best)
            trainer.should_stop = True

    # Saving.

    def save(self, trainer: Trainer, validation_due: bool = False) -> None:
        """Write `last.ckpt`, unless it is current. All ranks must call this, between two steps.

        With `validation_due`, a run that continues from it validates first.
        """
        if trainer.global_step > self._saved_step:
            self._validation_due = validation_due
            self._write(trainer)

    def _write(self, trainer: Trainer) -> None:
        checkpoint = lightning_internals.checkpoint_of(trainer)
        _on_rank_zero(trainer, lambda: self._write_files(checkpoint, trainer.global_step))
        self._saved_step = trainer.global_step
        self._saved_at = time.monotonic()

    def _write_files(self, checkpoint: dict[str, Any], step: int) -> None:
        is_numbered = self.keep != 0 and (self.every_n_steps is None or self._is_scheduled_step())
        best_step = None if self.best is None else self.best.step
        self._files.write(checkpoint, is_numbered=is_numbered, is_best=best_step == step)
        self._files.prune(step, keep=self.keep, best_step=best_step)
        for listener in self.after_save:
            listener(step)

    # Resuming.

    def state_dict(self) -> dict[str, Any]:
        """Return the state to save. It holds no paths, so that a run folder can be moved."""
        return {
            "best": asdict(self.best) if self.best else None,
            "stalled": self._validations_since_best,
            "judged_step": self._ranked_step,
            "validation_due": self._validation_due,
        }

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        """Restore the state, and make the files in this folder agree with it."""
        if trainer.state.fn != "fit":
            return
        step = checkpoint["global_step"]
        if step == 0:  # Lightning's tuner goes back to step 0 by loading a file.
            return
        state = checkpoint["callbacks"].get(STATE_KEY, {})
        self._step = step
        self._checked_step = step
        self._saved_step = step
        self._validations_since_best = state.get("stalled", 0)
        self._ranked_step = state.get("judged_step", 0)
        is_last_step = position.epochs(trainer) is not None and step == position.total_steps(trainer)
        self._validation_due = state.get("validation_due", False) or (is_last_step and self._ranked_step < step)

        source = Path(str(trainer.ckpt_path))
        recorded_best = best_in_state(state)
        self.best = _on_rank_zero(trainer, lambda: self._files.continue_from(source, step, recorded_best))
        was_validated = isinstance(pl_module, TextModule) and bool(Checkpoint.from_stored(checkpoint).module.scores)
        if self.best is None and was_validated:
            self._validation_due = True  # The best is lost, so these validated weights get the chance to be it.
        if self._validation_due or self.include_start:
            lightning_internals.validate_before_training(trainer, wanted=self._validation_due)
        if self.has_stalled(state):
            trainer.should_stop = True
