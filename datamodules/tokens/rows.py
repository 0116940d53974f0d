"""Cached rows as examples."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from datamodules.batch import Example
from datamodules.batching.examples import Examples, sizes_array
from datamodules.tokens.cache import Stored
from datamodules.tokens.columns import BatchViews, ListColumn, list_buffers, longest_list, string_buffers


class RowBatch:
    """One record batch that `encode_rows` made. The cells of a column are all null, or none is.

    This runs for every example of every step, so it slices the buffers itself and calls no helper.
    """

    def __init__(self, batch: pa.RecordBatch) -> None:
        self._input_ids, self._input_offsets = list_buffers(batch["input_ids"])
        self._target_ids, self._target_offsets = list_buffers(batch["target_ids"])
        self._token_types, _ = list_buffers(batch["token_types"])
        self._texts, self._text_offsets = string_buffers(batch["input"])
        self._pairs, self._pair_offsets = string_buffers(batch["pair"])
        self._references, self._reference_offsets = string_buffers(batch["targets"].values)
        self._first_references = batch["targets"].offsets.to_numpy().data
        self._truncated = batch["truncated"].to_numpy(zero_copy_only=False).data
        self._overflow_ids = ListColumn(batch["overflow_ids"].values)
        self._overflow_types = ListColumn(batch["overflow_types"].values)
        self._first_overflow = batch["overflow_ids"].offsets.to_numpy().data
        self._gaps = batch["gaps"]
        self._first_gap = batch["gaps"].offsets.to_numpy().data

    def window_lengths(self, row: int) -> list[int]:
        """Return the tokens of each of a row's windows."""
        further = range(self._first_overflow[row], self._first_overflow[row + 1])
        return [self.sizes(row)[0], *(len(self._overflow_ids[number]) for number in further)]

    def _add_windows(self, example: Example, row: int) -> None:
        example.gap, *gaps = self._gaps[row].as_py()
        windows = []
        for number, gap in enumerate(gaps, start=self._first_overflow[row]):
            token_types = None if self._token_types is None else self._overflow_types[number]
            windows.append(Example(self._overflow_ids[number], token_types=token_types, gap=gap))
        example.overflow = windows

    def sizes(self, row: int) -> tuple[int, int, int]:
        """Return a row's input tokens, target tokens and labels. Without target tokens, it has one label."""
        input_length = self._input_offsets[row + 1] - self._input_offsets[row]
        target_length = self._target_offsets[row + 1] - self._target_offsets[row]
        return input_length, target_length, target_length or 1

    def example(self, row: int) -> Example:
        tokens = slice(self._input_offsets[row], self._input_offsets[row + 1])
        example = Example(self._input_ids[tokens])
        example.text = str(self._texts[self._text_offsets[row] : self._text_offsets[row + 1]], "utf-8")
        if self._target_ids is not None:
            example.target_ids = self._target_ids[self._target_offsets[row] : self._target_offsets[row + 1]]
        if self._token_types is not None:
            example.token_types = self._token_types[tokens]
        if self._pairs is not None:
            example.pair = str(self._pairs[self._pair_offsets[row] : self._pair_offsets[row + 1]], "utf-8")
        offsets = self._reference_offsets
        for number in range(self._first_references[row], self._first_references[row + 1]):
            example.references.append(str(self._references[offsets[number] : offsets[number + 1]], "utf-8"))
        example.truncated = bool(self._truncated[row])
        if self._first_gap[row] < self._first_gap[row + 1]:  # Only a long row has gaps.
            self._add_windows(example, row)
        return example


class RowExamples(Examples):
    """Serves each cached row as one example. A long row has all its windows, and its `sizes` are those of the first.

    Args:
        stored: The cached rows.
        set_label: Gives an example the label that its `references` stand for. It has to be picklable.
    """

    def __init__(self, stored: Stored, set_label: Callable[[Example], None] | None = None) -> None:
        self._stored = stored
        self._set_label = set_label
        self._batches = BatchViews(stored, RowBatch)

    def __len__(self) -> int:
        return len(self._stored)

    def sizes(self, indices: np.ndarray, epoch: int) -> np.ndarray:
        return sizes_array([batch.sizes(row) for batch, row in self._batches.locate(indices)])

    def longest(self) -> tuple[int, int]:
        longest_first = max(longest_list(batch["input_ids"]) for batch in self._stored.batches)
        longest_further = max(longest_list(batch["overflow_ids"].values) for batch in self._stored.batches)
        longest_target = max(longest_list(batch["target_ids"]) for batch in self._stored.batches)
        return max(longest_first, longest_further), longest_target

    def take(self, indices: np.ndarray, epoch: int) -> list[Example]:
        examples = [batch.example(row) for batch, row in self._batches.locate(indices)]
        if self._set_label is not None:
            for example in examples:
                self._set_label(example)
        return examples
