"""Scores two models whose labels differ on equal terms, and tells their results apart by label."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from datamodules.encoding.tags import TagScheme
from lit_models.handlers.records import Record
from lit_models.metrics.classes import ClassScorer, CountScorer
from lit_models.metrics.entities import EntityScorer
from lit_models.metrics.label_sets import LabelSetScorer
from lit_models.metrics.scored import Scored
from lit_models.metrics.scorer import Scorer
from lit_models.panels.labels import LabelScore, label_score

Field = Literal["prediction", "target"]


class ByLabel:
    """Reads the records of two models. This class is for a task without labels, such as regression.

    Attributes:
        scorer: Scores the records of either model, once they have been through `on_equal_terms`.
    """

    noun = "label"
    """What the task calls one of its labels."""
    plural = "labels"
    counted = "rows"
    """What a label's examples are."""

    def __init__(self, scorer: Any) -> None:
        self.scorer = scorer

    def labels_of(self, output_names: Iterable[str]) -> set[str]:
        """Return the labels that a head with these outputs can give."""
        return set()

    def on_equal_terms(self, record: Record) -> Record:
        """Return a record without anything that only its own model's scorer could read."""
        return record

    def items(self, record: Record, field: Field) -> set[tuple[Any, ...]]:
        """Return the classes, labels or entities of a prediction or a target. Each tuple begins with its label."""
        return set()

    def without(self, record: Record, labels: Collection[str]) -> Record | None:
        """Return a record as if some labels did not exist, or None if it then has no right answer."""
        return record

    def scores(self, records: Iterable[Record]) -> dict[str, LabelScore]:
        """Return the scores of each label that is some record's target."""
        right = Counter[str]()
        predicted = Counter[str]()
        actual = Counter[str]()
        for record in records:
            predicted_items = self.items(record, "prediction")
            actual_items = self.items(record, "target")
            right.update(item[0] for item in predicted_items & actual_items)
            predicted.update(item[0] for item in predicted_items)
            actual.update(item[0] for item in actual_items)
        return {label: label_score(label, right[label], predicted[label], count) for label, count in actual.items()}


class _ByClass(ByLabel):
    noun = "class"
    plural = "classes"

    def labels_of(self, output_names: Iterable[str]) -> set[str]:
        return set(output_names)

    def items(self, record: Record, field: Field) -> set[tuple[Any, ...]]:
        return {(record[field],)}

    def without(self, record: Record, labels: Collection[str]) -> Record | None:
        return None if record["target"] in labels else record


class _ByLabelOfSet(ByLabel):
    def labels_of(self, output_names: Iterable[str]) -> set[str]:
        return set(output_names)

    def on_equal_terms(self, record: Record) -> Record:
        """Make each probability 0 or 1, since each model has applied a threshold of its own."""
        predicted = set(record["prediction"])
        return record | {"probabilities": {label: float(label in predicted) for label in self.scorer.labels}}

    def items(self, record: Record, field: Field) -> set[tuple[Any, ...]]:
        return {(label,) for label in record[field]}

    def without(self, record: Record, labels: Collection[str]) -> Record:
        prediction = [label for label in record["prediction"] if label not in labels]
        target = [label for label in record["target"] if label not in labels]
        return self.on_equal_terms(record | {"prediction": prediction, "target": target})


class _ByEntityType(ByLabel):
    noun = "entity type"
    plural = "entity types"
    counted = "entities"

    def __init__(self, scorer: EntityScorer) -> None:
        super().__init__(scorer)
        self._scheme = TagScheme(scorer.labels)

    def labels_of(self, output_names: Iterable[str]) -> set[str]:
        return {self._scheme.parts(tag).label for tag in output_names if tag != self._scheme.outside}

    def items(self, record: Record, field: Field) -> set[tuple[Any, ...]]:
        return set(self._scheme.chunks(record[field]))

    def without(self, record: Record, labels: Collection[str]) -> Record | None:
        """Take the words of those types for no entity. Where every word needs a tag, leave the text out."""
        outside = self._scheme.outside
        if outside is None:
            return record if self.labels_of(record["target"]).isdisjoint(labels) else None

        def untagged(tags: list[str]) -> list[str]:
            return [outside if self._scheme.parts(tag).label in labels else tag for tag in tags]

        return record | {"prediction": untagged(record["prediction"]), "target": untagged(record["target"])}


def output_names(scorer: Scorer) -> list[str]:
    """Return the names that a scorer knows. That of a task without labels has none."""
    return list(scorer.labels) if isinstance(scorer, CountScorer | EntityScorer) else []


def by_label(scorer: Scorer, other_names: Sequence[str]) -> ByLabel:
    """Return the reader for the records of this scorer's model, and of another whose outputs have `other_names`."""
    all_names = sorted({*output_names(scorer), *other_names})
    if isinstance(scorer, ClassScorer):
        return _ByClass(replace(scorer, labels=all_names))
    if isinstance(scorer, LabelSetScorer):
        return _ByLabelOfSet(replace(scorer, labels=all_names))
    if isinstance(scorer, EntityScorer):
        return _ByEntityType(replace(scorer, labels=all_names))
    return ByLabel(scorer)


def _with_labels(scored: Scored, labels: list[str]) -> Scored:
    """Return a table as it would be if its scorer had these labels, which include its own."""
    scorer = scored.scorer
    if not isinstance(scorer, ClassScorer | LabelSetScorer) or list(scorer.labels) == labels:
        return scored
    position_of = {label: position for position, label in enumerate(labels)}
    positions = np.array([position_of[label] for label in scorer.labels])
    if isinstance(scorer, ClassScorer):
        numbers = positions[scored.numbers.astype(int)].astype(scorer.dtype)
    else:
        numbers = np.zeros((len(scored), len(labels)), scorer.dtype)
        numbers[:, positions] = scored.numbers
    return replace(scored, scorer=replace(scorer, labels=labels), columns=scored.columns | {"numbers": numbers})


def in_common_labels(tables: Sequence[Scored]) -> list[Scored]:
    """Return some tables with the labels of them all, so that their sums mean the same."""
    labels = sorted({name for table in tables for name in output_names(table.scorer)})
    return [_with_labels(table, labels) for table in tables]
