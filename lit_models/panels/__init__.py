"""A file for each picture of a validation, with its tables: for the report, W&B and TensorBoard."""

from datamodules.subclasses import import_modules
from lit_models.panels.base import Panel, Table

__all__ = ["Panel", "Table"]

import_modules(__name__)
