"""The command line's choices, for a user's own script."""

import inspect
from collections.abc import Mapping
from typing import Any

from lightning import Trainer

from callbacks import BestCheckpoint
from datamodules import TextDataModule
from lit_models import ModelError, TextModule
from lit_models.defaults.base import Chosen
from lit_runner.choosing import open_options
from lit_runner.choosing.rules import apply_rules
from lit_runner.runs.class_options import option_defaults


def _by_flag(section: str, arguments: Mapping[str, Any] | None) -> dict[str, Any]:
    return {f"{section}.{name}": value for name, value in (arguments or {}).items()}


def _accepted_options(cls: type) -> dict[str, Any]:
    """Return a constructor's options with their defaults. Only one with `**kwargs` has those of its bases."""
    parameters = inspect.signature(cls).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return option_defaults(cls)
    return {name: parameter.default for name, parameter in parameters.items()}


def choose(
    module_class: type[TextModule],
    data_class: type[TextDataModule],
    *,
    data: Mapping[str, Any],
    model: Mapping[str, Any] | None = None,
    trainer: Mapping[str, Any] | None = None,
) -> Chosen:
    """Return the settings that the `fit` command would choose for some data, for use in a script of your own.

    This reads the data, and loads no weights. Whatever you give here is kept, and the other settings adapt to it.

    Args:
        module_class: The class of the task's module, from `lit_models` or your own.
        data_class: The class of its data module, from `datamodules` or your own.
        data: Arguments for the data module. They have to include `train`.
        model: Arguments for the module. By default all that can be chosen is chosen.
        trainer: Arguments for Lightning's `Trainer`, such as `max_epochs`. By default all that can be chosen is chosen.

    Returns:
        The given and the chosen arguments, as `model`, `data`, `trainer` and `checkpoint`, with the `reasons` for the
        choices.
    """
    defaults = module_class.spec.defaults
    if defaults is None:
        raise ModelError(f"{module_class.__name__} has no rules to choose its settings by: its spec has no defaults.")
    given = _by_flag("model", model) | _by_flag("data", data) | _by_flag("trainer", trainer)
    settings = _by_flag("model", _accepted_options(module_class)) | _by_flag("data", _accepted_options(data_class))
    settings |= _by_flag("trainer", option_defaults(Trainer, inherited=False))
    settings |= _by_flag("checkpoint", option_defaults(BestCheckpoint))
    settings |= given

    def build(values: Mapping[str, Any]) -> tuple[TextModule, TextDataModule]:
        arguments = Chosen({**values, **given})
        return module_class(**arguments.model), data_class(**arguments.data)

    not_given = open_options.not_given(module_class, data_class, settings, given)
    names = open_options.to_choose(not_given, defaults, settings, given)
    chosen = apply_rules(defaults, build, settings, names, is_plain=open_options.is_plain(names))
    return Chosen(chosen.values | given, chosen.reasons)
