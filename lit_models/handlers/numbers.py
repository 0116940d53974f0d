"""A number for each text."""

from typing import Any

from lit_models.handlers.base import Decision, Handler, Result
from lit_models.handlers.records import Record
from lit_models.handlers.schemas import EVIDENCE, TRUNCATED, Schema, list_of, object_of
from lit_models.handlers.settings import Centring

FP32_DIGITS = 7


def remove_mean(model: Any, centring: Centring) -> None:
    """Have a folder's model give each number less the targets' mean."""
    bias = model.get_parameter(centring["bias_name"])
    bias.data.copy_(bias.new_tensor(centring["bias"]))


class NumberHandler(Handler):
    """Responds with an object that has the "value", or to a bare request with the number. An empty text gets null."""

    windowing = "overlapping"
    explains = True
    example_output = "model(**inputs).logits.item()"

    def prepare_model(self) -> None:
        if "centring" in self.settings:
            remove_mean(self.model, self.settings["centring"])

    def run(self, inputs: dict[str, Any]) -> list[Any]:
        rows = super().run(inputs)
        if "centring" not in self.settings:
            return rows
        mean = self.settings["centring"]["mean"]
        return [[value + mean for value in row] for row in rows]

    def record(self, output: Any) -> Record:
        """Return the number, to the digits that the model has."""
        digits = self.settings.get("digits", FP32_DIGITS)
        return {"prediction": float(f"{output[0]:.{digits}g}")}

    def decisions(self, record: Record) -> list[Decision]:
        return [Decision(0, is_number=True)]

    def respond(self, texts: list[str], results: list[Result], bare: bool) -> Any:
        values = [result.output[0] if text.strip() else None for text, result in zip(texts, results, strict=True)]
        if bare:
            return values
        return [result.noting_truncation({"value": value}) for value, result in zip(values, results, strict=True)]

    def schema(self) -> Schema:
        value = {"type": ["number", "null"]}
        return {"anyOf": [list_of(object_of({"value": value}, TRUNCATED | EVIDENCE)), list_of(value)]}
