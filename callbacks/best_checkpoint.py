"""The checkpoints of a run: the last, the best, and some in between."""

import logging
import math
import re
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint as LightningCheckpoint
from lightning.pytorch.callbacks import StochasticWeightAveraging

from callbacks.best_score import STATE_KEY, WITHOUT_VALIDATION, Score, best_in_state, is_better_lower
from callbacks.checkpoint_files import CheckpointFiles
from callbacks.errors import SaveError
from lit_models import ModelError, TextModule
from lit_models.loading.checkpoint_content import Checkpoint
from lit_models.metrics.verdict import UNSEEN
from lit_models.training import lightning_internals, position

log = logging.getLogger(__name__)

# A monitor whose direction nobody has declared is known by its name: as a score to raise, or as an error.
_SCORE_NAME = re.compile(
    r"(?i)(^|[_/])(acc(uracy)?|f\d|f_?beta|precision|recall|match|em|mcc|au(ro)?c|bleu|chrf|rouge\w*|meteor|pearson"
    r"|spearman|r2|mrr|ndcg)($|_)"
)
_ERROR_NAME = re.compile(
    r"(?i)(^|[_/])(r?ms?l?e|s?map?e|[wct]er|nll|ppl|ece|brier|err(ors?)?|perplexity|dist(ance)?|entropy|cost)($|_)"
)


