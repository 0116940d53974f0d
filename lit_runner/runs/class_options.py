"""Finds the classes of modules and data modules, and the options that their constructors have."""

import inspect
from typing import Any

from datamodules import TextDataModule
from datamodules.subclasses import import_modules, subclasses
from lit_models import TextModule


def option_classes() -> list[tuple[str, Any]]:
    """Return each known module and data module class, as a pair of its section ("model" or "data") and the class."""
    import_modules("lit_models")
    import_modules("datamodules")
    modules = [("model", cls) for cls in (TextModule, *subclasses(TextModule))]
    data_modules = [("data", cls) for cls in (TextDataModule, *subclasses(TextDataModule))]
    return [*modules, *data_modules]


def option_defaults(cls: type, inherited: bool = True) -> dict[str, Any]:
    """Return the options of a class with their defaults, and if `inherited`, those of its bases that are ours."""
    classes = [cls]
    if inherited:
        classes = [base for base in cls.__mro__ if not base.__module__.startswith(("torch", "lightning", "builtins"))]
    defaults = {}
    for base in reversed(classes):
        constructor = vars(base).get("__init__")
        if constructor is None:
            continue
        for name, parameter in inspect.signature(constructor).parameters.items():
            if name not in ("self", "kwargs"):
                defaults[name] = parameter.default
    return defaults
