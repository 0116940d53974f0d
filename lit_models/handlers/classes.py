"""A class for each text."""

from typing import Any

import numpy as np

from lit_models.handlers.base import Decision, Handler, Result, softmax
from lit_models.handlers.records import Record
from lit_models.handlers.schemas import EVIDENCE, NUMBER, TEXT, TRUNCATED, Schema, list_of, object_of


class ClassHandler(Handler):
    """Responds with a label and the calibrated probabilities of all classes, or to a bare request with the logits."""

    tasks = ("classification",)
    windowing = "overlapping"
    joins_by = "max"  # A mean would drown a deciding sentence in a long text.
    explains = True
    example_output = "model.config.id2label[int(model(**inputs).logits.argmax())]"

    def _probabilities(self, logits: Any) -> np.ndarray:
        return softmax(np.asarray(logits, dtype=float) / self.settings.get("temperature", 1.0))

    def record(self, output: Any) -> Record:
        """Return the likeliest class and its probability, and with `top_k` those of the likeliest classes."""
        probabilities = self._probabilities(output)
        best = probabilities.argmax()
        record: Record = {"prediction": self.label_names[best], "probability": round(float(probabilities[best]), 6)}
        if top_k := self.settings.get("top_k"):
            ranked = (-probabilities).argsort(kind="stable")[:top_k]
            record["probabilities"] = {
                self.label_names[index]: round(float(probabilities[index]), 6) for index in ranked
            }
        return record

    def decisions(self, record: Record) -> list[Decision]:
        return [Decision(index) for index, name in enumerate(self.label_names) if name == record["prediction"]]

    def support(self, outputs: np.ndarray, index: int) -> np.ndarray:
        """Return the log odds of a class. Unlike its probability, they still move where the model is sure."""
        logits = outputs / self.settings.get("temperature", 1.0)
        return logits[:, index] - np.logaddexp.reduce(np.delete(logits, index, axis=1), axis=1)

    def respond(self, texts: list[str], results: list[Result], bare: bool) -> Any:
        if bare:
            return [result.output for result in results]
        return [self._entry(text, result) for text, result in zip(texts, results, strict=True)]

    def _entry(self, text: str, result: Result) -> dict[str, Any]:
        if not text.strip():
            return {"label": "", "probabilities": {}}
        label = self.record(result.output)["prediction"]
        probabilities = dict(zip(self.label_names, self._probabilities(result.output).tolist(), strict=True))
        return result.noting_truncation({"label": label, "probabilities": probabilities})

    def schema(self) -> Schema:
        fields = {
            "label": TEXT | {"enum": [*self.label_names, ""]},
            "probabilities": object_of({}, dict.fromkeys(self.label_names, NUMBER)),
        }
        return {"anyOf": [list_of(object_of(fields, TRUNCATED | EVIDENCE)), list_of(list_of(NUMBER))]}
