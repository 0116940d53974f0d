"""Any number of labels for each text."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from lit_models.handlers.base import Decision, Handler, Result
from lit_models.handlers.records import Record
from lit_models.handlers.schemas import EVIDENCE, NUMBER, TEXT, TRUNCATED, Schema, list_of, object_of


def apply_threshold(probabilities: Mapping[str, float], threshold: float) -> list[str]:
    """Return the labels whose probability reaches the threshold."""
    return [label for label, probability in probabilities.items() if probability >= threshold]


def _sigmoid(logits: Any) -> np.ndarray:
    return np.exp(-np.logaddexp(0, np.negative(logits)))


class LabelSetHandler(Handler):
    """Responds with the labels that reach the threshold and all probabilities, or to a bare request with the logits."""

    blank: ClassVar[Record] = {"prediction": [], "probabilities": {}}
    windowing = "overlapping"
    joins_by = "max"  # A text has a label if any of its windows has.
    explains = True
    example_output = "dict(zip(model.config.id2label.values(), model(**inputs).logits.sigmoid()[0].tolist()))"

    def record(self, output: Any) -> Record:
        rounded = [round(probability, 6) for probability in _sigmoid(output).tolist()]
        probabilities = dict(zip(self.label_names, rounded, strict=True))
        labels = apply_threshold(probabilities, self.settings["threshold"])
        return {"prediction": labels, "probabilities": probabilities}

    def decisions(self, record: Record) -> list[Decision]:
        return [Decision(index, label) for index, label in enumerate(self.label_names) if label in record["prediction"]]

    def respond(self, texts: list[str], results: list[Result], bare: bool) -> Any:
        if bare:
            return [result.output for result in results]
        return [self._entry(text, result) for text, result in zip(texts, results, strict=True)]

    def _entry(self, text: str, result: Result) -> dict[str, Any]:
        record = self.record_for(text, result)
        entry = {
            "labels": record["prediction"],
            "probabilities": record["probabilities"],
            "threshold": self.settings["threshold"],
        }
        return result.noting_truncation(entry)

    def schema(self) -> Schema:
        fields = {
            "labels": list_of(TEXT | {"enum": self.label_names}),
            "probabilities": object_of({}, dict.fromkeys(self.label_names, NUMBER)),
            "threshold": NUMBER,
        }
        return {"anyOf": [list_of(object_of(fields, TRUNCATED | EVIDENCE)), list_of(list_of(NUMBER))]}
