"""How a callback ends a run."""

import signal


class SaveError(RuntimeError):
    """A checkpoint or another result could not be written, as on a full disk. The earlier files are intact."""


class Stopped(SystemExit):
    """A signal has stopped the run. The exit status is 128 plus the signal's number, as in a shell.

    Attributes:
        signal: The signal that was received.
        saved_step: The step that was saved before the stop, or None if nothing was saved.
    """

    def __init__(self, signal_number: int, saved_step: int | None = None) -> None:
        super().__init__(128 + signal_number)
        self.signal = signal.Signals(signal_number)
        self.saved_step = saved_step
