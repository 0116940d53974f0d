"""A file for each kind of output: how it becomes a record, and a response of the endpoint.

This folder is copied whole into model folders. So its files import only each other, `datamodules.encoding`,
`datamodules.subclasses`, the standard library and NumPy. They import torch and transformers only inside the functions
that use them, since an engine's folder runs without.
"""

from datamodules.subclasses import import_modules
from lit_models.handlers.base import Handler, Result

__all__ = ["Handler", "Result"]

import_modules(__name__)
