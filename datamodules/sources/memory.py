"""Rows that a program holds: a data frame, a `datasets` data set, a list of rows or a dictionary of columns."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from datamodules.errors import DataError
from datamodules.sources.json_values import as_row
from datamodules.sources.table import Table


def is_dataset(value: Any) -> bool:
    """Whether it is a `datasets.Dataset`, without importing that."""
    return hasattr(value, "features") and hasattr(value, "cache_files")


def is_table(value: Any) -> bool:
    """Whether it has columns: a data set, or a frame of pandas, polars or Arrow."""
    return is_dataset(value) or hasattr(value, "columns")


def _plain(value: Any) -> Any:
    """Without the types of NumPy and torch."""
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return _plain(value.tolist()) if hasattr(value, "tolist") else value


def _pandas_rows(frame: Any, name: str) -> Iterable[Any]:
    cells = frame.astype(object).where(frame.notna(), None)  # Or pandas.NA would be the text "<NA>".
    if frame.ndim == 1:
        return cells.tolist()
    if frame.columns.has_duplicates:
        raise DataError(f"{name} has two columns named {frame.columns[frame.columns.duplicated()][0]!r}. Rename one.")
    numbered = list(frame.columns) == list(range(frame.shape[1]))  # Read with header=None.
    return cells.to_numpy().tolist() if numbered else cells.to_dict("records")


def _rows(data: Any, name: str) -> Iterable[Any]:
    if hasattr(data, "notna"):
        return _pandas_rows(data, name)
    if to_rows := getattr(data, "to_dicts", None) or getattr(data, "to_pylist", None):
        return to_rows()
    if isinstance(data, Mapping):
        if any(isinstance(column, str | Mapping) or not hasattr(column, "__len__") for column in data.values()):
            raise DataError(f"{name} must give each column a list. Put single rows in a list.")
        if len({len(column) for column in data.values()}) > 1:
            raise DataError(f"{name}: the columns differ in length.")
        columns = (_rows(column, name) for column in data.values())
        return (dict(zip(data, cells, strict=True)) for cells in zip(*columns, strict=True))
    if isinstance(data, str | bytes) or not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        raise DataError(f"{name} has no rows to count. Give a data frame, one Dataset or a list of rows.")
    return (data[at] for at in range(len(data)))


def plain_rows(data: Any, name: str) -> list[Any]:
    """A copy in Python's own types, which later changes to `data` do not reach."""
    return [_plain(row) for row in _rows(data, name)]


def rows_table(rows: list[Any], form: str, needs_only_texts: bool = False) -> Table:
    """The table of what `plain_rows` gave."""
    numbered: Iterator[Any] = (as_row(number, row) for number, row in enumerate(rows, 1))
    plain = needs_only_texts and all(isinstance(row, str | None) for row in rows)
    return Table(numbered, form, unit="row", plain=plain)
