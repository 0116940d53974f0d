"""Splits made of other splits: an evenly spaced subset, and a weighted mixture."""

from collections.abc import Sequence

import numpy as np

from datamodules.batch import Example
from datamodules.batching.examples import Examples
from datamodules.batching.plan import derive_seed, shuffled


class StridedSubset(Examples):
    """`size` examples, evenly spaced: the first ones of a sorted file would be all of one kind."""

    def __init__(self, examples: Examples, size: int) -> None:
        self._examples = examples
        self._size = min(size, len(examples))

    def __len__(self) -> int:
        return self._size

    def _picked(self, indices: np.ndarray) -> np.ndarray:
        return indices * len(self._examples) // self._size

    def sizes(self, indices: np.ndarray, epoch: int) -> np.ndarray:
        return self._examples.sizes(self._picked(indices), epoch)

    def longest(self) -> tuple[int, int]:
        return self._examples.longest()

    def take(self, indices: np.ndarray, epoch: int) -> list[Example]:
        return self._examples.take(self._picked(indices), epoch)


class Mixture(Examples):
    """Several sources, in given proportions.

    An epoch is as long as all sources together, and each has a fixed quota of its places. A source
    goes through its examples pass by pass, whatever the epochs: a small one comes round several
    times in an epoch, and a large one carries on where the last epoch left it.
    Without weights the sources simply follow one another.
    """

    def __init__(self, sources: Sequence[Examples], weights: Sequence[float] | None, seed: int) -> None:
        self._sources = sources
        self._seed = seed
        self._weighted = weights is not None
        sizes = np.array([len(source) for source in sources])
        shares = sizes if weights is None else np.array(weights)
        self.quotas = np.maximum(1, np.rint(shares / shares.sum() * sizes.sum())).astype(np.int64)
        self._starts = np.cumsum([0, *self.quotas])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def _draw(self, index: int, epoch: int) -> tuple[Examples, np.ndarray, int]:
        """The source at a place, the example in it, and the pass that it is in."""
        at = int(self._starts.searchsorted(index, side="right")) - 1
        source = self._sources[at]
        turn, place = divmod(epoch * int(self.quotas[at]) + index - int(self._starts[at]), len(source))
        places = np.array([place])
        if self._weighted:
            places = shuffled(places, len(source), derive_seed(self._seed, "mixture", at, turn))
        return source, places, turn

    def sizes(self, indices: np.ndarray, epoch: int) -> np.ndarray:
        if all(source.has_one_size for source in self._sources):
            owners = self._starts.searchsorted(indices, side="right") - 1
            return np.concatenate([source.sizes(np.array([0]), epoch) for source in self._sources])[owners]
        draws = (self._draw(index, epoch) for index in indices.tolist())
        return np.array([source.sizes(places, turn) for source, places, turn in draws], dtype=np.int64).reshape(-1, 3)

    def longest(self) -> tuple[int, int]:
        inputs, targets = zip(*(source.longest() for source in self._sources), strict=True)
        return max(inputs), max(targets)

    def take(self, indices: np.ndarray, epoch: int) -> list[Example]:
        draws = (self._draw(index, epoch) for index in indices.tolist())
        return [source.take(places, turn)[0] for source, places, turn in draws]
