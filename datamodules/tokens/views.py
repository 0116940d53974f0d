"""Splits made of other splits: an evenly spaced subset, and a weighted mixture."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from datamodules.batch import Example
from datamodules.batching.examples import Examples, sizes_array
from datamodules.batching.plan import derive_seed, shuffled


class StridedSubset(Examples):
    """Serves `size` evenly spaced examples. The first ones of a sorted file would all be of one kind."""

    def __init__(self, examples: Examples, size: int) -> None:
        self._examples = examples
        self._size = min(size, len(examples))

    def __len__(self) -> int:
        return self._size

    def _original_indices(self, indices: np.ndarray) -> np.ndarray:
        return indices * len(self._examples) // self._size

    def sizes(self, indices: np.ndarray, epoch: int) -> np.ndarray:
        return self._examples.sizes(self._original_indices(indices), epoch)

    def longest(self) -> tuple[int, int]:
        return self._examples.longest()

    def take(self, indices: np.ndarray, epoch: int) -> list[Example]:
        return self._examples.take(self._original_indices(indices), epoch)


class _Draw(NamedTuple):
    """One example of a mixture: its source, its index there as an array of one, and the source's own epoch."""

    source: Examples
    indices: np.ndarray
    epoch: int


class Mixture(Examples):
    """Serves several sources in given proportions.

    An epoch is as long as all sources together, and each source has a fixed quota of it. A source
    goes through its examples pass by pass, whatever the epochs: a small one comes round several
    times in an epoch, and a large one carries on where the last epoch left it.
    Without weights the sources simply follow one another.
    """

    def __init__(self, sources: Sequence[Examples], weights: Sequence[float] | None, seed: int) -> None:
        self._sources = sources
        self._seed = seed
        self._is_weighted = weights is not None
        source_sizes = np.array([len(source) for source in sources])
        shares = source_sizes if weights is None else np.array(weights)
        quotas = np.rint(shares / shares.sum() * source_sizes.sum())
        self._quotas = np.maximum(1, quotas).astype(np.int64)
        self._starts = np.cumsum([0, *self._quotas])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def _draw(self, index: int, epoch: int) -> _Draw:
        number = int(self._starts.searchsorted(index, side="right")) - 1
        source = self._sources[number]
        drawn_before = epoch * int(self._quotas[number]) + index - int(self._starts[number])
        source_epoch, position = divmod(drawn_before, len(source))
        indices = np.array([position])
        if self._is_weighted:
            key = derive_seed(self._seed, "mixture", number, source_epoch)
            indices = shuffled(indices, len(source), key)
        return _Draw(source, indices, source_epoch)

    def sizes(self, indices: np.ndarray, epoch: int) -> np.ndarray:
        if all(source.has_one_size for source in self._sources):
            size_of_source = np.concatenate([source.sizes(np.array([0]), epoch) for source in self._sources])
            source_numbers = self._starts.searchsorted(indices, side="right") - 1
            return size_of_source[source_numbers]
        draws = (self._draw(index, epoch) for index in indices.tolist())
        return sizes_array([draw.source.sizes(draw.indices, draw.epoch) for draw in draws])

    def longest(self) -> tuple[int, int]:
        lengths = [source.longest() for source in self._sources]
        longest_input = max(input_length for input_length, _ in lengths)
        longest_target = max(target_length for _, target_length in lengths)
        return longest_input, longest_target

    def take(self, indices: np.ndarray, epoch: int) -> list[Example]:
        draws = (self._draw(index, epoch) for index in indices.tolist())
        return [draw.source.take(draw.indices, draw.epoch)[0] for draw in draws]
