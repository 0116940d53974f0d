"""Raises a trainer's accumulation, which splits a step into smaller batches and does not change its gradient."""

import logging
import math
from weakref import WeakSet

import numpy as np
from lightning import Trainer

from datamodules.batching.examples import Examples
from datamodules.batching.plan import Plan

log = logging.getLogger(__name__)

_SAMPLED_STEPS = 128
_USUAL_LIMIT = 512
_trainers_with_set_accumulation: WeakSet[Trainer] = WeakSet()
"""`setup` runs again after a tuner, a checkpoint or `--fit_memory`, and must not multiply their accumulation again."""


def set_accumulation(trainer: Trainer, accumulation: int, steps_per_epoch: int) -> None:
    """Set the accumulation before a `fit`, and keep the trainer's other options at the same steps."""
    # Lightning counts these two in batches, and not in steps.
    if isinstance(trainer.limit_train_batches, int) and trainer.limit_train_batches > 0:
        trainer.limit_train_batches = steps_per_epoch * accumulation
    if isinstance(trainer.val_check_interval, int):
        steps_between = max(1, trainer.val_check_interval // trainer.accumulate_grad_batches)
        trainer.val_check_interval = steps_between * accumulation
    trainer.accumulate_grad_batches = accumulation
    _trainers_with_set_accumulation.add(trainer)


def make_room_for_windows(trainer: Trainer, examples: Examples, plan: Plan, limit: int, steps_per_epoch: int) -> None:
    """Split steps of long documents, so that a batch has about as many tokens as it would with truncated ones."""
    step_size = min(plan.batch_size, plan.size)
    if trainer in _trainers_with_set_accumulation or examples.most_windows(step_size) == step_size:
        return
    steps = np.unique(np.linspace(0, plan.steps_per_epoch - 1, _SAMPLED_STEPS).astype(int))
    most_tokens = max(examples.sizes(plan.examples(0, step), epoch=0)[:, 0].sum() for step in steps.tolist())
    factor = math.ceil(most_tokens / (plan.batch_size * max(limit, _USUAL_LIMIT)))
    # With this much accumulation a batch has one document, so that more would not help.
    accumulation = min(factor * trainer.accumulate_grad_batches, math.ceil(step_size / trainer.world_size))
    if accumulation > trainer.accumulate_grad_batches:
        set_accumulation(trainer, accumulation, steps_per_epoch)
        if trainer.is_global_zero:
            log.info("The documents are long, so each step is split into %d batches to save memory.", accumulation)
