"""A file for each kind of output: the code that serves it. Export copies it into the model folder, so it stands alone.

A handler's file may import the standard library, NumPy, torch, transformers, and the files of other handlers. Ours
import torch only where they use it, since an engine's folder runs without.
"""

from datamodules.subclasses import import_modules
from lit_models.handlers.base import Handler, Result

__all__ = ["Handler", "Result"]

import_modules(__name__)
