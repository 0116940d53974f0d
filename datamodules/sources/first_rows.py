"""Reads the first rows of a table ahead, so that its columns can be judged by them."""

from collections.abc import Iterator

from datamodules.sources.cells import is_empty
from datamodules.sources.table import Row
from datamodules.sources.text import MAX_CELL, CutOffError

_SAMPLE_ROWS = 200
_MAX_ROWS_WITH_EMPTY = 2**20


def _raise_when_read(error: CutOffError) -> Iterator[Row]:
    yield from ()
    raise error


def split_off_head(rows: Iterator[Row]) -> tuple[list[Row], Iterator[Row]]:
    """Return the first rows, and an iterator over the others.

    If the file breaks off after at least two of the first rows, it is that iterator which raises the error.
    """
    head: list[Row] = []
    filled_rows = 0
    characters = 0
    try:
        for row in rows:
            if is_empty(row):
                if len(head) < _MAX_ROWS_WITH_EMPTY:
                    head.append(row)
                continue
            head.append(row)
            filled_rows += 1
            characters += len(str(row.cells))
            if filled_rows >= _SAMPLE_ROWS or characters > MAX_CELL:
                break
    except CutOffError as error:
        if filled_rows < 2:
            raise
        return head, _raise_when_read(error)
    return head, rows
