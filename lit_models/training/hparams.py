"""Notices what a user or a tuner has changed in a module's `hparams`, and refuses a change that cannot be applied."""

import inspect
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from lit_models.errors import ModelError
from lit_models.speed.shortcuts import is_built_in
from lit_models.training.optimization import Optimization

ATTRIBUTES = {"label_smoothing", "num_beams", "max_new_tokens", "generation", "specialization_examples"}
"""The options that a module keeps as attributes of the same name, so that `setattr` applies a change."""


def _built_in_options(module_class: type) -> set[str]:
    """Return the constructor options of a module's `lit_models` base classes, without those of a user's subclass."""
    options: set[str] = set()
    for base in module_class.__mro__:
        if is_built_in(base):
            options |= inspect.signature(base.__init__).parameters.keys()  # type: ignore[misc]
    return options


class HparamsWatcher:
    """Remembers a module's hparams as it last saw them."""

    def __init__(self, hparams: Mapping[str, Any], module_class: type) -> None:
        self._seen = dict(hparams)
        may_change = ATTRIBUTES | {option.name for option in fields(Optimization)}
        self._fixed = _built_in_options(module_class) - may_change

    def changes(self, hparams: Mapping[str, Any]) -> dict[str, Any]:
        """Return the options that have been set since the last call. Raise for one that is fixed at construction."""
        changed = {name: hparams[name] for name, value in self._seen.items() if hparams.get(name, value) != value}
        refused = sorted(changed.keys() & self._fixed)
        if refused:
            raise ModelError(f"hparams.{refused[0]} cannot change after construction. Give it to a new module.")
        self._seen |= changed
        return changed
