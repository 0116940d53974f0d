"""Cached rows as examples. Arrow's scalars cost a microsecond each, so its buffers are read through NumPy."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from datamodules.batch import Example
from datamodules.tokens.cache import Stored

_OPEN_BATCHES = 4096


def _lists(column: pa.ListArray) -> tuple[Any, memoryview]:
    """The numbers of all cells, and where each cell begins and ends."""
    return None if column.null_count else column.values.to_numpy(), column.offsets.to_numpy().data


def _strings(column: pa.StringArray) -> tuple[Any, memoryview]:
    """The bytes of all cells, and where each cell begins and ends."""
    _, ends, data = column.buffers()
    return None if column.null_count else memoryview(data or b""), np.frombuffer(ends or b"", np.int32).data


class _Columns:
    """One record batch of the cache. A column's cells are all null, or none is."""

    def __init__(self, batch: pa.RecordBatch) -> None:
        self._ids, self._id_ends = _lists(batch["input_ids"])
        self._targets, self._target_ends = _lists(batch["target_ids"])
        self._types, _ = _lists(batch["token_types"])
        self._text, self._text_ends = _strings(batch["input"])
        self._pairs, self._pair_ends = _strings(batch["pair"])
        self._names, self._name_ends = _strings(batch["targets"].values)
        self._first_names = batch["targets"].offsets.to_numpy().data

    def lengths(self, row: int) -> tuple[int, int]:
        ids, targets = self._id_ends, self._target_ends
        return ids[row + 1] - ids[row], targets[row + 1] - targets[row] or 1

    def example(self, row: int) -> Example:
        tokens, ends, references = slice(self._id_ends[row], self._id_ends[row + 1]), self._name_ends, []
        for at in range(self._first_names[row], self._first_names[row + 1]):
            references.append(str(self._names[ends[at] : ends[at + 1]], "utf-8"))
        return Example(
            self._ids[tokens],
            None if self._targets is None else self._targets[self._target_ends[row] : self._target_ends[row + 1]],
            None if self._types is None else self._types[tokens],
            None,
            str(self._text[self._text_ends[row] : self._text_ends[row + 1]], "utf-8"),
            None if self._pairs is None else str(self._pairs[self._pair_ends[row] : self._pair_ends[row + 1]], "utf-8"),
            references,
        )


class RowExamples:
    """Cached rows as examples. With `class_ids`, a row's target is the name of its class."""

    def __init__(self, stored: Stored, class_ids: Mapping[str, int] | None = None) -> None:
        self._stored = stored
        self._class_ids = class_ids
        self._columns = lru_cache(_OPEN_BATCHES)(lambda at: _Columns(stored.batches[at]))

    def __reduce__(self) -> tuple[object, ...]:
        return RowExamples, (self._stored, self._class_ids)

    def __len__(self) -> int:
        return len(self._stored)

    def _rows(self, indices: np.ndarray) -> zip:
        batches, rows = self._stored.locate(indices)
        return zip(map(self._columns, batches.tolist()), rows.tolist(), strict=True)

    def lengths(self, indices: np.ndarray) -> np.ndarray:
        """The input tokens and the labels of each example."""
        found = [columns.lengths(row) for columns, row in self._rows(indices)]
        return np.array(found, dtype=np.int64).reshape(-1, 2)

    def longest(self) -> tuple[int, int]:
        """The most input tokens and the most target tokens of any example."""

        def most(column: str) -> int:
            return max(int(np.diff(batch[column].offsets).max()) for batch in self._stored.batches)

        return most("input_ids"), most("target_ids")

    def take(self, indices: np.ndarray, epoch: int) -> list[Example]:
        """The examples, which are the same in every epoch."""
        examples = [columns.example(row) for columns, row in self._rows(indices)]
        if self._class_ids is not None:
            for example in examples:
                example.label = self._class_ids[example.references[0]]
        return examples
