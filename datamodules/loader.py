"""Plan, share and pack, joined into the iterable that Lightning reads."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from datamodules.batch import Batch, Example
from datamodules.pack import pack
from datamodules.plan import Plan, derive_seed
from datamodules.share import share
from datamodules.workers import ordered_map


class Examples(Protocol):
    """A split with random access."""

    def __len__(self) -> int: ...

    def lengths(self, indices: np.ndarray) -> np.ndarray:
        """`[len(indices), 2]`: the input tokens and the labels of each example."""

    def take(self, indices: np.ndarray, epoch: int) -> list[Example]:
        """The examples as they are in `epoch`."""


@dataclass
class StepLoader:
    """One device's batches, `accumulation` of them for every step.

    It holds no position: each pass starts at the step that `steps_done` gives. It is not a
    `DataLoader`, so Lightning adds no sampler, which would fill uneven shares with repeats.
    """

    dataset: Examples
    plan: Plan
    steps_per_epoch: int
    pad_id: int
    packing: bool
    rank: int = 0
    world_size: int = 1
    accumulation: int = 1
    workers: int = 0
    steps_done: Callable[[], int] = int

    def __len__(self) -> int:
        return self.steps_per_epoch * self.accumulation

    def __iter__(self) -> Iterator[Batch]:
        epoch, first = divmod(self.steps_done(), self.steps_per_epoch)
        steps = range(first, self.steps_per_epoch)
        built = ordered_map(lambda step: self.batches(epoch, step), steps, self.workers)
        return (batch for batches in built for batch in batches)

    def batches(self, epoch: int, step: int) -> list[Batch]:
        """This device's batches for one step."""
        indices = self.plan.examples(epoch, step)
        lengths = self.dataset.lengths(indices)
        shares = share(lengths.sum(axis=1), self.world_size * self.accumulation)
        first_place = step * self.plan.batch_size if self.plan.seed is None else 0
        batches = []
        for part in range(self.rank, len(shares), self.world_size):
            chosen = shares[part] or [int(lengths.sum(axis=1).argmin())]
            batch = pack(
                self.dataset.take(indices[chosen], epoch),
                self.pad_id,
                packing=self.packing,
                filler=not shares[part],
                step_targets=int(lengths[:, 1].sum()),
                places=[first_place + place for place in shares[part]],
                step_places=range(first_place, first_place + len(indices)),
                seed=derive_seed(self.plan.seed or 0, "dropout", epoch, step, part),
            )
            batches.append(batch)
        return batches
