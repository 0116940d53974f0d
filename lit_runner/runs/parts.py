"""The setting `data.parts`, which holds the options of other data modules by the names of the parts."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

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
