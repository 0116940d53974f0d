"""Finds the subclasses of a base class, a user's own among them. Model folders have a copy of this file."""

import importlib
import pkgutil
from typing import TypeVar

Base = TypeVar("Base")


def import_modules(package: str) -> None:
    """Import each file at the top level of a package, so that `subclasses` finds the classes in them."""
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        if not module.ispkg:
            importlib.import_module(f"{package}.{module.name}")


def subclasses(base: type[Base], children_first: bool = False) -> list[type[Base]]:
    """Return every imported class below `base`, in the order in which they were defined.

    Args:
        base: The class to look below. It is not in the list.
        children_first: Put each class after its own subclasses, and not before them.
    """
    found = []
    for child in base.__subclasses__():
        below = subclasses(child, children_first)
        if children_first:
            found += [*below, child]
        else:
            found += [child, *below]
    return found
