"""The error for a mistake in the user's data."""


class DataError(ValueError):
    """A file, a row or a data option cannot be used. The message names the way out."""


class ColumnError(DataError):
    """A file lacks a column that the task needs."""


class RowError(DataError):
    """Reading stopped at a bad row. `fault` says where and why, without the advice."""

    fault = ""
