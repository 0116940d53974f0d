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

import numpy as np

_FEISTEL_ROUNDS = 8
_STEPS_SORTED_TOGETHER = 64


def derive_seed(*parts: int | str) -> int:
    """A 63-bit seed that is unrelated to the seed of any other `parts`."""
    digest = hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def random_bits(values: np.ndarray, key: int) -> np.ndarray:
    """64 pseudo-random bits for each value (the SplitMix64 mix)."""
    bits = values.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def shuffled(places: np.ndarray, size: int, key: int) -> np.ndarray:
    """The entries at `places` of the permutation of `range(size)` that `key` selects."""
    side = np.uint64(math.isqrt(size - 1) + 1)
    round_keys = [derive_seed(key, turn) for turn in range(_FEISTEL_ROUNDS)]
    values = places.astype(np.uint64)
    pending = np.ones(len(values), dtype=bool)
    # A Feistel network permutes side * side values; those that land past `size` go round again.
    while pending.any():
        left, right = np.divmod(values[pending], side)
        for round_key in round_keys:
            left, right = right, (left + random_bits(right, round_key) % side) % side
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
        """The short last step counts."""
        return math.ceil(self.size / self.batch_size)

    def examples(self, epoch: int, step: int) -> np.ndarray:
        """The indices of the examples in step `step` of `epoch`."""
        places = np.arange(step * self.batch_size, min((step + 1) * self.batch_size, self.size))
        if self.seed is None:
            return places
        return shuffled(places, self.size, derive_seed(self.seed, "order", epoch))


class LongestFirst(Plan):
    """Steps of examples of like length. Only so many are sorted together, so that results can be written as they come.

    `lengths` gives the length of each of some indices.
    """

    def __init__(self, size: int, batch_size: int, lengths: Callable[[np.ndarray], np.ndarray]) -> None:
        super().__init__(size, batch_size)
        self._lengths = lengths
        self._order = lru_cache(maxsize=2)(self._sorted)

    def _sorted(self, group: int) -> np.ndarray:
        indices = Plan(self.size, self.batch_size * _STEPS_SORTED_TOGETHER).examples(0, group)
        return indices[np.argsort(-self._lengths(indices), kind="stable")]

    def examples(self, epoch: int, step: int) -> np.ndarray:
        group, within = divmod(step, _STEPS_SORTED_TOGETHER)
        return self._order(group)[within * self.batch_size : (within + 1) * self.batch_size]


@dataclass(frozen=True)
class Epochs:
    """How optimiser steps fall into epochs.

    Attributes:
        length: The steps of the plan in an epoch.
        merged: For an epoch, how many of them make one optimiser step. Without it, one does.
    """

    length: int
    merged: Callable[[int], int] | None = None

    def steps_before(self, epoch: int) -> int:
        if self.merged is None:
            return epoch * self.length
        return sum(math.ceil(self.length / self.merged(earlier)) for earlier in range(epoch))

    def locate(self, step: int) -> tuple[int, int]:
        """The epoch, and the step of its plan, that follow `step` optimiser steps."""
        if self.merged is None:
            return divmod(step, self.length)
        epoch = 0
        while step >= (steps := math.ceil(self.length / self.merged(epoch))):
            epoch, step = epoch + 1, step - steps
        return epoch, step * self.merged(epoch)
