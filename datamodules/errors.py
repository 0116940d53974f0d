"""The errors for a mistake in the user's data."""


class DataError(ValueError):
    """A file, a row or a data option cannot be used. The message names the way out."""


class ColumnError(DataError):
    """A file lacks a column that the task needs."""


class RowError(DataError):
    """Reading stopped at a bad row. `fault` says where and why, without the advice."""

    fault = ""


class UnknownLabelError(DataError):
    """A row has a label that the model has no class for. `fault` says which, without any advice."""

    fault = ""


def require_at_least(minimum: int, **options: int | None) -> None:
    """Raise if one of the data options is below `minimum`. An option that is None passes."""
    for name, value in options.items():
        if value is not None and value < minimum:
            raise DataError(f"--data.{name} must be at least {minimum}, not {value}.")
