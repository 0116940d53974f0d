"""The likeliest token for each mask in a text."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from lit_models.handlers.base import Handler, Result, softmax
from lit_models.handlers.records import Record
from lit_models.handlers.schemas import NUMBER, TEXT, TRUNCATED, Schema, list_of, object_of


@dataclass
class FilledMasks:
    """The likeliest token for each mask of one text, and its probability."""

    ids: list[int]
    probabilities: list[float]

    @classmethod
    def from_logits(cls, logits: Any) -> Self:
        """Read a row of logits for each mask. They are a tensor, or an engine's array."""
        if not isinstance(logits, np.ndarray):
            logits = logits.float().numpy(force=True)
        probabilities = softmax(logits)
        return cls(probabilities.argmax(axis=-1).tolist(), probabilities.max(axis=-1).tolist())


class MaskHandler(Handler):
    """Responds with the "tokens" and their "probabilities", or to a bare request with the tokens alone."""

    loader = "AutoModelForMaskedLM"
    blank: ClassVar[Record] = {"prediction": [], "probabilities": []}
    example_text = "Your {mask} here."
    example_output = "tokenizer.decode(model(**inputs).logits[inputs.input_ids == tokenizer.mask_token_id].argmax(-1))"

    def run(self, inputs: dict[str, Any]) -> list[FilledMasks]:
        is_mask = inputs["input_ids"] == self.tokenizer.mask_token_id
        logits = self.model(**inputs).logits
        return [FilledMasks.from_logits(row[masks]) for row, masks in zip(logits, is_mask, strict=True)]

    def spell(self, ids: list[int]) -> list[str]:
        """Return the text of each token."""
        return [self.tokenizer.decode([token_id]).strip() for token_id in ids]

    def record(self, output: FilledMasks) -> Record:
        probabilities = [round(probability, 6) for probability in output.probabilities]
        return {"prediction": self.spell(output.ids), "probabilities": probabilities}

    def respond(self, texts: list[str], results: list[Result], bare: bool) -> Any:
        if bare:
            return [self.spell(result.output.ids) for result in results]
        return [self._entry(result) for result in results]

    def _entry(self, result: Result) -> dict[str, Any]:
        entry = {"tokens": self.spell(result.output.ids), "probabilities": result.output.probabilities}
        return result.noting_truncation(entry)

    def schema(self) -> Schema:
        fields = {"tokens": list_of(TEXT), "probabilities": list_of(NUMBER)}
        return {"anyOf": [list_of(object_of(fields, TRUNCATED)), list_of(list_of(TEXT))]}
