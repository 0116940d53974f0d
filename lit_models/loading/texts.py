"""What a user hands over to predict for. It needs no torch."""

from collections.abc import Iterable, Mapping
from typing import Any

from datamodules.encoding.template import Template
from lit_models.errors import ModelError


def _sides(text: Any, place: int, pairs: bool) -> tuple[str, str | None]:
    sides = [text.get("text"), text.get("text_pair")] if isinstance(text, Mapping) else text
    if pairs and isinstance(sides, list | tuple) and len(sides) == 2 and all(isinstance(each, str) for each in sides):
        return sides[0], sides[1]
    if not pairs and isinstance(text, str):
        return text, None
    raise ModelError(f"Input {place} is {text!r:.60}, and this model takes {'pairs of texts' if pairs else 'texts'}.")


def _filled(template: Template, fields: Any, place: int) -> str:
    try:
        return template.fill_given(fields)
    except ValueError as error:
        raise ModelError(f"Input {place} {error}.") from None


def all_sides(texts: Iterable[Any], settings: Mapping[str, Any], may_pair: bool) -> list[tuple[str, str | None]]:
    """Each input, with its second text or None. `may_pair` is for a model whose `settings` do not say."""
    if hasattr(texts, "columns") or isinstance(texts, Mapping):
        raise ModelError("Predicting takes texts, and no table. Give it one column, or a list of rows.")
    given = [texts] if isinstance(texts, str) else list(texts)
    if template := settings.get("input_template"):
        return [(_filled(Template(template), fields, place), None) for place, fields in enumerate(given)]
    pairs = settings.get("pairs", may_pair and any(isinstance(each, tuple | list | Mapping) for each in given[:1]))
    return [_sides(text, place, pairs) for place, text in enumerate(given)]
