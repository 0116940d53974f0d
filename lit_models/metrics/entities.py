"""Scores of a tagger. Those of entities are seqeval's, in its default mode."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from datamodules.encoding.tags import TagScheme
from lit_models.handlers.records import Entity, Record
from lit_models.metrics.scorer import Scorer, ratio


class _Counts(NamedTuple):
    """The numbers of one text, or a column of them for many."""

    right_entities: Any
    predicted_entities: Any
    actual_entities: Any
    right_words: Any
    words: Any
    words_outside: Any


def _listed(entities: list[Entity]) -> str:
    """Write entities as `text (label)`. Tags that are bare prefixes have no label to show."""
    names = [
        entity["text"] if entity["label"] == "_" else f"{entity['text']} ({entity['label']})" for entity in entities
    ]
    return ", ".join(names) or "(no entities)"


def _as_set(entities: list[Entity]) -> set[tuple[str, int, int]]:
    return {(entity["label"], entity["start"], entity["end"]) for entity in entities}


@dataclass(frozen=True)
class EntityScorer(Scorer):
    """An entity is right if its label, its first word and its last word all are. `acc` is that of the words' tags."""

    labels: Sequence[str] = ()
    names = ("f1", "precision", "recall", "acc")
    copies_input = False
    baseline_name = "finding no entity"

    @cached_property
    def _scheme(self) -> TagScheme:
        return TagScheme(self.labels)

    def numbers(self, record: Record) -> Sequence[float]:
        predicted_tags = record["prediction"]
        actual_tags = record["target"]
        predicted = set(self._scheme.chunks(predicted_tags))
        actual = set(self._scheme.chunks(actual_tags))
        return _Counts(
            right_entities=len(predicted & actual),
            predicted_entities=len(predicted),
            actual_entities=len(actual),
            right_words=sum(guess == right for guess, right in zip(predicted_tags, actual_tags, strict=True)),
            words=len(actual_tags),
            words_outside=actual_tags.count(self._scheme.outside),
        )

    def sums(self, numbers: np.ndarray) -> np.ndarray:
        return numbers.astype(float)

    def scores(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        counts = _Counts(*totals.T)
        return {
            "f1": ratio(2 * counts.right_entities, counts.predicted_entities + counts.actual_entities),
            "precision": ratio(counts.right_entities, counts.predicted_entities),
            "recall": ratio(counts.right_entities, counts.actual_entities),
            "acc": ratio(counts.right_words, counts.words),
        }

    def by_example(self, numbers: np.ndarray) -> np.ndarray:
        """Return minus the number of entities that are missed or made up."""
        counts = _Counts(*numbers.T)
        return 2 * counts.right_entities - counts.predicted_entities - counts.actual_entities

    def extremes(self, sums: np.ndarray) -> np.ndarray:
        """Give both examples the mean number of words and of entities."""
        counts = _Counts(*sums.T)
        entities = max(1, counts.actual_entities.mean())
        words = counts.words.mean()
        all_right = _Counts(entities, entities, entities, right_words=words, words=words, words_outside=0)
        all_wrong = all_right._replace(right_entities=0, right_words=0)
        return np.array([all_wrong, all_right])

    def baseline(self, numbers: np.ndarray) -> np.ndarray | None:
        if self._scheme.outside is None:
            return None
        counts = _Counts(*numbers.T)
        none = np.zeros(len(numbers))
        tagging_all_o = counts._replace(right_entities=none, predicted_entities=none, right_words=counts.words_outside)
        return np.column_stack(tagging_all_o)

    def example_score(self, record: Record) -> float:
        """Return the F1 of the entities, with one right entity added so that more mistakes are always worse."""
        predicted = _as_set(record.get("entities", []))
        actual = _as_set(record.get("target_entities", []))
        return (2 * len(predicted & actual) + 2) / (len(predicted) + len(actual) + 2)

    def rated_parts(self, record: Record) -> list[tuple[float, bool]] | None:
        """Return the probability of each predicted entity, and whether it is right."""
        entities = record.get("entities")
        if entities is None or any("probability" not in entity for entity in entities):
            return None  # A subclass has made its own records.
        actual = _as_set(record.get("target_entities", []))
        return [(entity["probability"], _as_set([entity]) <= actual) for entity in entities]

    def actual_entities(self, numbers: np.ndarray) -> int:
        """Count the entities that the right tags of some texts make."""
        return int(_Counts(*self.sums(numbers).T).actual_entities.sum())

    def as_sample(self, record: Record) -> Record:
        """Show the entities, since a long row of tags would be hard to read."""
        sample = record.copy()
        if "entities" in record:
            sample["prediction"] = _listed(record["entities"])
        if "target_entities" in record:
            sample["target"] = _listed(record["target_entities"])
        return sample
