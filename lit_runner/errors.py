"""The error for a mistake on the command line, and the exit status of each known error."""

import errno
import os
import re
import traceback

_FULL_DISK = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


class UsageError(ValueError):
    """An option, a config or a run folder cannot be used. The message names the way out."""


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA's has a class of its own."""
    said = re.search("out of memory|can't allocate memory|bad_alloc|ALLOC_FAILED|RESOURCE_EXHAUSTED", str(error))
    is_named = type(error).__name__ == "OutOfMemoryError"
    return is_named or isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and bool(said))


def out_of_memory_message(error: BaseException, training: bool) -> str:
    """One line, with the options that help where it happened."""
    evaluating = any("evaluation_loop" in each.filename for each in traceback.extract_tb(error.__traceback__))
    if training and not evaluating:
        way_out = "Run again with --fit_memory true, or with a higher --trainer.accumulate_grad_batches"
    else:
        way_out = "Run again with a lower --data.eval_batch_size"
        way_out += ", which --fit_memory and --trainer.accumulate_grad_batches lower too" * training
    return f"Out of memory. {way_out}. The checkpoints are whole."


def unreported_full_disk(error: BaseException | None) -> str | None:
    """Return one line if a full disk is behind an error that does not say so plainly, whichever library raised it."""
    if str(error).startswith("Cannot write"):  # Our own errors name their file.
        return None
    visited: list[BaseException] = []  # An error that is raised again can be its own cause.
    while error is not None and error not in visited:
        visited.append(error)
        # The libraries that are written in Rust give only the system's words.
        if reason := next((reason for reason in _FULL_DISK if reason in str(error)), None):
            place = f" at {error.filename}" if isinstance(error, OSError) and error.filename else ""
            return (
                f"{reason}{place}. Free some space, also in the temporary folder {os.environ.get('TMPDIR', '/tmp')}, "
                "and run the same command again. The files from before are whole."
            )
        error = error.__cause__ or error.__context__
    return None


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
