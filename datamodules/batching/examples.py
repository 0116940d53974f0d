"""A split, as the plan and the packer see it."""

from typing import Any

import numpy as np

from datamodules.batch import Example


class Examples:
    """A split with random access."""

    has_one_size = False
    """Whether `sizes` is the same for all examples and epochs."""

    def __len__(self) -> int:
        raise NotImplementedError

    def sizes(self, indices: np.ndarray, epoch: int) -> np.ndarray:
        """`[len(indices), 3]`: each example's input tokens, target tokens, and labels that count in the loss."""
        raise NotImplementedError

    def lengths(self, indices: np.ndarray) -> np.ndarray:
        """`[len(indices), 2]`: the input tokens and the labels, in the first epoch."""
        return self.sizes(indices, 0)[:, ::2]

    def longest(self) -> tuple[int, int]:
        """The most input tokens and the most target tokens of any example."""
        raise NotImplementedError

    def take(self, indices: np.ndarray, epoch: int) -> list[Example]:
        """The examples as they are in `epoch`."""
        raise NotImplementedError


class FixedLengths(Examples):
    """For a data module of a user's own whose examples have only `lengths`, `longest` and `take`."""

    def __init__(self, examples: Any) -> None:
        self._examples, self._targets = examples, examples.longest()[1] > 0
        vars(self).update(longest=examples.longest, take=examples.take)

    def __len__(self) -> int:
        return len(self._examples)

    def sizes(self, indices: np.ndarray, epoch: int) -> np.ndarray:
        """The labels are the target tokens, if there are any."""
        return self._examples.lengths(indices)[:, [0, 1, 1]] * [1, self._targets, 1]
