"""The application: command line, run folder, loggers and hardware."""

import importlib
from typing import Any

from lit_runner.entry import main

__all__ = ["Report", "load", "main"]
_HOMES = {"Report": "lit_runner.report.callback", "load": "lit_runner.deploy.folders"}


def __getattr__(name: str) -> Any:
    """These need libraries that `lit-text --help` does without."""
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(importlib.import_module(_HOMES[name]), name)
