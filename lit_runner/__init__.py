"""The application: command line, run folder, loggers and hardware."""

from lit_runner.entry import main

__all__ = ["main"]
