"""How the data of a single task reads the input format of a mixture's model, which has one format for each part."""

from typing import Any

from datamodules.errors import DataError


def _parts_for(trained_format: dict[str, Any], task: str) -> list[str]:
    return [name for name, part_format in trained_format.get("parts", {}).items() if part_format["task"] == task]


def format_for(trained_format: dict[str, Any], task: str) -> dict[str, Any]:
    """Return the format of a mixture's only part for `task`, with its name as "part". Any other stays as it is."""
    names = _parts_for(trained_format, task)
    if len(names) != 1:
        return trained_format
    return trained_format["parts"][names[0]] | {"part": names[0]}


def require_one_part(trained_format: dict[str, Any], task: str) -> None:
    """Refuse a format that `format_for` has left a mixture's, since it does not say which prefix the task takes."""
    if "parts" not in trained_format:
        return
    names = _parts_for(trained_format, task)
    if names:
        fault = f"several parts for {task}: {', '.join(names)}"
    else:
        fault = f"no part for {task}, but {', '.join(trained_format['parts'])}"
    raise DataError(
        f"The model is a mixture that has {fault}. Name one with --config mixture --data.part, or give --data.prefix."
    )


def generation_warnings(trained_format: dict[str, Any]) -> list[str]:
    """Return a warning if this is the format of a part with generation settings, which a single task does not read."""
    by_its_targets = {"max_new_tokens": trained_format.get("max_target_length")}
    if "part" not in trained_format or trained_format["generation"].items() <= by_its_targets.items():
        return []
    name = trained_format["part"]
    return [
        f"The part {name} has generation settings of its own, which this task does not use. "
        f"To use them, give --config mixture --data.part {name}."
    ]
