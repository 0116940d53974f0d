"""Reads the cache's Arrow columns through NumPy, since Arrow's own scalars cost a microsecond each."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa

from datamodules.tokens.cache import Stored

_OPEN_BATCHES = 4096

View = TypeVar("View")


def list_buffers(column: pa.ListArray) -> tuple[Any, memoryview]:
    """Return the numbers of all cells in one array, and the offsets at which the cells begin and end in it.

    The array is None if the cells are null. A memory view gives plain integers, faster than an array does.
    """
    values = None if column.null_count else column.values.to_numpy()
    return values, column.offsets.to_numpy().data


def string_buffers(column: pa.StringArray) -> tuple[Any, memoryview]:
    """Return the bytes of all cells, or None if they are null, and the offsets at which the cells begin and end."""
    _, offsets, data = column.buffers()
    values = None if column.null_count else memoryview(data or b"")
    return values, np.frombuffer(offsets or b"", np.int32).data


def longest_list(column: pa.ListArray) -> int:
    """Return the length of the longest cell of a column of lists."""
    return int(np.diff(column.offsets).max(initial=0))


def list_lengths(stored: Stored, column: str) -> np.ndarray:
    """Return the length of each row's cell in a column of lists."""
    return np.concatenate([np.diff(batch[column].offsets) for batch in stored.batches])


class ListColumn:
    """A column whose cells are lists of numbers."""

    def __init__(self, column: pa.ListArray) -> None:
        self._values, self._offsets = list_buffers(column)

    def extent(self, row: int) -> slice:
        """Return where a cell's numbers lie among those of all cells."""
        return slice(self._offsets[row], self._offsets[row + 1])

    def __getitem__(self, row: int) -> np.ndarray:
        return self._values[self.extent(row)]


class BatchViews(Generic[View]):
    """Opens a view of each record batch when it is first read, and keeps the latest views.

    Args:
        stored: The cached rows.
        open_view: Makes the view of one record batch. It has to be picklable.

    Attributes:
        of_batch: Returns the view of the record batch with a given number.
    """

    def __init__(self, stored: Stored, open_view: Callable[[pa.RecordBatch], View]) -> None:
        self._stored = stored
        self._open_view = open_view
        self.of_batch: Callable[[int], View] = lru_cache(_OPEN_BATCHES)(
            lambda number: open_view(stored.batches[number])
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave the open views out of a pickle. A spawned process opens its own."""
        return BatchViews, (self._stored, self._open_view)

    def locate(self, indices: np.ndarray) -> Iterator[tuple[View, int]]:
        """Return for each index the view of its record batch, and its row in that batch."""
        batch_numbers, rows = self._stored.locate(indices)
        views = map(self.of_batch, batch_numbers.tolist())
        return zip(views, rows.tolist(), strict=True)