class BestCheckpoint(LightningCheckpoint):
    """Keeps `last.ckpt` current and `best.ckpt` at the best validation, and stops a run that has stalled.

    A step is saved only once all that belongs to it is done: its log, and its validation if it has
    one. That is why a save that falls due waits for the next hook after the step's last batch.

    Attributes:
        best: The best score so far.
        after_save: Called on rank 0 with the step, after each save.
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
    ) -> None:
        """Checkpoints are written at each validation, and as often as is asked here.

        Args:
            dirpath: The folder. By default `checkpoints` in the trainer's `default_root_dir`.
            every_n_steps: Also save every so many optimiser steps.
            every_minutes: Also save when the last save is this old. null turns it off.
            keep: Keep this many step-N.ckpt files, or all with -1. They are written every_n_steps,
                or else at each save.
            monitor: The metric that picks the best checkpoint. By default the task's own. Where validation
                rows are also in the training data, it is taken over the other rows.
            patience: Stop after this many validations in a row without a new best.
            mode: Whether a lower or a higher monitor is better, where the task does not declare that.
        """
        for name, value in (("every_n_steps", every_n_steps), ("every_minutes", every_minutes), ("patience", patience)):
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
        self.best: Score | None = None
        self.after_save: list[Callable[[int], None]] = []
        self._is_guess = False
        self._stalled = 0
        self._validation_due = False
        self._step = self._settled_step = self._saved_step = self._judged_step = 0
        self._saved_at = time.monotonic()

    @property
    def state_key(self) -> str:
        """The same for subclasses, and whatever the settings."""
        return STATE_KEY

    @property
    def _files(self) -> CheckpointFiles:
        assert self.dirpath is not None
        return CheckpointFiles(self.dirpath)

    @property
    def best_model_path(self) -> str:
        """Lets Lightning resolve `ckpt_path="best"`."""
        return str(self._files.path("best")) if self.best else ""

    @property
    def last_model_path(self) -> str:
        """The newest checkpoint."""
        return str(self._files.path("last")) if self._saved_step else ""

    def has_stalled(self, state: dict[str, Any]) -> bool:
        """Whether a run in this state has used up the patience."""
        return self.patience is not None and state.get("stalled", 0) >= self.patience

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.dirpath = self.dirpath or Path(trainer.default_root_dir) / "checkpoints"
        self.monitor = self.monitor or (pl_module.monitor if isinstance(pl_module, TextModule) else "eval_loss")
        declared = pl_module.mode_of(self.monitor) if isinstance(pl_module, TextModule) else None
        if self.mode and declared and self.mode != declared:
            raise ModelError(f"--checkpoint.mode {self.mode} would keep the worst {self.monitor}. Leave it out.")
        if stage == "fit" and not (self.mode or declared):
            declared = self._mode_by_name(self.monitor)
        self.mode = self.mode or declared
        if stage == "fit" and any(isinstance(each, StochasticWeightAveraging) for each in trainer.callbacks):  # type: ignore[attr-defined]
            raise ModelError(
                "StochasticWeightAveraging sets its weights after the last validation, so no checkpoint would hold "
                "them. Use WeightAveraging or EMAWeightAveraging, whose average is validated and saved."
            )
        if stage == "fit" and not trainer.global_step:  # It may have served an earlier run in this process.
            self.best, self._stalled, self._validation_due = None, 0, False
            self._step = self._settled_step = self._saved_step = self._judged_step = 0

    def _mode_by_name(self, monitor: str) -> str:
        """Read a monitor's direction from its name. An older release's run keeps the highest of any other."""
        if is_better_lower(monitor):
            return "min"
        if _ERROR_NAME.search(monitor):
            raise self._undeclared()
        self._is_guess = not _SCORE_NAME.search(monitor)
        return "max"

    def _undeclared(self) -> ModelError:
        return ModelError(
            f"Nothing says whether a higher or a lower {self.monitor} is better. "
            "Give --checkpoint.mode min or max, or list it in the scores of the task's spec."
        )

    def require_known_mode(self) -> None:
        """Refuse to begin a run whose best checkpoint might be its worst."""
        if self._is_guess:
            raise self._undeclared()

    # When to save.

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._saved_at = time.monotonic()
        if not trainer.global_step:
            self.require_known_mode()
            self._on_rank_zero(trainer, self._files.move_earlier_run_aside)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        """Have the last step validated even off the schedule, or it could never be the best."""
        self._step = trainer.global_step
        if self._step == position.total_steps(trainer):
            trainer.should_stop = True  # Lightning validates before it stops.
        if lightning_internals.is_stopping(trainer):  # Also where the time is up.
            trainer.check_val_every_n_epoch = trainer.check_val_every_n_epoch and 1

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        """Save the step before, if it is due."""
        if self._step > self._settled_step:
            self._settled_step = self._step
            overdue = self.every_minutes is not None and time.monotonic() - self._saved_at >= 60 * self.every_minutes
            if self._on_schedule() or trainer.strategy.reduce_boolean_decision(overdue, all=False):
                self.save(trainer)

    def _on_schedule(self) -> bool:
        return self.every_n_steps is not None and self._step % self.every_n_steps == 0

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit" or (trainer.sanity_checking and not self._validation_due):
            return
        metric = self._ranking_metric(trainer)
        if metric not in trainer.callback_metrics:
            self.save(trainer, validation_due=True)
            logged = ", ".join(name for name in trainer.callback_metrics if name != "step")
            raise ModelError(f"--checkpoint.monitor {metric} is not logged. Choose one of: {logged}.")
        loss = "eval_loss"
        if metric.endswith(UNSEEN) and loss + UNSEEN in trainer.callback_metrics:
            loss += UNSEEN
        self._judge(trainer, metric, loss)

    def _ranking_metric(self, trainer: Trainer) -> str:
        """Return the monitor, or its twin over the rows that are not in the training data, where that is logged."""
        if self.best is not None and self.best.metric != WITHOUT_VALIDATION:
            return self.best.metric  # A run goes on as it began, since scores of two kinds cannot be compared.
        whole = str(self.monitor).removesuffix(UNSEEN)
        return whole + UNSEEN if whole + UNSEEN in trainer.callback_metrics else whole

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Without validation data, the epoch's mean training loss decides."""
        validates = lightning_internals.has_validation_data(trainer)
        whole = trainer.is_last_batch or self._step == position.total_steps(trainer)
        if not validates and whole and WITHOUT_VALIDATION in trainer.callback_metrics:
            self._judge(trainer, WITHOUT_VALIDATION, WITHOUT_VALIDATION)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Leave both files, however the run came to its end."""
        if self.best is None and self._step:
            self.best = Score(self._step, WITHOUT_VALIDATION, math.nan, math.nan)
            self._write(trainer)
        self.save(trainer)

    def _judge(self, trainer: Trainer, metric: str, loss: str) -> None:
        values = trainer.callback_metrics
        score = Score(trainer.global_step, metric, float(values[metric]), float(values.get(loss, math.inf)))
        score = trainer.strategy.broadcast(score)
        mode = "min" if metric == WITHOUT_VALIDATION else self.mode
        former = self.best
        if former is not None and former.step == score.step:  # A rewind has had this step validated again.
            self.best = score
            self._stalled = 0
        elif score.beats(former, mode):
            if former is not None and self.keep:
                self._on_rank_zero(trainer, lambda: self._files.keep_former_best(former.step, score.step))
            self.best = score
            self._stalled = 0
        else:
            self._stalled += 1
        self._validation_due, self._judged_step = False, score.step
        self._write(trainer)
        if self.has_stalled(self.state_dict()):
            log.info("Stopping early: no better %s in %d validation(s).", metric, self._stalled)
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
        self._on_rank_zero(trainer, lambda: self._write_files(checkpoint, trainer.global_step))
        self._saved_step, self._saved_at = trainer.global_step, time.monotonic()

    def _write_files(self, checkpoint: dict[str, Any], step: int) -> None:
        is_numbered = self.keep != 0 and (self.every_n_steps is None or self._on_schedule())
        best_step = None if self.best is None else self.best.step
        self._files.write(checkpoint, is_numbered, is_best=best_step == step)
        self._files.prune(step, self.keep, best_step)
        for listener in self.after_save:
            listener(step)

    @staticmethod
    def _on_rank_zero(trainer: Trainer, work: Callable[[], Any]) -> Any:
        """Run on rank 0 and give all ranks the outcome, so that none is left waiting after a failure."""
        outcome = None
        if trainer.is_global_zero:
            try:
                outcome = work()
            except SaveError as error:
                outcome = error
        if isinstance(outcome := trainer.strategy.broadcast(outcome), SaveError):
            raise outcome
        return outcome

    # Resuming.

    def state_dict(self) -> dict[str, Any]:
        """No paths, so that a run folder can be moved."""
        return {
            "best": self.best and asdict(self.best),
            "stalled": self._stalled,
            "judged_step": self._judged_step,
            "validation_due": self._validation_due,
        }

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        """Take up the state, and make the files in this folder agree with it."""
        if trainer.state.fn != "fit" or not checkpoint["global_step"]:  # The tuner goes back to step 0 by a file.
            return
        state = checkpoint["callbacks"].get(STATE_KEY, {})
        self._step = self._settled_step = self._saved_step = checkpoint["global_step"]
        self._stalled = state.get("stalled", 0)
        self._judged_step = state.get("judged_step", 0)
        planned = position.epochs(trainer) is not None
        ends_unjudged = planned and self._judged_step < self._step == position.total_steps(trainer)
        self._validation_due = state.get("validation_due", False) or ends_unjudged
        source = Path(str(trainer.ckpt_path))
        recorded = best_in_state(state)
        self.best = self._on_rank_zero(trainer, lambda: self._files.continue_from(source, self._step, recorded))
        is_validated = isinstance(pl_module, TextModule) and Checkpoint.from_stored(checkpoint).module.scores
        if self.best is None and is_validated:
            self._validation_due = True  # The best is lost, so these validated weights get the chance to be it.
        if self._validation_due:
            lightning_internals.validate_before_training(trainer, True)
        if self.has_stalled(state):
            trainer.should_stop = True
