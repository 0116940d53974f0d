"""Stopping cleanly when the machine is about to be taken away."""

import logging
import os
import signal
import subprocess
import threading
import time
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.environments import SLURMEnvironment

from callbacks.best_checkpoint import BestCheckpoint
from callbacks.errors import Stopped
from lit_models.training import lightning_internals
from lit_models.training.ranks import from_all_ranks

log = logging.getLogger(__name__)

# A launcher passes a terminal's Ctrl-C on, so one key press can arrive twice.
_SECOND_PRESS_SECONDS = 2.0


def _requeue_signal(trainer: Trainer) -> int | None:
    environment = lightning_internals.cluster_of(trainer)
    return (
        environment.requeue_signal if isinstance(environment, SLURMEnvironment) and environment.auto_requeue else None
    )


def _requeue() -> None:
    array = os.environ.get("SLURM_ARRAY_JOB_ID")
    job = f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}" if array else os.environ["SLURM_JOB_ID"]
    try:
        subprocess.run(["scontrol", "requeue", job], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        log.warning("Could not requeue SLURM job %s (%s). Submit it again to continue.", job, error)


class Preemption(Callback):
    """On SIGTERM, Ctrl-C or SLURM's requeue signal, saves at the next step boundary and exits non-zero.

    Lightning's own handler exits 0, stops inside an accumulation window, and starts a collective
    from within the handler, which deadlocks DDP. This one only sets a flag; the ranks compare
    flags where they are all at the same point. A validation under way is dropped, and is run
    first when the run continues. The saving is done by the trainer's `BestCheckpoint`.
    """

    def __init__(self) -> None:
        self._received = 0
        self._received_at = 0.0

    def _note(self, signal_number: int, frame: Any) -> None:
        if not self._received:
            self._received, self._received_at = signal_number, time.monotonic()
        elif signal_number == signal.SIGINT and time.monotonic() - self._received_at > _SECOND_PRESS_SECONDS:
            raise Stopped(signal_number)

    def _stop_if_asked(self, trainer: Trainer, validation_due: bool = False) -> None:
        strategy, number = trainer.strategy, self._received
        if not strategy.reduce_boolean_decision(bool(number), all=False):
            return
        number = max(from_all_ranks(number, trainer))
        savers = [callback for callback in trainer.callbacks if isinstance(callback, BestCheckpoint)]  # type: ignore[attr-defined]
        savers = savers if trainer.state.fn == "fit" else []
        for saver in savers:
            saver.save(trainer, validation_due)
        if number == _requeue_signal(trainer) and trainer.is_global_zero:
            _requeue()
        self._received = 0
        raise Stopped(number, trainer.global_step if savers and trainer.global_step else None)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Replace the handlers that Lightning has just installed. It restores the older ones at the end."""
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT, _requeue_signal(trainer)):
                if number is not None:
                    signal.signal(number, self._note)

    on_validation_start = on_test_start = on_predict_start = on_train_start

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        """The boundary between two steps."""
        if batch_idx % trainer.accumulate_grad_batches == 0:
            self._stop_if_asked(trainer)

    def on_validation_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        """A validation can outlast the grace period, so it is not waited for."""
        self._stop_if_asked(trainer, validation_due=True)

    on_test_batch_start = on_predict_batch_start = on_validation_batch_start

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """A signal during the last step still has to end the process."""
        self._stop_if_asked(trainer)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """So does one during the last batch of an evaluation, whose results are written by now."""
        if stage != "fit":
            self._stop_if_asked(trainer)
