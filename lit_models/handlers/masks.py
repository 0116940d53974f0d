"""The likeliest token for each mask in a text."""

from typing import Any

from lit_models.handlers.base import CUT, NUMBER, TEXT, Handler, Result, list_of, object_of, softmax


class MaskHandler(Handler):
    """An object with its "tokens" and their "probabilities", or just the tokens for a bare request."""

    loader = "AutoModelForMaskedLM"
    example_text = "Your {mask} here."
    example_output = "tokenizer.decode(model(**inputs).logits[inputs.input_ids == tokenizer.mask_token_id].argmax(-1))"

    def run(self, inputs: dict[str, Any]) -> list[Any]:
        masks = inputs["input_ids"] == self.tokenizer.mask_token_id
        at_masks = (logits[at].tolist() for logits, at in zip(self.model(**inputs).logits, masks, strict=True))
        rows = (list(map(softmax, logits)) for logits in at_masks)
        return [
            {
                "tokens": self.spell([int(each.argmax()) for each in row]),
                "probabilities": [float(each.max()) for each in row],
            }
            for row in rows
        ]

    def spell(self, ids: list[int]) -> list[str]:
        """Each token's text."""
        return [self.tokenizer.decode([index]).strip() for index in ids]

    def respond(self, texts: list[str], results: list[Result], bare: bool) -> Any:
        if bare:
            return [result.output["tokens"] for result in results]
        return [result.output | ({"truncated": True} if result.truncated else {}) for result in results]

    def schema(self) -> dict[str, Any]:
        fields = {"tokens": list_of(TEXT), "probabilities": list_of(NUMBER)}
        return {"anyOf": [list_of(object_of(fields, CUT)), list_of(list_of(TEXT))]}

    def record(self, text: str, result: Result) -> dict[str, Any]:
        shares = [round(each, 6) for each in result.output["probabilities"]]
        return {"prediction": result.output["tokens"], "probabilities": shares}
