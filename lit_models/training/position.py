"""A run's position, which is one number: the optimiser steps done."""

import math

from lightning import Trainer


def steps_per_epoch(trainer: Trainer) -> int | None:
    """The length of an epoch, where the data module plans its steps."""
    return getattr(getattr(trainer, "datamodule", None), "steps_per_epoch", None)


def total_steps(trainer: Trainer) -> float:
    """The step at which the run ends, unless it is stopped early."""
    if (epoch := steps_per_epoch(trainer)) is None:
        return trainer.estimated_stepping_batches
    # estimated_stepping_batches would start the loader before a checkpoint is restored.
    by_epochs = math.inf if trainer.max_epochs in (None, -1) else (trainer.max_epochs or 0) * epoch
    return by_epochs if trainer.max_steps == -1 else min(by_epochs, trainer.max_steps)


def seek(trainer: Trainer, step: int, epoch_steps: int) -> None:
    """Set Lightning's counters as if `step` steps had just been run with today's accumulation.

    The counters in a checkpoint count batches, so they are wrong once accumulation changes, and
    what Lightning makes of them depends on the hook that saved them: it can skip a validation or
    lose an epoch.
    """
    epochs, into_epoch = divmod(step, epoch_steps)
    loop = trainer.fit_loop.epoch_loop
    optimizer_progress = loop.automatic_optimization.optim_progress.optimizer.step
    for progress in (trainer.fit_loop.epoch_progress, loop.batch_progress, optimizer_progress):
        progress.reset()
    trainer.fit_loop.epoch_progress.increment_by(epochs)
    loop.batch_progress.total.increment_by(step * trainer.accumulate_grad_batches)
    loop.batch_progress.current.increment_by(into_epoch * trainer.accumulate_grad_batches)
    optimizer_progress.increment_by(step)
    loop._batches_that_stepped = step


def enter_mid_epoch(trainer: Trainer) -> None:
    """Keep Lightning from zeroing the batch counter that `seek` set, as it does when an epoch starts."""
    loop = trainer.fit_loop.epoch_loop
    if loop.batch_progress.current.ready:
        loop._restarting = True
        loop._batches_that_stepped -= 1  # A restarting loop adds one.
