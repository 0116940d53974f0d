"""Plain Python values, from every process of a run."""

from typing import Any

import torch.distributed
from lightning import Trainer


def from_all_ranks(value: Any, trainer: Trainer) -> list[Any]:
    """Each rank's `value`, in order of rank. All ranks must call this. Lightning gathers only tensors."""
    values = [value] * trainer.world_size
    if len(values) > 1:
        torch.distributed.all_gather_object(values, value)
    return values
