"""A file for each kind of output: the code that serves it. Export copies it into the model folder, so it stands alone.

A handler's file may import the standard library, NumPy, torch, transformers, and the files of other handlers. Ours
import torch only where they use it, since an engine's folder runs without.
"""

import importlib
import pkgutil

from lit_models.handlers.base import Handler, Result

__all__ = ["Handler", "Result"]

for _file in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_file.name}")
