"""Plan, split and pack, joined into the iterable that Lightning reads."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from datamodules.batch import Batch
from datamodules.batching.examples import Examples
from datamodules.batching.microbatches import split_microbatches
from datamodules.batching.pack import pack, weight_of
from datamodules.batching.plan import Epochs, Plan, derive_seed
from datamodules.batching.shapes import Shape, Shapes, choose_shapes
from datamodules.batching.workers import ordered_map

_SAMPLED_MICROBATCHES = 256
_SCANNED_AT_ONCE = 2**16


@dataclass
class StepLoader:
    """One device's batches, `accumulation` of them for every step.

    It holds no position: each pass starts at the step that `steps_done` gives. It is not a
    `DataLoader`, so Lightning adds no sampler, which would fill uneven microbatches with repeats.
    `merged` is that of `Epochs`. With `overfits`, every epoch has the examples of the first.
    """

    dataset: Examples
    plan: Plan
    steps_per_epoch: int
    pad_id: int
    packing: bool
    static_shapes: bool = False
    rank: int = 0
    world_size: int = 1
    accumulation: int = 1
    workers: int = 0
    steps_done: Callable[[], int] = int
    hidden_size: int = 512
    merged: Callable[[int], int] | None = None
    overfits: bool = False
    class_weights: Sequence[float] | None = None

    def __len__(self) -> int:
        return self.steps_per_epoch * self.accumulation

    def __iter__(self) -> Iterator[Batch]:
        # A generator, so that the position is read late: the tuner asks for an iterator, and then rewinds.
        epoch, first = Epochs(self.steps_per_epoch, self.merged).locate(self.steps_done())
        count, end = self.merged(epoch) if self.merged else 1, self.steps_per_epoch
        steps = range(first, end, count)
        for batches in ordered_map(lambda step: self.batches(epoch, step, min(count, end - step)), steps, self.workers):
            yield from batches

    def state_dict(self) -> dict[str, Any]:
        """Nothing. Without these two methods Lightning warns that a resume is not reliable."""
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Nothing: the position comes from `steps_done`."""

    @property
    def _parts(self) -> int:
        return self.world_size * self.accumulation

    @property
    def _most_examples(self) -> int:
        """The examples of a microbatch, when all hold equally many."""
        return math.ceil(min(self.plan.batch_size, self.plan.size) / self._parts)

    def _split(self, lengths: np.ndarray, count: int = 1) -> list[list[int]]:
        most = self._most_examples if self.static_shapes else None
        return split_microbatches(lengths.sum(axis=1), self._parts * count, most)

    @cached_property
    def shapes(self) -> Shapes | None:
        """The shapes of all batches to come, if they are static. Every device works out the same."""
        if not self.static_shapes:
            return None
        worst = Shape(self._most_examples, *self.dataset.longest())
        steps = min(self.plan.steps_per_epoch, math.ceil(_SAMPLED_MICROBATCHES / self._parts))
        sample = []
        for step in np.linspace(0, self.plan.steps_per_epoch - 1, steps).astype(np.int64).tolist():
            lengths = self.dataset.sizes(self.plan.examples(0, step), 0)[:, :2]
            sample += [lengths[indices] for indices in self._split(lengths) if indices]
        return choose_shapes(sample, worst, self.packing, self.hidden_size)

    def heaviest_steps(self, steps: int) -> set[tuple[int, int]]:
        """Of a run's first `steps`, the epoch and step of those with the most tokens or the longest, on either side."""
        size, stride = self.plan.batch_size, max(1, _SCANNED_AT_ONCE // self.plan.batch_size)
        found: dict[int, tuple[int, int, int]] = {}
        for epoch in range(math.ceil(steps / self.steps_per_epoch)):
            end = min(self.steps_per_epoch, steps - epoch * self.steps_per_epoch)
            for first in range(0, end, stride):
                indices = replace(self.plan, batch_size=size * stride).examples(epoch, first // stride)
                lengths = self.dataset.sizes(indices[: (end - first) * size], epoch)[:, :2]
                starts = np.arange(0, len(lengths), size)
                sums, longest = np.add.reduceat(lengths, starts), np.maximum.reduceat(lengths, starts)
                for measure, values in enumerate([sums.sum(axis=1), *sums.T, *longest.T]):
                    if values.max() > found.get(measure, (0,))[0]:
                        found[measure] = int(values.max()), epoch, first + int(values.argmax())
        return {(epoch, step) for _, epoch, step in found.values()}

    def batches(self, epoch: int, step: int, count: int = 1) -> list[Batch]:
        """This device's batches for one optimiser step, which is `count` steps of the plan."""
        data_epoch = 0 if self.overfits else epoch
        indices = np.concatenate([self.plan.examples(data_epoch, step + later) for later in range(count)])
        sizes = self.dataset.sizes(indices, data_epoch)
        lengths = sizes[:, :2]
        parts = self._split(lengths, count)
        step_indices = indices.tolist() if self.plan.seed is None else list(range(len(indices)))
        step_targets: float = int(sizes[:, 2].sum())
        if self.class_weights:  # As torch takes a weighted mean.
            step_targets = weight_of(self.dataset.take(indices, data_epoch), self.class_weights)
        batches = []
        for part in range(self.rank, len(parts), self.world_size):
            chosen = parts[part] or [int(lengths.sum(axis=1).argmin())]
            batch = pack(
                self.dataset.take(indices[chosen], data_epoch),
                self.pad_id,
                packing=self.packing,
                shapes=self.shapes,
                filler=not parts[part],
                step_targets=step_targets or 1,
                indices=[step_indices[at] for at in parts[part]],
                step_indices=step_indices,
                seed=derive_seed(self.plan.seed or 0, "dropout", epoch, step, part),
            )
            batches.append(batch)
        return batches
