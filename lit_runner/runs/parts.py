"""The setting `data.parts`, which holds the options of other data modules by the names of the parts."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

from lit_runner.errors import UsageError

PARTS = "data.parts"


def options_of_parts(parts: Any) -> list[dict[str, Any]]:
    """Return the options of each part that `data.parts` describes. They are those of any data module."""
    if not isinstance(parts, dict):
        return []
    all_options = []
    for description in parts.values():
        # A part of another shape is passed over here. Its data module refuses it.
        options = description.get("init_args", description) if isinstance(description, dict) else None
        if isinstance(options, dict):
            all_options.append(options)
    return all_options


def parts_without(parts: Any, is_left_out: Callable[[str], bool]) -> Any:
    """Return a copy of `data.parts` without some options. Each is asked about by a name such as "data.test"."""
    parts = deepcopy(parts)
    for options in options_of_parts(parts):
        for name in list(options):
            if is_left_out(f"data.{name}"):
                del options[name]
    return parts


def parts_differ(old: Any, new: Any, counts: Callable[[str], bool]) -> bool:
    """Return whether two values of `data.parts` differ in their names, their classes or an option that `counts`."""

    def is_left_out(name: str) -> bool:
        return not counts(name)

    return parts_without(old, is_left_out) != parts_without(new, is_left_out)


def parts_with(parts: Any, changes: Mapping[tuple[str, str], Any]) -> Any:
    """Return a copy of `data.parts` with other values for some options, each given by its part and its name."""
    parts = deepcopy(parts) or {}
    for (part, option), value in changes.items():
        description = parts.get(part)
        if not isinstance(description, dict):
            choices = f"Choose from {', '.join(parts)}." if parts else "The config has none."
            raise UsageError(f"--{PARTS}.{part}.{option}: {part} is no part. {choices}")
        options = description.get("init_args")
        if option == "class_path" or not isinstance(options, dict):
            options = description
        options[option] = value
    return parts


def _flat(parts: Any) -> dict[str, Any]:
    """Return the class and the options of each part, by names such as "text.objective"."""
    flat = {}
    for part, description in parts.items() if isinstance(parts, dict) else ():
        for options in options_of_parts({part: description}):
            flat[f"{part}.class_path"] = description.get("class_path")
            flat |= {f"{part}.{option}": value for option, value in options.items()}
    return flat


def changed_options(old: Any, new: Any) -> dict[str, tuple[Any, Any]]:
    """Return the old and the new value of each option that differs between two values of `data.parts`, by its flag."""
    old_options = _flat(old)
    new_options = _flat(new)
    changed = {}
    for name in old_options | new_options:
        if old_options.get(name) != new_options.get(name):
            changed[f"{PARTS}.{name}"] = (old_options.get(name), new_options.get(name))
    return changed
