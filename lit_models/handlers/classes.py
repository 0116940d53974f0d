"""A class for each text."""

from typing import Any

import torch

from lit_models.handlers.base import Handler, Result


class ClassHandler(Handler):
    """A label with the probabilities of all, or the logits for a bare request."""

    loader = "AutoModelForSequenceClassification"
    tasks = ("classification",)
    example_output = "model.config.id2label[int(model(**inputs).logits.argmax())]"

    def respond(self, texts: list[str], results: list[Result], bare: bool) -> Any:
        if bare:
            return [result.output for result in results]
        return [self._labelled(text, result) for text, result in zip(texts, results, strict=True)]

    def _labelled(self, text: str, result: Result) -> dict[str, Any]:
        if not text.strip():
            return {"label": "", "probabilities": {}}
        names, shares = self.model.config.id2label, torch.tensor(result.output).softmax(dim=0)
        probabilities = {names[index]: share for index, share in enumerate(shares.tolist())}
        cut = {"truncated": True} if result.truncated else {}
        return {"label": names[int(shares.argmax())], "probabilities": probabilities} | cut
