"""Keeps a faster path from going around a method that a user's subclass has overridden."""


def overrides(instance: object, base: type, *methods: str) -> bool:
    """Return whether the class of `instance` has its own version of any of these methods of `base`."""
    return any(getattr(type(instance), name) is not getattr(base, name) for name in methods)
