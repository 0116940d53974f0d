"""A run's position, which is one number: the optimiser steps done."""

import logging
import math
from typing import Any, Protocol, runtime_checkable

from lightning import Trainer

from lit_models.training import lightning_internals

log = logging.getLogger(__name__)


class Epochs(Protocol):
    """How the steps of a planned run fall into epochs."""

    def plan_steps_before(self, epoch: int) -> int: ...

    def steps_before(self, epoch: int) -> int: ...

    def locate(self, step: int) -> tuple[int, int]: ...

    def tokens_between(self, first_step: int, last_step: int) -> int: ...


@runtime_checkable
class _Planned(Protocol):
    def epoch_plan(self) -> Epochs: ...

    def load_state_dict(self, state_dict: Any) -> None: ...


def epochs(trainer: Trainer) -> Epochs | None:
    """Return how the run's steps fall into epochs, or None where the loader is a user's own."""
    data = vars(trainer).get("datamodule")  # Lightning sets it only once it runs.
    return data.epoch_plan() if isinstance(data, _Planned) else None


def restore_plan(trainer: Trainer, stored: dict[str, Any]) -> None:
    """Give the data module its part of a checkpoint now.

    Lightning restores it only after the module, which needs to know where the epochs of a later stage begin.
    """
    data = vars(trainer).get("datamodule")
    state = stored.get(type(data).__qualname__)
    if isinstance(data, _Planned) and state:
        data.load_state_dict(state)


def tokens_before(trainer: Trainer, step: int) -> int | None:
    """Count the tokens of a run's first steps. Return None where the loader is a user's own."""
    plan = epochs(trainer)
    return None if plan is None else plan.tokens_between(0, step)


def total_steps(trainer: Trainer) -> float:
    """Return the step at which the run ends, unless it is stopped early. This starts a user's own loader."""
    plan = epochs(trainer)
    if plan is None:
        estimate = trainer.estimated_stepping_batches
        return math.inf if estimate < 0 else estimate
    limits = [math.inf]
    if trainer.max_epochs is not None and trainer.max_epochs != -1:
        limits.append(plan.steps_before(trainer.max_epochs))
    if trainer.max_steps != -1:
        limits.append(trainer.max_steps)
    return min(limits)


def seek(trainer: Trainer, step: int) -> bool:
    """Put a run after `step` steps, if it is one that a data module has planned. Return whether it is."""
    plan = epochs(trainer)
    if plan is None:
        return False
    epoch, steps_into_epoch = plan.locate(step)
    lightning_internals.seek(trainer, step, epoch, steps_into_epoch, plan.plan_steps_before(epoch))
    return True


def begin_training(trainer: Trainer) -> None:
    """Have a planned run start where `seek` has put it, and validate only between its steps."""
    if epochs(trainer) is not None:
        _validate_between_steps(trainer)
        lightning_internals.enter_mid_epoch(trainer)


def _validate_between_steps(trainer: Trainer) -> None:
    """Round `val_check_interval` to whole steps. Lightning counts batches, and could validate twice in a step."""
    batches = trainer.val_check_batch
    accumulation = trainer.accumulate_grad_batches
    if not isinstance(batches, int) or batches % accumulation == 0:
        return
    steps = max(1, batches // accumulation)
    trainer.val_check_batch = steps * accumulation
    if isinstance(trainer.val_check_interval, int):
        log.warning("val_check_interval %d ends within a step, and is taken as %d step(s).", batches, steps)
