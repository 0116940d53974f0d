"""The error for a mistake on the command line, and the exit status of each known error."""


class UsageError(ValueError):
    """An option, a config or a run folder cannot be used. The message names the way out."""


def exit_status(error: BaseException) -> int | None:
    """2 for a user's mistake, 1 for a run that failed for a known reason, None for a bug."""
    if isinstance(error, UsageError):
        return 2
    from lightning.fabric.utilities.exceptions import MisconfigurationException

    from callbacks import SaveError
    from datamodules import DataError
    from lit_models import DivergedError, ModelError

    if isinstance(error, DataError | ModelError | MisconfigurationException):
        return 2
    return 1 if isinstance(error, SaveError | DivergedError) else None
