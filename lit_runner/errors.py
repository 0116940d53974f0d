"""The error for a mistake on the command line, and the exit status of each known error."""

import errno
import os
import re
import traceback

_FULL_DISK_MESSAGES = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]
_OUT_OF_MEMORY_MESSAGE = re.compile("out of memory|can't allocate memory|bad_alloc|ALLOC_FAILED|RESOURCE_EXHAUSTED")


class UsageError(ValueError):
    """An option, a config or a run folder cannot be used. The message names the way out."""


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether a device or the host ran out of memory. Only CUDA has an error class for it."""
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return isinstance(error, RuntimeError) and _OUT_OF_MEMORY_MESSAGE.search(str(error)) is not None


def out_of_memory_message(error: BaseException, training: bool) -> str:
    """Return one line that names the options which help, given where the memory ran out.

    Args:
        error: Its traceback tells whether an evaluation was running.
        training: Whether the command is `fit`.
    """
    frames = traceback.extract_tb(error.__traceback__)
    evaluating = any("evaluation_loop" in frame.filename for frame in frames)
    if not training:
        advice = "a lower --data.eval_batch_size"
    elif evaluating:
        advice = "a lower --data.eval_batch_size, which --fit_memory and --trainer.accumulate_grad_batches lower too"
    else:
        advice = "--fit_memory true, or with a higher --trainer.accumulate_grad_batches"
    return f"Out of memory. Run again with {advice}. The checkpoints are whole."


def _with_causes(error: BaseException | None) -> list[BaseException]:
    """Return an error, its cause, the cause of that, and so on."""
    chain: list[BaseException] = []
    while error is not None and error not in chain:  # An error that is raised again can be its own cause.
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain


def unreported_full_disk(error: BaseException | None) -> str | None:
    """Return one line if a full disk is behind an error that does not say so plainly, whichever library raised it."""
    if str(error).startswith("Cannot write"):  # Our own errors name their file.
        return None
    for cause in _with_causes(error):
        # The libraries that are written in Rust give no error number, only the system's message.
        reasons = [message for message in _FULL_DISK_MESSAGES if message in str(cause)]
        if not reasons:
            continue
        reason = reasons[0]
        if isinstance(cause, OSError) and cause.filename:
            reason += f" at {cause.filename}"
        return (
            f"{reason}. Free some space, also in the temporary folder {os.environ.get('TMPDIR', '/tmp')}, "
            "and run the same command again. The files from before are whole."
        )
    return None


def exit_status(error: BaseException) -> int | None:
    """Return 2 for a user's mistake, 1 for a run that failed for a known reason, and None for a bug."""
    if isinstance(error, UsageError):
        return 2
    from lightning.fabric.utilities.exceptions import MisconfigurationException

    from callbacks import SaveError
    from datamodules import DataError
    from lit_models import DivergedError, ModelError

    if isinstance(error, DataError | ModelError | MisconfigurationException):
        return 2
    return 1 if isinstance(error, SaveError | DivergedError) else None
