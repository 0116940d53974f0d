"""A run's position, which is one number: the optimiser steps done."""

import math
from typing import Protocol, runtime_checkable

from lightning import Trainer


@runtime_checkable
class _Planned(Protocol):
    def require_same_plan(self, state_dict: dict) -> None: ...


def steps_per_epoch(trainer: Trainer) -> int | None:
    """The length of an epoch, where the data module plans its steps."""
    data = vars(trainer).get("datamodule")  # Lightning sets it only once it runs.
    return data.steps_per_epoch if isinstance(data, _Planned) else None  # type: ignore[attr-defined]


def total_steps(trainer: Trainer) -> float:
    """The step at which the run ends, unless it is stopped early."""
    if (epoch := steps_per_epoch(trainer)) is None:
        return trainer.estimated_stepping_batches
    # estimated_stepping_batches would start the loader before a checkpoint is restored.
    by_epochs = math.inf if trainer.max_epochs in (None, -1) else (trainer.max_epochs or 0) * epoch
    return by_epochs if trainer.max_steps == -1 else min(by_epochs, trainer.max_steps)
