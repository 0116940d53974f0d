"""Stopping cleanly when the machine is about to be taken away."""

import signal
import threading
import time
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.environments import SLURMEnvironment

from callbacks import slurm
from callbacks.best_checkpoint import BestCheckpoint
from callbacks.errors import Stopped
from lit_models.metrics.gathering import from_all_ranks
from lit_models.training import lightning_internals

# A launcher passes a terminal's Ctrl-C on, so one key press can arrive twice.
_SECOND_PRESS_SECONDS = 2.0


def _requeue_signal(trainer: Trainer) -> int | None:
    """Return the signal by which SLURM asks for the job to be requeued, if this is such a job."""
    environment = lightning_internals.cluster_of(trainer)
    if isinstance(environment, SLURMEnvironment) and environment.auto_requeue:
        return environment.requeue_signal
    return None


class Preemption(Callback):
    """Saves a checkpoint and exits when the process gets SIGTERM, Ctrl-C or SLURM's signal to requeue.

    The step that is under way is finished first, and then `Stopped` is raised. A validation that is under way is
    dropped, and is done first when the run continues. A second Ctrl-C exits at once, without saving. The trainer needs
    a `BestCheckpoint`, which does the saving.
    """

    def __init__(self) -> None:
        self._signal_number = 0  # No signal has arrived.
        self._received_at = 0.0

    def _handle_signal(self, signal_number: int, frame: Any) -> None:
        """Note the first signal. A second Ctrl-C stops the run at once, without saving."""
        if not self._signal_number:
            self._signal_number = signal_number
            self._received_at = time.monotonic()
        elif signal_number == signal.SIGINT and time.monotonic() - self._received_at > _SECOND_PRESS_SECONDS:
            raise Stopped(signal_number)

    def _install_handlers(self, trainer: Trainer) -> None:
        """Replace the handlers that Lightning has just installed. It restores the older ones at the end.

        Lightning's own handler exits with 0, stops within a step's accumulation, and starts a collective from within
        the handler, which deadlocks DDP. Ours only sets a flag, which the ranks compare when all are at the same point.
        """
        if threading.current_thread() is not threading.main_thread():
            return
        for signal_number in (signal.SIGTERM, signal.SIGINT, _requeue_signal(trainer)):
            if signal_number is not None:
                signal.signal(signal_number, self._handle_signal)

    def _stop_if_asked(self, trainer: Trainer, validation_due: bool = False) -> None:
        """Save and raise `Stopped` if any rank has had a signal. All ranks must call this."""
        signal_number = self._signal_number
        if not trainer.strategy.reduce_boolean_decision(bool(signal_number), all=False):
            return
        signal_number = max(from_all_ranks(signal_number, trainer))
        saved_step = None
        if trainer.state.fn == "fit":
            for callback in trainer.callbacks:  # type: ignore[attr-defined]
                if isinstance(callback, BestCheckpoint):
                    callback.save(trainer, validation_due)
                    saved_step = trainer.global_step or None
        if signal_number == _requeue_signal(trainer) and trainer.is_global_zero:
            slurm.requeue()
        self._signal_number = 0
        raise Stopped(signal_number, saved_step)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._install_handlers(trainer)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._install_handlers(trainer)

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._install_handlers(trainer)

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._install_handlers(trainer)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        """Stop only between two steps, and not within a step's accumulation."""
        if batch_idx % trainer.accumulate_grad_batches == 0:
            self._stop_if_asked(trainer)

    def on_validation_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        """Stop within a validation, since it can outlast the grace period."""
        self._stop_if_asked(trainer, validation_due=True)

    def on_test_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self._stop_if_asked(trainer)

    def on_predict_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self._stop_if_asked(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """End the process after a signal that came during the last step."""
        self._stop_if_asked(trainer)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """End the process after a signal during the last save, or an evaluation's last batch. Both are written."""
        self._stop_if_asked(trainer)
