"""The application: command line, run folder, loggers and hardware."""

from typing import Any

from lit_runner.entry import main

__all__ = ["Report", "main"]


def __getattr__(name: str) -> Any:
    """`Report` needs torch, which `lit-text --help` does without."""
    if name != "Report":
        raise AttributeError(name)
    from lit_runner.report.callback import Report

    return Report
