"""A file for each named layout: recognising it, and turning it into rows."""

import importlib
import pkgutil

from datamodules.sources.layouts.base import Layout, RecordLayout

__all__ = ["Layout", "RecordLayout"]

for _file in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_file.name}")
