"""The error for a mistake in the user's data."""


class DataError(ValueError):
    """A file, a row or a data option cannot be used. The message names the way out."""
