"""A file for each picture of a validation, with its tables: for the report, W&B and TensorBoard."""

import importlib
import pkgutil

from lit_models.panels.base import Panel, Table

__all__ = ["Panel", "Table"]

for _file in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_file.name}")
