"""One progress bar over the whole run, in optimiser steps."""

import logging
import math
import time
from typing import Any

import numpy as np
from lightning import Trainer
from lightning.pytorch.callbacks import ProgressBar, Timer

from lit_models import TextModule
from lit_models.metrics.evaluation import is_real_evaluation
from lit_models.metrics.verdict import UNSEEN
from lit_models.training import position
from lit_runner import console
from lit_runner.bar import Bar

log = logging.getLogger(__name__)


def seconds_allowed(trainer: Trainer) -> float | None:
    """Return how much of `--trainer.max_time` is left, or None without such a limit."""
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, Timer):
            return callback.time_remaining()
    return None


def _loss_and_epoch(module: TextModule) -> list[str]:
    # Reading from a device would stall it, so there the loss is the one last logged.
    loss = module.steps.losses.latest if module.device.type == "cpu" else module.steps.logged_loss
    epoch = f"epoch {module.current_epoch + 1}"
    return [epoch] if loss is None else [f"loss {loss:.3f}", epoch]


def _leading_score(trainer: Trainer, module: TextModule, scores: dict[str, float]) -> str | None:
    """Write the score that picks the best checkpoint, if it is among `scores`."""
    monitor = getattr(trainer.checkpoint_callback, "monitor", None) or module.monitor
    for name in (monitor + UNSEEN, monitor):
        if name in scores:
            return console.scores({name: scores[name]})
    return None


