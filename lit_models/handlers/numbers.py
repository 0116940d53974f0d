"""A number for each text."""

from typing import Any

from lit_models.handlers.base import CUT, Handler, Result, list_of, object_of


class NumberHandler(Handler):
    """An object with its "value", or just the number for a bare request. An empty text gets null."""

    loader = "AutoModelForSequenceClassification"
    example_output = "model(**inputs).logits.item()"

    def respond(self, texts: list[str], results: list[Result], bare: bool) -> Any:
        values = [result.output[0] if text.strip() else None for text, result in zip(texts, results, strict=True)]
        cut = [{"truncated": True} if result.truncated else {} for result in results]
        return values if bare else [{"value": value} | mark for value, mark in zip(values, cut, strict=True)]

    def schema(self) -> dict[str, Any]:
        value = {"type": ["number", "null"]}
        return {"anyOf": [list_of(object_of({"value": value}, CUT)), list_of(value)]}

    def record(self, text: str, result: Result) -> dict[str, Any]:
        return {"prediction": float(f"{result.output[0]:.7g}") if text.strip() else ""}
