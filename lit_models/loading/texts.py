"""Reads the texts that a user's own program hands over to predict for. It needs no torch."""

from collections.abc import Iterable, Mapping
from typing import Any

from datamodules.encoding.inputs import TextAndPair
from datamodules.encoding.template import Template, read_fields
from lit_models.errors import ModelError
from lit_models.handlers.settings import ServingSettings


def _as_pair(given: Any, index: int) -> TextAndPair:
    sides = [given.get("text"), given.get("text_pair")] if isinstance(given, Mapping) else given
    if isinstance(sides, list | tuple) and len(sides) == 2 and all(isinstance(side, str) for side in sides):
        return sides[0], sides[1]
    raise ModelError(f"Input {index} is {given!r:.60}, and this model takes pairs of texts.")


def _as_text(given: Any, index: int) -> TextAndPair:
    if isinstance(given, str):
        return given, None
    raise ModelError(f"Input {index} is {given!r:.60}, and this model takes texts.")


def _as_named_pair(fields: list[str], given: Any, index: int) -> TextAndPair:
    if isinstance(given, list | tuple) or (isinstance(given, Mapping) and "text_pair" in given):
        return _as_pair(given, index)
    try:
        text, pair = read_fields(given, fields).values()
    except ValueError as error:
        raise ModelError(f"Input {index} {error}.") from None
    return text, pair


def _as_filled(template: Template, fields: Any, index: int) -> TextAndPair:
    try:
        return template.fill_given(fields), None
    except ValueError as error:
        raise ModelError(f"Input {index} {error}.") from None


def read_inputs(texts: Iterable[Any], settings: ServingSettings, may_pair: bool) -> list[TextAndPair]:
    """Return each input with its second text or None.

    Args:
        texts: One text, or any number of texts, of pairs, or of the fields of a template.
        settings: The model's, which say what it takes.
        may_pair: Whether to go by the first input, where the settings do not say whether the model takes pairs.
    """
    pair_fields = settings.get("pair_fields")
    if pair_fields and isinstance(texts, Mapping) and all(isinstance(value, str) for value in texts.values()):
        texts = [texts]
    if hasattr(texts, "columns") or isinstance(texts, Mapping):
        raise ModelError("Predicting takes texts, and no table. Give it one column, or a list of rows.")
    items = [texts] if isinstance(texts, str) else list(texts)
    if settings.get("input_template"):
        template = Template(settings["input_template"])
        return [_as_filled(template, fields, index) for index, fields in enumerate(items)]
    if pair_fields:
        return [_as_named_pair(pair_fields, item, index) for index, item in enumerate(items)]
    first_is_pair = bool(items) and isinstance(items[0], tuple | list | Mapping)
    read = _as_pair if settings.get("pairs", may_pair and first_is_pair) else _as_text
    return [read(item, index) for index, item in enumerate(items)]
