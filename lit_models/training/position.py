"""A run's position, which is one number: the optimiser steps done."""

import logging
import math
from typing import Protocol, runtime_checkable

from lightning import Trainer

from lit_models.training import lightning_internals

log = logging.getLogger(__name__)


class Epochs(Protocol):
    """How the steps of a planned run fall into epochs, each of `length` batches for each accumulation step."""

    @property
    def length(self) -> int: ...

    def steps_before(self, epoch: int) -> int: ...

    def locate(self, step: int) -> tuple[int, int]: ...


@runtime_checkable
class _Planned(Protocol):
    def epoch_plan(self) -> Epochs: ...


def epochs(trainer: Trainer) -> Epochs | None:
    """None where the loader is a user's own."""
    data = vars(trainer).get("datamodule")  # Lightning sets it only once it runs.
    return data.epoch_plan() if isinstance(data, _Planned) else None


def total_steps(trainer: Trainer) -> float:
    """The step at which the run ends, unless it is stopped early. For a user's own loader, this starts it."""
    if (planned := epochs(trainer)) is None:
        estimate = trainer.estimated_stepping_batches
        return math.inf if estimate < 0 else estimate
    by_epochs = math.inf if trainer.max_epochs in (None, -1) else planned.steps_before(trainer.max_epochs or 0)
    return by_epochs if trainer.max_steps == -1 else min(by_epochs, trainer.max_steps)


def seek(trainer: Trainer, step: int) -> bool:
    """Put a planned run after `step` steps. Returns whether it is planned."""
    if (planned := epochs(trainer)) is not None:
        lightning_internals.seek(trainer, step, *planned.locate(step), planned.length)
    return planned is not None


def validate_between_steps(trainer: Trainer) -> None:
    """Lightning counts `val_check_interval` in batches, and would validate the same weights twice within a step."""
    batches, accumulation = trainer.val_check_batch, trainer.accumulate_grad_batches
    if isinstance(batches, int) and batches % accumulation and epochs(trainer):
        trainer.val_check_batch = (steps := max(1, batches // accumulation)) * accumulation
        if isinstance(trainer.val_check_interval, int):
            log.warning("val_check_interval %d ends within a step, and is taken as %d step(s).", batches, steps)
