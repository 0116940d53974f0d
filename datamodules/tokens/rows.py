"""Cached rows as examples. Arrow's scalars cost a microsecond each, so its buffers are read through NumPy."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from datamodules.batch import Example
from datamodules.batching.examples import Examples
from datamodules.tokens.cache import Stored

OPEN_BATCHES = 4096


def _lists(column: pa.ListArray) -> tuple[Any, memoryview]:
    """The numbers of all cells, and where each cell begins and ends."""
    return None if column.null_count else column.values.to_numpy(), column.offsets.to_numpy().data


def _strings(column: pa.StringArray) -> tuple[Any, memoryview]:
    """The bytes of all cells, and where each cell begins and ends."""
    _, ends, data = column.buffers()
    return None if column.null_count else memoryview(data or b""), np.frombuffer(ends or b"", np.int32).data


class ListColumn:
    """A column whose cells are lists of numbers."""

    def __init__(self, column: pa.ListArray) -> None:
        self._values, self._ends = _lists(column)

    def place(self, row: int) -> slice:
        """Of a cell's numbers among those of all cells."""
        return slice(self._ends[row], self._ends[row + 1])

    def __getitem__(self, row: int) -> np.ndarray:
        return self._values[self.place(row)]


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

    def sizes(self, row: int) -> tuple[int, int, int]:
        targets = self._target_ends[row + 1] - self._target_ends[row]
        return self._id_ends[row + 1] - self._id_ends[row], targets, targets or 1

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


class RowExamples(Examples):
    """Cached rows as examples. `label` gives an example the label that its references stand for."""

    def __init__(self, stored: Stored, label: Callable[[Example], None] | None = None) -> None:
        self._stored = stored
        self._label = label
        self._columns = lru_cache(OPEN_BATCHES)(lambda at: _Columns(stored.batches[at]))

    def __reduce__(self) -> tuple[object, ...]:
        return RowExamples, (self._stored, self._label)

    def __len__(self) -> int:
        return len(self._stored)

    def _rows(self, indices: np.ndarray) -> zip:
        batches, rows = self._stored.locate(indices)
        return zip(map(self._columns, batches.tolist()), rows.tolist(), strict=True)

    def sizes(self, indices: np.ndarray, epoch: int) -> np.ndarray:
        found = [columns.sizes(row) for columns, row in self._rows(indices)]
        return np.array(found, dtype=np.int64).reshape(-1, 3)

    def longest(self) -> tuple[int, int]:
        def most(column: str) -> int:
            return max(int(np.diff(batch[column].offsets).max()) for batch in self._stored.batches)

        return most("input_ids"), most("target_ids")

    def take(self, indices: np.ndarray, epoch: int) -> list[Example]:
        examples = [columns.example(row) for columns, row in self._rows(indices)]
        if self._label is not None:
            for example in examples:
                self._label(example)
        return examples
