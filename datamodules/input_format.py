"""Reading text as a model was trained to. One whose format lacks a field keeps the behaviour from before that field."""

from dataclasses import replace
from typing import Any

from datamodules.batch import Needs
from datamodules.encoding.text import markup_ids
from datamodules.sources.table import ReadOptions

_READING = ("special_as_text", "input_template", "stratified", "rows_version")

ROWS_VERSION = 2
"""How rows become examples. In version 1, which is not stored, each turn of a chat had all of its history."""


def for_stage(needs: Needs, stage: str) -> Needs:
    """Outside `fit`, a model that has no input format of its own goes by its pretrained model's."""
    return needs if stage == "fit" or needs.input_format else replace(needs, input_format=needs.base_format)


def special_as_text(needs: Needs, tokenizer: Any, marks: set[int]) -> list[int]:
    """The special tokens that are ordinary text where a text spells them."""
    if needs.input_format:
        return needs.input_format.get("special_as_text", [])
    return sorted(markup_ids(tokenizer) - marks)


def may_stratify(needs: Needs) -> bool:
    """A run from before stratified hold-outs keeps its rows. A base that was trained for another task had none."""
    trained = needs.input_format
    return not trained or "stratified" in trained or trained.get("task") not in (None, needs.task)


def with_template(options: ReadOptions, needs: Needs, inherits: bool) -> ReadOptions:
    """`options`, with the model's template if they have none and it `inherits` one."""
    trained = needs.input_format
    template = options.template or (trained.get("input_template") if inherits else None)
    is_older = bool(trained) and "input_template" not in trained and not template
    return replace(options, template=template, record_layouts=not is_older)


def with_history_limit(options: ReadOptions, needs: Needs, max_input_length: int) -> ReadOptions:
    """Have a chat's turns keep only the history that the model can see, unless its run began with all of it."""
    version = needs.input_format.get("rows_version", 1) if needs.input_format else ROWS_VERSION
    return replace(options, history_tokens=max_input_length if version >= 2 else None)


def changes(needs: Needs, prefix: str, template: str | None, stage: str) -> list[str]:
    """Warnings about inputs that are not made as the model's were. In a `fit`, the layout brings its template later."""
    found = []
    if (before := needs.input_format.get("prefix", needs.base_format.get("prefix") or prefix)) != prefix:
        found.append(f"The model was trained with the prefix {before!r}, and --data.prefix is now {prefix!r}.")
    theirs = for_stage(needs, stage).input_format.get("input_template")
    if stage != "fit" and theirs and template != theirs:
        found.append(f"The model was trained on inputs of the template {theirs!r}, and these are made otherwise.")
    return found


def reading(as_text: list[int], options: ReadOptions, stratified: bool) -> dict[str, Any]:
    """The fields that decide a run's tokens and its hold-out. An older model never gets those that it is known by."""
    fields: dict[str, Any] = {"special_as_text": as_text}
    if options.record_layouts:
        fields["input_template"] = options.template
    if stratified:
        fields["stratified"] = True
    if options.history_tokens is not None:
        fields["rows_version"] = ROWS_VERSION
    return fields


def stored_reading(state: dict[str, Any]) -> dict[str, Any]:
    """The `reading` in a data module's state."""
    return {"special_as_text": []} | {name: state[name] for name in _READING if name in state}
