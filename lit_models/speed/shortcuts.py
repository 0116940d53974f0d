"""Keeps a faster path from going around a method that a user's subclass has overridden."""

from typing import Any


def is_built_in(definition: Any) -> bool:
    """Return whether a method or a class is defined in this package, and not by a user."""
    return definition.__module__.startswith("lit_models.")


def overrides(instance: object, base: type, *methods: str) -> bool:
    """Return whether the class of `instance` has its own version of any of these methods of `base`."""
    return any(getattr(type(instance), name) is not getattr(base, name) for name in methods)
