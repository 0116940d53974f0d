"""A tagger's mistakes, marked in their sentences, and its scores by label."""

from collections import Counter
from typing import Any, NamedTuple

from lit_models.panels.base import MarkedText, Panel, Span, Table, marked_parts, sampling_key
from lit_models.panels.labels import LabelScore, label_scores, score_bars

_MAX_TEXTS = 16
_CONTEXT = 160
"""The number of characters that are shown on each side of a text's first mistake."""


class _TaggedText(NamedTuple):
    """One validation example, with the entities that were predicted and those that should have been."""

    example_index: int
    text: str
    predicted: list[Span]
    actual: list[Span]

    @property
    def right(self) -> set[Span]:
        return set(self.predicted) & set(self.actual)


def _spans(entities: list[dict[str, Any]]) -> list[Span]:
    return [(entity["start"], entity["end"], entity["label"]) for entity in entities]


def _mistake_row(tagged: _TaggedText) -> list[Any]:
    """Return the row that shows the text around its first wrong or missing entity."""
    right = tagged.right
    start, end, _ = min(span for span in tagged.predicted + tagged.actual if span not in right)
    excerpt = slice(max(0, start - _CONTEXT), min(len(tagged.text), end + _CONTEXT))
    target_parts = marked_parts(tagged.text, tagged.actual, right=right, excerpt=excerpt)
    predicted_parts = marked_parts(tagged.text, tagged.predicted, right=right, excerpt=excerpt)
    return ["mistake", tagged.example_index, target_parts, predicted_parts]


class EntityPanel(Panel):
    """Shows a tagger's scores by label, and some of its mistakes.

    The first cell of a row names its kind. Merging turns the first kind into the other two, which are stored:

    - `["text", tagged text]`
    - `["label", name, right, predicted, actual]`, with counts of entities
    - `["mistake", example's index, parts of the target, parts of the prediction]`
    """

    key = "entities"
    title = "Entities"
    image = "scores_by_entity"
    table_names = ("entity_scores",)

    @classmethod
    def row(cls, record: dict[str, Any]) -> list[Any]:
        tagged = _TaggedText(
            example_index=record["index"],
            text=record["input"],
            predicted=_spans(record.get("entities", [])),
            actual=_spans(record.get("target_entities", [])),
        )
        return ["text", tagged]

    @classmethod
    def merged(cls, rows: list[list[Any]]) -> list[list[Any]]:
        right = Counter[str]()
        predicted = Counter[str]()
        actual = Counter[str]()
        mistakes = []
        for row in rows:
            kind = row[0]
            if kind == "mistake":
                mistakes.append(row)
            elif kind == "label":
                _, name, right_count, predicted_count, actual_count = row
                right[name] += right_count
                predicted[name] += predicted_count
                actual[name] += actual_count
            elif kind == "text":
                tagged = row[1]
                right.update(label for _, _, label in tagged.right)
                predicted.update(label for _, _, label in tagged.predicted)
                actual.update(label for _, _, label in tagged.actual)
                if tagged.predicted != tagged.actual:
                    mistakes.append(_mistake_row(tagged))
        names = sorted(predicted.keys() | actual.keys())
        label_rows = [["label", name, right[name], predicted[name], actual[name]] for name in names]
        mistakes.sort(key=lambda row: sampling_key(index=row[1]))
        return label_rows + sorted(mistakes[:_MAX_TEXTS])

    def _cells_of(self, kind: str) -> list[list[Any]]:
        """Return the rows of one kind, without their first cell."""
        return [row[1:] for row in self.rows if row[0] == kind]

    def _scores(self) -> list[LabelScore]:
        return label_scores(self._cells_of("label"))

    def figure(self) -> Any:
        return score_bars(self._scores(), title="Labels (entities)")

    def tables(self) -> list[Table]:
        mistakes = [[MarkedText(target), MarkedText(prediction)] for _, target, prediction in self._cells_of("mistake")]
        scores = self._scores()
        return [
            Table(
                title="Some texts with a mistake. Red entities are not on the other side",
                columns=["target", "prediction"],
                rows=mistakes,
            ),
            Table(
                title=f"Scores of the {len(scores):,} labels, worst first",
                columns=["label", "entities", "precision", "recall", "f1"],
                rows=[list(score) for score in scores],
                name="entity_scores",
            ),
        ]
