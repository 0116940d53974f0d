"""The likeliest token for each mask in a text."""

from typing import Any

from lit_models.handlers.base import Handler, Result


class MaskHandler(Handler):
    """An object with its "tokens" and their "probabilities", or just the tokens for a bare request."""

    loader = "AutoModelForMaskedLM"
    example_text = "Your {mask} here."
    example_output = "tokenizer.decode(model(**inputs).logits[inputs.input_ids == tokenizer.mask_token_id].argmax(-1))"

    def run(self, inputs: dict[str, Any]) -> list[Any]:
        masks = inputs["input_ids"] == self.tokenizer.mask_token_id
        rows = (
            logits[at].softmax(dim=-1).max(dim=-1)
            for logits, at in zip(self.model(**inputs).logits, masks, strict=True)
        )
        return [{"tokens": self.spell(row.indices.tolist()), "probabilities": row.values.tolist()} for row in rows]

    def spell(self, ids: list[int]) -> list[str]:
        """Each token's text."""
        return [self.tokenizer.decode([index]).strip() for index in ids]

    def respond(self, texts: list[str], results: list[Result], bare: bool) -> Any:
        if bare:
            return [result.output["tokens"] for result in results]
        return [result.output | ({"truncated": True} if result.truncated else {}) for result in results]
