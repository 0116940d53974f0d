"""Any number of labels for each text."""

from typing import Any

import numpy as np

from lit_models.handlers.base import CUT, NUMBER, TEXT, Handler, Result, list_of, object_of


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
        shares = np.exp(-np.logaddexp(0, np.negative(result.output))).tolist() if text.strip() else []
        probabilities = {names[index]: round(share, 6) for index, share in enumerate(shares)}
        labels = [name for name, share in probabilities.items() if share >= threshold]
        cut = {"truncated": True} if result.truncated else {}
        return {"labels": labels, "probabilities": probabilities, "threshold": threshold} | cut

    def schema(self) -> dict[str, Any]:
        names = list(self.model.config.id2label.values())
        fields = {
            "labels": list_of(TEXT | {"enum": names}),
            "probabilities": object_of({}, dict.fromkeys(names, NUMBER)),
        }
        return {"anyOf": [list_of(object_of(fields | {"threshold": NUMBER}, CUT)), list_of(list_of(NUMBER))]}

    def record(self, text: str, result: Result) -> dict[str, Any]:
        labelled = self._labelled(text, result)
        return {"prediction": labelled["labels"], "probabilities": labelled["probabilities"]}
