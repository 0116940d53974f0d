"""A class for each text."""

from typing import Any

import numpy as np

from lit_models.handlers.base import CUT, NUMBER, TEXT, Handler, Result, list_of, object_of, softmax


def class_records(logits: Any, names: list[str], temperature: float, top_k: int | None) -> list[dict[str, Any]]:
    """The likeliest class of each row and its probability, and those of its `top_k` likeliest."""
    found = []
    for shares in softmax(np.asarray(logits, dtype=float) / temperature):
        order = (-shares).argsort(kind="stable")[:top_k] if top_k else [shares.argmax()]
        best = {names[index]: round(float(shares[index]), 6) for index in order}
        record = {"prediction": names[order[0]], "probability": best[names[order[0]]]}
        found.append(record | ({"probabilities": best} if top_k else {}))
    return found


class ClassHandler(Handler):
    """A label with the calibrated probabilities of all, or the logits for a bare request."""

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
        names, shares = (
            self.model.config.id2label,
            softmax(np.divide(result.output, self.settings.get("temperature", 1))),
        )
        probabilities = {names[index]: share for index, share in enumerate(shares.tolist())}
        cut = {"truncated": True} if result.truncated else {}
        return {"label": names[int(shares.argmax())], "probabilities": probabilities} | cut

    def schema(self) -> dict[str, Any]:
        names = list(self.model.config.id2label.values())
        fields = {"label": TEXT | {"enum": [*names, ""]}, "probabilities": object_of({}, dict.fromkeys(names, NUMBER))}
        return {"anyOf": [list_of(object_of(fields, CUT)), list_of(list_of(NUMBER))]}

    def record(self, text: str, result: Result) -> dict[str, Any]:
        names, settings = [self.model.config.id2label[at] for at in range(len(result.output))], self.settings
        (record,) = class_records([result.output], names, settings.get("temperature", 1), settings.get("top_k"))
        return record if text.strip() else {"prediction": ""}
