"""A file for each named layout of a text file: recognising it, and turning it into rows."""

import importlib
import pkgutil

from datamodules.sources.layouts.base import Layout

__all__ = ["Layout"]

for _file in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_file.name}")
