"""The plan: which examples an optimiser step trains on.

A shuffle is a keyed permutation that is evaluated where it is needed, never stored. A step
therefore costs the same at any position and for any size of corpus. The arithmetic is ours rather
than NumPy's generators', whose streams may change between releases and with them a resumed run.
"""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

_FEISTEL_ROUNDS = 8
_STEPS_SORTED_TOGETHER = 64


def derive_seed(*parts: int | str) -> int:
    """Return a 63-bit seed that is unrelated to the seed of any other `parts`."""
    digest = hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def random_bits(values: np.ndarray, key: int) -> np.ndarray:
    """Return 64 pseudo-random bits for each value, by the SplitMix64 mix."""
    bits = values.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def shuffled(positions: np.ndarray, size: int, key: int) -> np.ndarray:
    """Return the entries at `positions` of the permutation of `range(size)` that `key` selects."""
    side = np.uint64(math.isqrt(size - 1) + 1)
    round_keys = [derive_seed(key, number) for number in range(_FEISTEL_ROUNDS)]
    values = positions.astype(np.uint64)
    pending = np.ones(len(values), dtype=bool)
    # A Feistel network permutes side * side values; those that land past `size` go round again.
    while pending.any():
        left, right = np.divmod(values[pending], side)
        for round_key in round_keys:
            mixed = (left + random_bits(right, round_key) % side) % side
            left = right
            right = mixed
        values[pending] = left * side + right
        pending = values >= size
    return values.astype(np.int64)


@dataclass(frozen=True)
class Plan:
    """Cuts `size` examples into steps. Without a seed they keep their order."""

    size: int
    batch_size: int
    seed: int | None = None

    @property
    def steps_per_epoch(self) -> int:
        """The number of steps, among which is a short last one."""
        return math.ceil(self.size / self.batch_size)

    def examples(self, epoch: int, step: int) -> np.ndarray:
        """Return the indices of the examples in step `step` of `epoch`."""
        start = step * self.batch_size
        positions = np.arange(start, min(start + self.batch_size, self.size))
        return self.examples_at(positions, epoch)

    def examples_at(self, positions: np.ndarray, epoch: int) -> np.ndarray:
        """Return the indices of the examples at these positions of the order of `epoch`."""
        if self.seed is None:
            return positions
        return shuffled(positions, self.size, derive_seed(self.seed, "order", epoch))


class LongestFirst(Plan):
    """Puts examples of similar length into one step.

    Only a group of steps is sorted together, so that results can be written as they come.

    Args:
        size: The number of examples.
        batch_size: The fewest examples of a step, but for the last of a group.
        lengths: Returns the length of the example at each of some indices.
        room: Returns how many examples of up to some length a step has room for.
    """

    def __init__(
        self, size: int, batch_size: int, lengths: Callable[[np.ndarray], np.ndarray], room: Callable[[int], int]
    ) -> None:
        super().__init__(size, batch_size)
        self._groups = Plan(size, batch_size * _STEPS_SORTED_TOGETHER)
        self._lengths = lengths
        self._room = room
        self._steps_of_group = lru_cache(maxsize=2)(self._cut_group)
        step_counts = [len(self._steps_of_group(group)) for group in range(self._groups.steps_per_epoch)]
        self._first_steps = np.cumsum([0, *step_counts])

    def _cut_group(self, group: int) -> list[np.ndarray]:
        indices = self._groups.examples(epoch=0, step=group)
        lengths = self._lengths(indices)
        order = np.argsort(-lengths, kind="stable")
        steps = []
        start = 0
        while start < len(order):
            end = start + max(self.batch_size, self._room(int(lengths[order[start]])))
            steps.append(indices[order[start:end]])
            start = end
        return steps

    @property
    def steps_per_epoch(self) -> int:
        return int(self._first_steps[-1])

    def examples(self, epoch: int, step: int) -> np.ndarray:
        group = int(self._first_steps.searchsorted(step, side="right")) - 1
        return self._steps_of_group(group)[step - self._first_steps[group]]


class PlanStart(NamedTuple):
    """The optimiser steps and the epochs that a run had behind it when it took up its present plan."""

    step: int = 0
    epoch: int = 0


FROM_THE_BEGINNING = PlanStart()


@dataclass(frozen=True)
class Epochs:
    """How optimiser steps fall into epochs.

    Attributes:
        length: The steps of the plan in an epoch.
        steps_to_merge: Returns for an epoch how many of those make one optimiser step. Without it, one does.
        start: Where epochs of this length begin. A stage on other data begins later than the run.
    """

    length: int
    steps_to_merge: Callable[[int], int] | None = None
    start: PlanStart = FROM_THE_BEGINNING

    def plan_steps_before(self, epoch: int) -> int:
        """Return the same as `steps_before`, as if no steps were merged since the start."""
        return self.start.step + (epoch - self.start.epoch) * self.length

    def steps_before(self, epoch: int) -> int:
        """Return the number of optimiser steps in the epochs before `epoch`, and at least those before the start."""
        epochs = range(self.start.epoch, epoch)
        if self.steps_to_merge is None:
            return self.start.step + len(epochs) * self.length
        return self.start.step + sum(math.ceil(self.length / self.steps_to_merge(earlier)) for earlier in epochs)

    def locate(self, step: int) -> tuple[int, int]:
        """Return the epoch, and the step of its plan, that follow `step` optimiser steps."""
        epoch = self.start.epoch
        step -= self.start.step
        if self.steps_to_merge is None:
            whole_epochs, step = divmod(step, self.length)
            return epoch + whole_epochs, step
        while True:
            merged = self.steps_to_merge(epoch)
            steps_in_epoch = math.ceil(self.length / merged)
            if step < steps_in_epoch:
                return epoch, step * merged
            step -= steps_in_epoch
            epoch += 1
