"""Spreads a record over the columns of a sheet, one plain value in each, and says why its row needs review."""

from collections.abc import Mapping
from typing import Any

from datamodules.kept_cells import KeptName

NEEDS_REVIEW = "needs_review"
DOUBTED = "doubted_by_folds"
"""Is true in a record whose prediction repeats a training label that is likely wrong."""
LEADING_COLUMNS = (
    "part", "input", "pair", "target", "prediction", "probability", "confidence", NEEDS_REVIEW, "evidence",
)  # fmt: skip
"""These follow the user's own columns, in this order. Any others come after them."""

SURE_LABEL = 0.8
"""A class, a label or an entity with a lower probability is marked as unsure."""
SURE_TEXT = 0.5
"""The same for an answer, a generated text or a masked token, which have many more rivals."""

_SHOWN_OTHERWISE = (
    "targets", "probabilities", "words", "entities", "target_entities", "start", "end", "target_start", "target_end",
    "truncated", "unfinished", DOUBTED,
)  # fmt: skip

Record = Mapping[str, Any]
Columns = list[tuple[str, Any]]
"""A row's values, each with its column. A column of the user's has a `KeptName`, which may equal one of ours."""


def _entity_text(entity: Record) -> str:
    probability = f", {entity['probability']:.0%}" if "probability" in entity else ""
    return f"{entity['text']} ({entity['label']}{probability})"


def _entity_columns(record: Record) -> dict[str, Any]:
    """Return the entities in the place of the tags, and a column for each of their types."""
    columns = {"prediction": [_entity_text(entity) for entity in record["entities"]]}
    if "target_entities" in record:
        columns["target"] = [_entity_text(entity) for entity in record["target_entities"]]
    for entity in record["entities"]:
        columns.setdefault(f"prediction: {entity['label']}", []).append(entity["text"])
    return columns


def _probability_columns(record: Record) -> dict[str, Any]:
    """Return the probability of each mask's token, of each label of a set, or of the next likeliest classes."""
    probabilities = record["probabilities"]
    if isinstance(probabilities, list):
        return {"probability": probabilities[0] if len(probabilities) == 1 else probabilities}
    if isinstance(record["prediction"], list):
        return {f"probability: {label}": probability for label, probability in probabilities.items()}
    columns = {}
    for rank, (label, probability) in enumerate(probabilities.items(), 1):
        if rank > 1:
            columns[f"prediction_{rank}"] = label
            columns[f"probability_{rank}"] = probability
    return columns


def _evidence_text(evidence: list[Record]) -> list[str]:
    """Return the words, the weightiest first. Where they are for several labels, each label has a list."""
    words_by_label: dict[str | None, dict[str, None]] = {}
    for word in evidence:
        words_by_label.setdefault(word.get("label"), {})[word["text"]] = None
    lists = []
    for label, words in words_by_label.items():
        text = ", ".join(words)
        lists.append(text if label is None else f"{label}: {text}")
    return lists


def _is_unsure(record: Record) -> bool:
    if "entities" in record:
        return any(entity.get("probability", 1) < SURE_LABEL for entity in record["entities"])
    if "confidence" in record:
        return record["confidence"] < SURE_TEXT
    if "probability" in record:
        return record["probability"] < (SURE_TEXT if "start" in record else SURE_LABEL)
    probabilities = record.get("probabilities") or []
    if isinstance(probabilities, list):
        return any(probability < SURE_TEXT for probability in probabilities)
    given_labels = set(record["prediction"])
    for label, probability in probabilities.items():
        probability_of_decision = probability if label in given_labels else 1 - probability
        if probability_of_decision < SURE_LABEL:
            return True
    return False


def _differs_from_label(record: Record) -> bool:
    """Return whether a known class, set of labels or list of tags is another than the predicted one."""
    target = record.get("target")
    prediction = record.get("prediction")
    if isinstance(target, list) and isinstance(prediction, list):
        return target != prediction if "entities" in record else sorted(target) != sorted(prediction)
    is_class = "probability" in record and "start" not in record
    return is_class and isinstance(target, str) and target.strip() != prediction


def _reasons_for_review(record: Record) -> list[str]:
    if isinstance(record.get("input"), str) and not record["input"].strip():
        return ["no text"]
    applies = {
        "unsure": _is_unsure(record),
        "differs from label": _differs_from_label(record),
        "label likely wrong": record.get(DOUBTED),
        "text not read whole": record.get("truncated"),
        "answer unfinished": record.get("unfinished"),
    }
    return [reason for reason, does_apply in applies.items() if does_apply]


def prediction_columns(record: Record) -> Columns:
    """Return a record's cells by column. Its input and target are left out where a kept column has them already."""
    kept = {name: cell for name, cell in record.items() if isinstance(name, KeptName)}
    fields = {name: value for name, value in record.items() if name not in kept}
    columns = {name: value for name, value in fields.items() if name not in _SHOWN_OTHERWISE}
    if "targets" in fields:
        columns["target"] = fields["targets"]
    if "entities" in fields:
        columns |= _entity_columns(fields)
    if fields.get("probabilities"):
        columns |= _probability_columns(fields)
    if "start" in fields:
        columns["prediction_start"] = fields["start"]
        columns["prediction_end"] = fields.get("end")
    if "evidence" in fields:
        columns["evidence"] = _evidence_text(fields["evidence"])
    columns[NEEDS_REVIEW] = _reasons_for_review(fields)
    for name in kept:
        columns.pop(name.role, None)
    return [*kept.items(), *columns.items()]
