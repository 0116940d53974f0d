"""Splits made of other splits: an evenly spaced subset, and a weighted mixture."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from datamodules.batch import Example
from datamodules.batching.examples import Examples
from datamodules.batching.plan import derive_seed, shuffled

_SAMPLED_EXAMPLES = 20_000
_SAMPLE_PARTS = 20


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


def spaced_sample(examples: Examples) -> Iterator[Example]:
    """Yield evenly spaced examples of the first epoch. They are made in parts, so that few are in memory at once."""
    subset = StridedSubset(examples, _SAMPLED_EXAMPLES)
    for indices in np.array_split(np.arange(len(subset)), _SAMPLE_PARTS):
        yield from subset.take(indices, epoch=0)


class _Draws(NamedTuple):
    """Some examples of a mixture that come from one pass over one source.

    Attributes:
        positions: Where they stand among the examples that were asked for.
        indices: Their indices in the source.
        epoch: The number of the pass.
    """

    positions: np.ndarray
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

    @property
    def passes_per_epoch(self) -> list[float]:
        """How many times an epoch goes over each source."""
        return [float(quota) / len(source) for quota, source in zip(self._quotas, self._sources, strict=True)]

    def _source_numbers(self, indices: np.ndarray) -> np.ndarray:
        return self._starts.searchsorted(indices, side="right") - 1

    def _draws(self, indices: np.ndarray, epoch: int) -> Iterator[_Draws]:
        source_numbers = self._source_numbers(indices)
        for number in np.unique(source_numbers).tolist():
            source = self._sources[number]
            positions = np.flatnonzero(source_numbers == number)
            drawn_before = epoch * self._quotas[number] + indices[positions] - self._starts[number]
            source_epochs, source_indices = np.divmod(drawn_before, len(source))
            for source_epoch in np.unique(source_epochs).tolist():
                is_in_pass = source_epochs == source_epoch
                drawn = source_indices[is_in_pass]
                if self._is_weighted:
                    drawn = shuffled(drawn, len(source), derive_seed(self._seed, "mixture", number, source_epoch))
                yield _Draws(positions[is_in_pass], source, drawn, source_epoch)

    def sizes(self, indices: np.ndarray, epoch: int) -> np.ndarray:
        if all(source.has_one_size for source in self._sources):
            size_of_source = np.concatenate([source.sizes(np.array([0]), epoch) for source in self._sources])
            return size_of_source[self._source_numbers(indices)]
        sizes = np.zeros((len(indices), 3), dtype=np.int64)
        for draws in self._draws(indices, epoch):
            sizes[draws.positions] = draws.source.sizes(draws.indices, draws.epoch)
        return sizes

    def longest(self) -> tuple[int, int]:
        lengths = [source.longest() for source in self._sources]
        longest_input = max(input_length for input_length, _ in lengths)
        longest_target = max(target_length for _, target_length in lengths)
        return longest_input, longest_target

    def take(self, indices: np.ndarray, epoch: int) -> list[Example]:
        by_position: dict[int, Example] = {}
        for draws in self._draws(indices, epoch):
            by_position.update(
                zip(draws.positions.tolist(), draws.source.take(draws.indices, draws.epoch), strict=True)
            )
        return [by_position[position] for position in range(len(indices))]
