"""What a row that is too long for the model is trained on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from datamodules.batch import Example
from datamodules.batching.examples import Examples
from datamodules.batching.plan import derive_seed, shuffled
from datamodules.encoding.window_kinds import WINDOW_KINDS
from datamodules.encoding.windows import Windowing
from datamodules.tokens.cache import Stored
from datamodules.tokens.columns import BatchViews, list_lengths
from datamodules.tokens.rows import RowBatch

TRAINED_TOKENS = 8192
"""A step trains on at most about this many tokens of one document. This bounds its memory."""


class SampledWindows(Examples):
    """Serves each document with all its windows, or with `most` of them, drawn by the seed and the epoch."""

    def __init__(self, examples: Examples, stored: Stored, most: int, seed: int) -> None:
        self._examples = examples
        self._stored = stored
        self._most = most
        self._seed = seed
        self._batches = BatchViews(stored, RowBatch)

    def __len__(self) -> int:
        return len(self._examples)

    def _drawn(self, window_count: int, index: int, epoch: int) -> Sequence[int]:
        if window_count <= self._most:
            return range(window_count)
        key = derive_seed(self._seed, "windows", epoch, index)
        return sorted(shuffled(np.arange(self._most), window_count, key).tolist())

    def sizes(self, indices: np.ndarray, epoch: int) -> np.ndarray:
        sizes = self._examples.sizes(indices, epoch)
        for position, (batch, row) in enumerate(self._batches.locate(indices)):
            lengths = batch.window_lengths(row)
            drawn = self._drawn(len(lengths), int(indices[position]), epoch)
            sizes[position, 0] = sum(lengths[number] for number in drawn)
        return sizes

    def longest(self) -> tuple[int, int]:
        return self._examples.longest()

    def most_windows(self, example_count: int) -> int:
        counts = 1 + list_lengths(self._stored, "overflow_ids")
        return int(np.sort(counts)[-example_count:].clip(max=self._most).sum())

    def take(self, indices: np.ndarray, epoch: int) -> list[Example]:
        examples = self._examples.take(indices, epoch)
        for index, example in zip(indices.tolist(), examples, strict=True):
            windows = example.windows
            if len(windows) > self._most:
                first, *others = (windows[number] for number in self._drawn(len(windows), index, epoch))
                example.input_ids = first.input_ids
                example.token_types = first.token_types
                example.overflow = others
        return examples


def teaching_flags(stored: Stored) -> np.ndarray:
    """Return for each row whether its target is the right output for its first window."""
    return np.concatenate([batch["teaches"].to_numpy(zero_copy_only=False) for batch in stored.batches])


class TeachingRows(Examples):
    """Serves the first window of each row that has its `teaching_flags` set."""

    def __init__(self, examples: Examples, stored: Stored) -> None:
        self._examples = examples
        self._rows = np.flatnonzero(teaching_flags(stored))

    def __len__(self) -> int:
        return len(self._rows)

    def sizes(self, indices: np.ndarray, epoch: int) -> np.ndarray:
        return self._examples.sizes(self._rows[indices], epoch)

    def longest(self) -> tuple[int, int]:
        return self._examples.longest()

    def take(self, indices: np.ndarray, epoch: int) -> list[Example]:
        return [replace(example, overflow=()) for example in self._examples.take(self._rows[indices], epoch)]


def for_training(examples: Examples, stored: Stored, windowing: Windowing | None, limit: int, seed: int) -> Examples:
    """Return the rows of a training split as a step takes them. Example n has to be row n of `stored`."""
    if not stored.summary.long_inputs and not stored.summary.untrained_rows:
        return examples
    kind = WINDOW_KINDS[windowing]
    if kind.trains_on_all_windows:
        return SampledWindows(examples, stored, most=max(2, TRAINED_TOKENS // limit), seed=seed)
    if kind.trains_on_one_window:
        return TeachingRows(examples, stored)
    return examples  # The task has chosen its windows itself.
