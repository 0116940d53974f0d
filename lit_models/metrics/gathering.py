"""Collects what each device has found. Lightning's own `all_gather` takes only tensors of one shape."""

import pickle
from typing import Any, Generic, TypeVar

import numpy as np
import torch
import torch.distributed
from lightning import Trainer
from lightning.pytorch.strategies import Strategy
from torch import Tensor

Value = TypeVar("Value")


def _gather_tensor(tensor: Tensor, strategy: Strategy) -> Tensor:
    """Return a row for each rank's 1-D tensor. XLA's `all_gather` joins them end to end, where others stack them."""
    return strategy.all_gather(tensor.to(strategy.root_device)).cpu().reshape(-1, len(tensor))


def _gather_pickled(value: Any, strategy: Strategy) -> list[Any]:
    """Send a value through the devices, as a tensor of its pickled bytes."""
    content = pickle.dumps(value)
    lengths = _gather_tensor(torch.tensor([len(content)], dtype=torch.int32), strategy).flatten().tolist()
    # Pad to the next power of two, because XLA compiles once for each size.
    size = max(4, 2 ** max(lengths).bit_length())
    as_int32 = np.frombuffer(content.ljust(size, b"\0"), dtype=np.int32)
    gathered = _gather_tensor(torch.tensor(as_int32), strategy)
    return [pickle.loads(row.numpy().tobytes()[:length]) for row, length in zip(gathered, lengths, strict=True)]


def from_all_ranks(value: Any, trainer: Trainer | Strategy) -> list[Any]:
    """Return each rank's `value`, in the order of the ranks. All ranks must call this."""
    world_size = getattr(trainer, "world_size", 1)
    if world_size == 1:
        return [value]
    if torch.distributed.is_initialized():
        values = [None] * world_size
        torch.distributed.all_gather_object(values, value)
        return values
    # Lightning's own XLA strategy starts no process group.
    strategy = trainer.strategy if isinstance(trainer, Trainer) else trainer
    return _gather_pickled(value, strategy)


class EvenSample(Generic[Value]):
    """Keeps a value for each example of a split, or for evenly spaced examples if there are more than `size`.

    Attributes:
        values: The values that are kept, by the index of their example.
    """

    def __init__(self, size: int = 1) -> None:
        self.size = max(1, size)
        self.values: dict[int, Value] = {}
        self._stride = 1

    def add(self, index: int, value: Value) -> None:
        """Offer the value of the example at `index`. The order in which the examples come does not matter."""
        # This is the smallest power of two that keeps at most `size` of the examples up to `index`.
        stride = 2 ** (index // self.size).bit_length()
        if stride > self._stride:
            self._stride = stride
            self.values = {key: kept for key, kept in self.values.items() if key % stride == 0}
        if index % self._stride == 0:
            self.values[index] = value

    def gather(self, trainer: Trainer) -> dict[int, Value]:
        """Return the values of all devices, by ascending index. All devices must call this."""
        by_rank = from_all_ranks((self._stride, self.values), trainer)
        stride = max(rank_stride for rank_stride, _ in by_rank)
        merged = {index: value for _, values in by_rank for index, value in values.items() if index % stride == 0}
        return {index: merged[index] for index in sorted(merged)}
