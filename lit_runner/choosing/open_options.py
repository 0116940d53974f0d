"""Which of a run's options are open, given what the user has set."""

from collections.abc import Collection, Mapping
from typing import Any

from lit_models import TextModule
from lit_models.defaults.base import Defaults
from lit_runner.runs.class_options import option_defaults

_OPTIMIZER_OPTIONS = ("model.lr", "model.weight_decay", "model.warmup_steps")
_VALIDATION_OPTIONS = ("trainer.check_val_every_n_epoch", "trainer.val_check_interval")
_REPLACED_BY = {
    "optimizer": _OPTIMIZER_OPTIONS,
    "lr_scheduler": ("model.warmup_steps", *_VALIDATION_OPTIONS),  # It may need a validation after each epoch.
    "model.warmup_fraction": ("model.warmup_steps",),
    "model.scale_parameter": ("model.lr",),
    "trainer.max_steps": ("trainer.max_epochs",),
    "max_tokens": ("trainer.max_epochs",),
    "val_every_n_steps": _VALIDATION_OPTIONS,
    "trainer.check_val_every_n_epoch": _VALIDATION_OPTIONS,
    "trainer.val_check_interval": _VALIDATION_OPTIONS,
}
"""For a setting that the user has given a value, the options that are then not chosen."""


def _options_of_own_classes(section: str, cls: type) -> set[str]:
    """Return the options that a user's subclass declares itself. Its defaults are the user's settings."""
    names = set()
    for base in cls.__mro__:
        constructor = vars(base).get("__init__")
        is_users = not base.__module__.startswith(("lit_models", "datamodules", "lightning", "torch", "builtins"))
        if is_users and constructor is not None:
            names |= {f"{section}.{name}" for name in option_defaults(base, inherited=False)}
    return names


def not_given(
    module: type[TextModule], data_module: type, settings: Collection[str], given: Collection[str]
) -> list[str]:
    """Return the options that the task has rules for, that its classes have, and that the user has not set."""
    if module.spec.defaults is None:
        return []
    set_by_user = {*given, *_options_of_own_classes("model", module), *_options_of_own_classes("data", data_module)}
    return [name for name in module.spec.defaults.options if name in settings and name not in set_by_user]


def replaced(settings: Mapping[str, Any], given: Collection[str]) -> set[str]:
    """Return the options whose place one of the `given` settings takes, as `max_steps` takes that of `max_epochs`."""
    names: set[str] = set()
    for name, others in _REPLACED_BY.items():
        value = settings.get(name)
        has_value = value is not None and value is not False and value != -1
        if name in given and has_value:
            names.update(others)
    return names


def is_plain(open_options: Collection[str]) -> bool:
    """Return whether the user has set the model, the rate and the length, as a paper's recipe does."""
    return not {"model.pretrained", "model.lr", "trainer.max_epochs"}.intersection(open_options)


def to_choose(names: list[str], defaults: Defaults, settings: Mapping[str, Any], given: Collection[str]) -> list[str]:
    """Return those of the options that are `not_given` which a new run chooses."""
    replaced_names = replaced(settings, given)
    runs_until_time_is_up = settings.get("trainer.max_time") and settings.get("model.schedule") in ("constant", "noam")
    if runs_until_time_is_up:
        replaced_names.add("trainer.max_epochs")
    names = [name for name in names if name not in replaced_names]
    if is_plain(names):
        return [name for name in names if name in defaults.plain_options]
    return names
