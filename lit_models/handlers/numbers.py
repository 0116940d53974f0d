"""A number for each text."""

from typing import Any

from lit_models.handlers.base import Handler, Result
from lit_models.handlers.records import Record
from lit_models.handlers.schemas import TRUNCATED, Schema, list_of, object_of


class NumberHandler(Handler):
    """Responds with an object that has the "value", or to a bare request with the number. An empty text gets null."""

    example_output = "model(**inputs).logits.item()"

    def record(self, output: Any) -> Record:
        """Return the number, to the seven digits that the model has."""
        return {"prediction": float(f"{output[0]:.7g}")}

    def respond(self, texts: list[str], results: list[Result], bare: bool) -> Any:
        values = [result.output[0] if text.strip() else None for text, result in zip(texts, results, strict=True)]
        if bare:
            return values
        return [result.noting_truncation({"value": value}) for value, result in zip(values, results, strict=True)]

    def schema(self) -> Schema:
        value = {"type": ["number", "null"]}
        return {"anyOf": [list_of(object_of({"value": value}, TRUNCATED)), list_of(value)]}
