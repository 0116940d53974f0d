"""Any number of labels for each text."""

from typing import Any

import torch

from lit_models.handlers.base import Handler, Result


class LabelSetHandler(Handler):
    """The labels that reach the folder's threshold, with the probabilities of all; or the logits for a bare request."""

    loader = "AutoModelForSequenceClassification"
    example_output = "dict(zip(model.config.id2label.values(), model(**inputs).logits.sigmoid()[0].tolist()))"

    def respond(self, texts: list[str], results: list[Result], bare: bool) -> Any:
        if bare:
            return [result.output for result in results]
        return [self._labelled(text, result) for text, result in zip(texts, results, strict=True)]

    def _labelled(self, text: str, result: Result) -> dict[str, Any]:
        names, threshold = self.model.config.id2label, self.settings["threshold"]
        shares = torch.tensor(result.output).sigmoid().tolist() if text.strip() else []
        probabilities = {names[index]: round(share, 6) for index, share in enumerate(shares)}
        labels = [name for name, share in probabilities.items() if share >= threshold]
        cut = {"truncated": True} if result.truncated else {}
        return {"labels": labels, "probabilities": probabilities, "threshold": threshold} | cut
