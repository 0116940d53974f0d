"""How a callback ends a run."""

import signal


class SaveError(RuntimeError):
    """A result could not be written. What was written before is whole."""


class Stopped(SystemExit):
    """The run was asked to stop, and did. The exit status is the shell's for that signal."""

    def __init__(self, signal_number: int, saved_step: int | None = None) -> None:
        super().__init__(128 + signal_number)
        self.signal = signal.Signals(signal_number)
        self.saved_step = saved_step
