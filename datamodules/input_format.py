"""Reads text in the way that a model was trained to.

A model's input format records how its texts became inputs. Fields were added from release to release, and a model
whose format lacks a field keeps the behaviour from before that field.
"""

from dataclasses import replace
from typing import Any, TypedDict

from datamodules.batch import Needs
from datamodules.encoding.special_tokens import markup_ids
from datamodules.encoding.template import Template
from datamodules.encoding.windows import Windowing
from datamodules.errors import DataError
from datamodules.labels.base import Labels
from datamodules.part_formats import format_for
from datamodules.sources.table import ReadOptions

ROWS_VERSION = 2
"""How rows become examples. Version 1, which is not stored, found no groups, and kept all of a chat's history."""


class Reading(TypedDict, total=False):
    """The fields of an input format that decide a run's tokens and its hold-out.

    Attributes:
        special_as_text: The ids of the special tokens that are ordinary text where a text spells them.
        input_template: The template that builds the input from columns, or None.
        stratified: True, if the hold-out is stratified. Otherwise the field is absent.
        rows_version: The `ROWS_VERSION` with which the run began.
        word_splitting: How a tagger splits raw text, if that is not the usual way.
        windowing: How a long input is cut into windows. Without this field it is truncated.
    """

    special_as_text: list[int]
    input_template: str | None
    stratified: bool
    rows_version: int
    word_splitting: dict[str, Any]
    windowing: Windowing


def reading(as_text: list[int], options: ReadOptions, stratified: bool, windowing: Windowing | None) -> Reading:
    """Return the `Reading` of a run. An older model is known by the fields that it lacks, so it never gains them."""
    fields: Reading = {"special_as_text": as_text}
    if options.record_layouts:
        fields["input_template"] = options.template
    if stratified:
        fields["stratified"] = True
    if options.history_tokens is not None:
        fields["rows_version"] = ROWS_VERSION
    if windowing is not None:
        fields["windowing"] = windowing
    return fields


def windowing_for(needs: Needs, labels: Labels, long_inputs: str | None) -> Windowing | None:
    """Return how long inputs are read, or None to truncate them. The user decides, or else a trained model does."""
    if long_inputs not in (None, *labels.long_input_choices):
        raise DataError(f"This task has no --data.long_inputs {long_inputs}. Leave the option out.")
    if labels.windowing is None or long_inputs == "truncate":
        return None
    if labels.windowing not in needs.windowings:
        if long_inputs == "windows":
            raise DataError("This module cannot join the outputs of windows. Leave out --data.long_inputs.")
        return None
    was_trained_truncated = bool(needs.input_format) and "windowing" not in needs.input_format
    return None if was_trained_truncated and long_inputs is None else labels.windowing


def for_stage(needs: Needs, stage: str) -> Needs:
    """Return the needs with the input format that holds in `stage`.

    Outside `fit`, a model that has no input format of its own goes by its pretrained model's.
    """
    if stage == "fit" or needs.input_format:
        return needs
    return replace(needs, input_format=format_for(needs.base_format, needs.task))


def special_as_text(needs: Needs, tokenizer: Any, reserved_ids: set[int]) -> list[int]:
    """Return the ids of the special tokens that are ordinary text where a text spells them."""
    if needs.input_format:
        return needs.input_format.get("special_as_text", [])
    return sorted(markup_ids(tokenizer) - reserved_ids)


def with_template(options: ReadOptions, needs: Needs, inherits: bool) -> ReadOptions:
    """Return the options with the template to use: the user's, or else the model's if `inherits` is true."""
    trained_format = needs.input_format
    template = options.template or None
    if template is None and inherits:
        template = trained_format.get("input_template")
    predates_templates = bool(trained_format) and "input_template" not in trained_format
    record_layouts = bool(template) or not predates_templates
    return replace(options, template=template, record_layouts=record_layouts)


def fixed_text(prefix: str, template: str | None) -> str:
    """Return the text that every input has: the prefix, and the words of the template."""
    return prefix + Template(template).words if template else prefix


def require_room_beside_template(tokenizer: Any, prefix: str, template: str | None, max_input_length: int) -> None:
    """Raise if the prefix and the words of a template leave no token for its fields."""
    if not template:
        return
    length = len(tokenizer(fixed_text(prefix, template))["input_ids"])
    if length >= max_input_length:
        raise DataError(f"The words of --data.input_template take {length} tokens. Raise --data.max_input_length.")


def with_pairs(options: ReadOptions, needs: Needs, stage: str) -> ReadOptions:
    """Return the options that read pairs if a trained model takes them. In a `fit`, the training data decides."""
    if stage == "fit" or not needs.input_format:
        return options
    return replace(options, has_pairs=needs.input_format.get("pairs", False))


def with_rows_version(options: ReadOptions, needs: Needs, max_input_length: int) -> ReadOptions:
    """Return the options that turn rows into examples as they did when the model's run began."""
    version = needs.input_format.get("rows_version", 1) if needs.input_format else ROWS_VERSION
    if version == 1:
        return replace(options, history_tokens=None, finds_groups=False)
    return replace(options, history_tokens=max_input_length, finds_groups=True)


def mismatch_warnings(needs: Needs, prefix: str, template: str | None, stage: str) -> list[str]:
    """Return warnings about inputs that are not made as the model's were."""
    warnings = []
    base_prefix = format_for(needs.base_format, needs.task).get("prefix") or prefix
    trained_prefix = needs.input_format.get("prefix", base_prefix)
    if trained_prefix != prefix:
        warnings.append(
            f"The model was trained with the prefix {trained_prefix!r}, and --data.prefix is now {prefix!r}."
        )
    # In a fit the template is not known yet, because the file's layout may still bring one.
    if stage != "fit":
        trained_template = for_stage(needs, stage).input_format.get("input_template")
        if trained_template and template != trained_template:
            warnings.append(
                f"The model was trained on inputs of the template {trained_template!r}, and these are made otherwise."
            )
    return warnings
