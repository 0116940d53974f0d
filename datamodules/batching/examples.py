"""A split, as the plan and the packer see it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from datamodules.batch import Example


class Examples:
    """The examples of a split, by index. They may differ from epoch to epoch, as masks and noise do."""

    has_one_size = False
    """Whether `sizes` is the same for all examples and epochs."""

    def __len__(self) -> int:
        raise NotImplementedError

    def sizes(self, indices: np.ndarray, epoch: int) -> np.ndarray:
        """Return `[len(indices), 3]`: each example's input tokens, target tokens, and labels that count in the loss.

        Every device calls it for the whole step, so it should cost less than `take`.
        """
        raise NotImplementedError

    def longest(self) -> tuple[int, int]:
        """Return the most input tokens and the most target tokens of any example."""
        raise NotImplementedError

    def most_windows(self, example_count: int) -> int:
        """Return the most windows that so many examples bring into one batch."""
        return example_count

    def take(self, indices: np.ndarray, epoch: int) -> list[Example]:
        """Return the examples as they are in `epoch`."""
        raise NotImplementedError


class Annotated(Examples):
    """The examples of another split, to which a subclass's `take` adds what changes none of their tokens."""

    def __init__(self, examples: Examples) -> None:
        self.has_one_size = examples.has_one_size
        self._examples = examples

    def __len__(self) -> int:
        return len(self._examples)

    def sizes(self, indices: np.ndarray, epoch: int) -> np.ndarray:
        return self._examples.sizes(indices, epoch)

    def longest(self) -> tuple[int, int]:
        return self._examples.longest()


def sizes_array(sizes: Sequence[Any]) -> np.ndarray:
    """Turn three numbers for each example into the array that `Examples.sizes` returns, even for no examples."""
    return np.array(sizes, dtype=np.int64).reshape(-1, 3)