class StepProgress(ProgressBar):
    """Shows the steps of the whole run. Lightning's bar counts an epoch's batches, and cannot tell when the run ends.

    An evaluation during a run is shown on the run's bar. Any other has a bar of its own.
    """

    def __init__(self) -> None:
        super().__init__()
        self._enabled = True
        self._bar: Bar | None = None
        self._step = 0
        self._total_steps = math.inf
        self._latest_score: str | None = None
        self._is_bar_of_evaluation = False
        self._activity = ""
        self._batches_done = 0
        self._batch_count = math.inf

    def disable(self) -> None:
        """Show nothing. Lightning calls this on all ranks but the first."""
        self._enabled = False

    def enable(self) -> None:
        self._enabled = True

    def close(self) -> None:
        """Wipe the bar off the screen."""
        if self._bar is not None:
            self._bar.close()
        self._bar = None
        self._is_bar_of_evaluation = False

    def time_left(self) -> str:
        """Return a sentence on how long the rest will take, for a log that has no bar to say so."""
        time_left = None if self._bar is None or self._bar.is_drawn else self._bar.time_left()
        return f" About {time_left} left." if time_left else ""

    def note(self, text: str) -> None:
        """Log a score on the way to the result. A terminal has the bar instead."""
        if self._bar is None or not self._bar.is_drawn:
            log.info("%s.%s", text, self.time_left())

    # Training.

    def setup(self, trainer: Trainer, pl_module: TextModule, stage: str) -> None:
        """Open the bar before the module sets itself up, since fitting a head can take a while."""
        super().setup(trainer, pl_module, stage)
        if stage != "fit":
            return
        if self._bar is None:
            self._bar = Bar("Training", is_shown=self._enabled)
        self._latest_score = None
        self._prepare_bar(self._bar)
        self._bar.redraw(["getting ready"])

    def _prepare_bar(self, bar: Bar) -> None:
        """Set up the bar for a run that has yet to learn its first step."""

    def _place_bar(self, bar: Bar, trainer: Trainer) -> None:
        """Set up the bar for a run that is about to take its first step."""
        bar.total = self._total_steps
        seconds = seconds_allowed(trainer)
        if seconds is not None:
            bar.deadline = time.monotonic() + seconds

    def _position(self) -> float:
        """Return how far the work is, in the bar's unit."""
        return self._step

    def on_train_start(self, trainer: Trainer, pl_module: TextModule) -> None:
        assert self._bar is not None
        self._step = trainer.global_step
        self._total_steps = position.total_steps(trainer)
        self._place_bar(self._bar, trainer)
        self._bar.begin_stretch(self._position())

    def on_train_batch_end(self, trainer: Trainer, pl_module: TextModule, *_: Any) -> None:
        """Count a step. Callbacks run before the module closes the step, so the loss shown is of the one before."""
        if self._bar is None or trainer.global_step == self._step:
            return
        self._step = trainer.global_step
        self._bar.move_to(self._position())
        if self._bar.is_due():
            self._bar.show(self._training_details(pl_module))

    def _training_details(self, module: TextModule) -> list[str]:
        score = [self._latest_score] if self._latest_score else []
        step = f"step {self._step:,}"
        if not math.isinf(self._total_steps):
            step += f" of {int(self._total_steps):,}"
        return [*score, *_loss_and_epoch(module), step]

    def teardown(self, trainer: Trainer, pl_module: TextModule, stage: str) -> None:
        self._end_run()

    def on_exception(self, trainer: Trainer, pl_module: TextModule, exception: BaseException) -> None:
        self._end_run()

    def _end_run(self) -> None:
        self.close()

    # Validating, testing and predicting.

    def _begin_evaluation(self, activity: str, batch_counts: Any) -> None:
        self._activity = activity
        self._batches_done = 0
        self._batch_count = float(np.sum(batch_counts))
        if self._bar is None:
            self._bar = Bar(activity.capitalize(), self._batch_count, is_shown=self._enabled)
            self._is_bar_of_evaluation = True
        self._bar.redraw(self._evaluation_details())

    def _count_batch(self) -> None:
        assert self._bar is not None
        self._batches_done += 1
        if self._is_bar_of_evaluation:
            self._bar.move_to(self._batches_done)
        if self._bar.is_due():
            self._bar.show(self._evaluation_details())

    def _evaluation_details(self) -> list[str]:
        batches = f"{self._batches_done:,}"
        if not math.isinf(self._batch_count):
            batches += f" of {int(self._batch_count):,}"
        if self._is_bar_of_evaluation:
            return [f"{batches} batches"]
        return [self._activity, f"{batches} batches"]

    def _end_evaluation(self) -> None:
        if self._is_bar_of_evaluation:
            self.close()

    def on_validation_start(self, trainer: Trainer, pl_module: TextModule) -> None:
        batches = trainer.num_sanity_val_batches if trainer.sanity_checking else trainer.num_val_batches
        self._begin_evaluation("validating", batches)

    def on_validation_batch_end(self, trainer: Trainer, pl_module: TextModule, *_: Any) -> None:
        self._count_batch()

    def on_validation_end(self, trainer: Trainer, pl_module: TextModule) -> None:
        """Keep the leading score for the bar, and give a log all the scores."""
        self._end_evaluation()
        if not self._enabled or trainer.state.fn != "fit" or not is_real_evaluation(trainer):
            return
        scores: Any = {name: value for name, value in trainer.callback_metrics.items() if name.startswith("eval_")}
        self._latest_score = _leading_score(trainer, pl_module, scores)
        self.note(f"Step {trainer.global_step:,}: {console.scores(scores)}")

    def on_test_start(self, trainer: Trainer, pl_module: TextModule) -> None:
        self._begin_evaluation("testing", trainer.num_test_batches)

    def on_test_batch_end(self, trainer: Trainer, pl_module: TextModule, *_: Any) -> None:
        self._count_batch()

    def on_test_end(self, trainer: Trainer, pl_module: TextModule) -> None:
        self._end_evaluation()

    def on_predict_start(self, trainer: Trainer, pl_module: TextModule) -> None:
        self._begin_evaluation("predicting", trainer.num_predict_batches)

    def on_predict_batch_end(self, trainer: Trainer, pl_module: TextModule, *_: Any) -> None:
        self._count_batch()

    def on_predict_end(self, trainer: Trainer, pl_module: TextModule) -> None:
        self._end_evaluation()
