"""Gives the parts of a run the values of its open options."""

from collections.abc import Mapping
from typing import Any

from lit_models.defaults.base import Chosen
from lit_models.loading.checkpoint_content import Checkpoint
from lit_runner.choosing import open_options
from lit_runner.choosing.rules import apply_rules
from lit_runner.run_config import RunParts


def not_given(parts: RunParts) -> list[str]:
    """Return the options that the task could choose, and that the user has not set."""
    return open_options.not_given(
        type(parts.model), type(parts.datamodule), parts.settings.flat, parts.run_config.given
    )


def _open_options(parts: RunParts) -> list[str]:
    defaults = parts.model.spec.defaults
    if defaults is None:
        return []
    return open_options.among(not_given(parts), defaults, parts.settings.flat, parts.run_config.given)


def plain_values(parts: RunParts) -> dict[str, Any]:
    """Return the values in a bundled config's plain twin, such as its batch size, of the options that are not given."""
    plain = parts.run_config.plain
    return {name: plain[name] for name in not_given(parts) if name in plain}


def choose_anew(parts: RunParts) -> Chosen:
    """Apply the task's rules to the run's data. This changes nothing."""
    defaults = parts.model.spec.defaults
    names = _open_options(parts)
    if defaults is None or not names:
        return Chosen()
    return apply_rules(defaults, parts.build_modules, parts.settings.flat, names)


def settle_new_run(parts: RunParts, chosen: Chosen) -> None:
    """Apply what `choose_anew` has returned. In a plain run the other options are those of the config's plain twin."""
    values = chosen.values
    if open_options.is_plain(values):
        replaced = open_options.replaced(parts.settings.flat, parts.run_config.given)
        values = {name: value for name, value in plain_values(parts).items() if name not in replaced} | values
    parts.settle(values, chosen_names=list(chosen.values))


def settings_of(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the settings that a checkpoint was trained with. One from a user's script has only the module's."""
    return {f"model.{name}": value for name, value in checkpoint.options.items()} | checkpoint.run.settings


def settle_as_stored(parts: RunParts, stored: Mapping[str, Any]) -> None:
    """Give the options that are not given the values that an earlier command has stored. It never chooses again."""
    settings = parts.settings.flat
    # A run that is given another --trainer.max_steps is no longer ended by the epochs that it had.
    changed = [name for name in parts.run_config.given if settings.get(name) != stored.get(name)]
    replaced = open_options.replaced(settings, changed)
    values = {name: stored[name] for name in not_given(parts) if name in stored and name not in replaced}
    parts.settle(values, chosen_names=_open_options(parts))


def describe(reasons: list[str]) -> str:
    """Return the lines that say what was chosen, and why."""
    lines = ["Chosen for this run. To set an option yourself, give it:", *(f"  {reason}" for reason in reasons)]
    return "\n".join(lines)
