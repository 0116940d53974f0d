"""The errors for a mistake in the user's data."""


class DataError(ValueError):
    """A file, a row or a data option cannot be used. The message says what is wrong, and how to mend it."""


class ColumnError(DataError):
    """A file lacks a column that the task needs."""


class RowError(DataError):
    """Reading stopped at a bad row.

    Attributes:
        fault: Where the row is, and what is wrong with it.
        advice: The way out, if this fault has one of its own.
    """

    fault = ""
    advice = ""

    @classmethod
    def at(cls, fault: str, advice: str) -> "RowError":
        """Make the error for a fault. Without `advice`, it says to mend the row or to skip bad rows."""
        error = cls(f"{fault}. {advice or 'Mend the row, or pass --data.skip_bad_rows true.'}")
        error.fault = fault
        error.advice = advice
        return error


class UnknownLabelError(DataError):
    """A row has a label that the model has no class for. `fault` says which, without any advice."""

    fault = ""


def require_at_least(minimum: int, **options: int | None) -> None:
    """Raise if one of the data options is below `minimum`. An option that is None passes."""
    for name, value in options.items():
        if value is not None and value < minimum:
            raise DataError(f"--data.{name} must be at least {minimum}, not {value}.")
