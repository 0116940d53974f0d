"""The errors that a user can act on."""


class ModelError(ValueError):
    """Raised when a model, a checkpoint or a model's option cannot be used. The message says what to change."""


class DivergedError(RuntimeError):
    """Raised when the training loss or the weights become NaN or infinite. Earlier checkpoints stay as they are."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what} The checkpoints were not touched. Lower --model.lr, add --model.warmup_steps, "
            "or use bf16-mixed or 32-true in place of 16-mixed."
        )


def first_line(error: BaseException) -> str:
    """Return the gist of a library's error."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
