"""Gives the parts of a run the values of its open options."""

from collections.abc import Mapping
from typing import Any

from datamodules.part_formats import format_for
from lit_models.defaults.base import Chosen
from lit_models.loading.checkpoint_content import Checkpoint
from lit_runner.choosing import open_options
from lit_runner.choosing.folds import choose_folds
from lit_runner.choosing.rules import apply_rules
from lit_runner.run_config import RunParts
from lit_runner.runs.settings import CHOSEN

_LENGTHS = ("data.max_input_length", "data.max_target_length")
_KEPT_IN_A_PLAIN_RUN = ("data.global_batch_size", "model.weight_decay", "trainer.gradient_clip_val", *_LENGTHS)
_END_OF_A_RUN = ("trainer.max_epochs", "trainer.check_val_every_n_epoch", "trainer.val_check_interval")


def not_given(parts: RunParts) -> list[str]:
    """Return the options that the task could choose, and that the user has not set."""
    given = parts.run_config.given
    return open_options.not_given(type(parts.model), type(parts.datamodule), parts.settings.flat, given)


def _open_options(parts: RunParts) -> list[str]:
    defaults = parts.model.spec.defaults
    if defaults is None:
        return []
    return open_options.to_choose(not_given(parts), defaults, parts.settings.flat, parts.run_config.given)


def plain_values(parts: RunParts) -> dict[str, Any]:
    """Return what a plain run takes for the options that are not given, such as its batch size.

    The values are those of a bundled config's plain twin, or those that were chosen in a run's `config.yaml`.
    """
    chosen_before = parts.run_config.values.get(CHOSEN) or {}
    plain = {name: chosen_before[name] for name in _KEPT_IN_A_PLAIN_RUN if name in chosen_before}
    plain |= parts.run_config.plain
    return {name: plain[name] for name in not_given(parts) if name in plain}


def _apply_rules(parts: RunParts, fixed: Mapping[str, Any]) -> Chosen:
    """Choose the task's open options, for a run that has the `fixed` values."""
    defaults = parts.model.spec.defaults
    names = _open_options(parts)
    if defaults is None or not names:
        return Chosen()
    replaced = open_options.replaced(fixed, given=fixed)
    return apply_rules(
        defaults,
        build=lambda values: parts.build_modules({**values, **fixed}),
        settings={**parts.settings.flat, **fixed},
        open_options=[name for name in names if name not in fixed and name not in replaced],
        is_plain=open_options.is_plain(names),
    )


def choose_anew(parts: RunParts, searched: Mapping[str, Any] | None = None) -> Chosen:
    """Apply the task's rules to the run's data. This changes nothing.

    `searched` has the values of a trial. The rest adapts to them, but they never make the run a plain one.
    """
    searched = dict(searched or {})
    folds = choose_folds(parts)
    chosen = _apply_rules(parts, fixed=folds.values | searched)
    return Chosen(chosen.values | folds.values, chosen.reasons + folds.reasons)


def is_plain(parts: RunParts) -> bool:
    """Return whether the user has given the model, the rate and the length."""
    return open_options.is_plain(_open_options(parts))


def settle_new_run(parts: RunParts, chosen: Chosen) -> None:
    """Apply what `choose_anew` has returned. In a plain run the other options are those of the config's plain twin."""
    values = chosen.values
    if is_plain(parts):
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
    chosen_names = _open_options(parts)
    if stored.get("folds") and parts.run_config.values.folds is None:
        values["folds"] = stored["folds"]
        chosen_names.append("folds")
    parts.settle(values, chosen_names)


def missing_end(parts: RunParts, stored: Mapping[str, Any]) -> dict[str, Any]:
    """Choose the epochs for a run that was begun with `--trainer.max_steps`, and is continued without it."""
    if stored.get("trainer.max_epochs") is not None or "trainer.max_epochs" not in _open_options(parts):
        return {}
    values = _apply_rules(parts, fixed={"folds": stored.get("folds")}).values
    return {name: values[name] for name in _END_OF_A_RUN if name in values}


def values_without_checkpoint(parts: RunParts) -> dict[str, Any]:
    """Return the values for a command that uses the base model as it is. A model folder brings its own lengths."""
    values = dict(parts.run_config.plain)
    for name, value in (parts.run_config.values.get(CHOSEN) or {}).items():
        if name == "model.pretrained" or name in _LENGTHS:  # The other choices may not suit another base model.
            values[name] = value
    trained_format = format_for(parts.model.backbone.input_format, parts.model.spec.name)
    if trained_format.get("task") == parts.model.spec.name:
        for name in _LENGTHS:
            length = trained_format.get(name.removeprefix("data."))
            if length is not None:
                values[name] = length
    return values


def describe(reasons: list[str]) -> str:
    """Return the lines that say what was chosen, and why."""
    lines = ["Chosen for this run. You can give any of these options yourself:", *(f"  {reason}" for reason in reasons)]
    return "\n".join(lines)
