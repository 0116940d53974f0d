"""Answers marked in their passages, and the scores by where the right answer stands."""

from bisect import bisect_right
from collections import defaultdict
from typing import Any

import numpy as np

from lit_models.panels.base import MarkedText, Panel, Table, marked_parts, sampling_key

_MAX_QUESTIONS = 16
_CONTEXT = 160
"""The number of characters that are shown on each side of an answer."""
_LONGEST_QUESTION = 400
_PLACE_LIMITS = (500, 2_000, 8_000)
_PLACES = (
    "up to character 500",
    "from 500 to 2,000",
    "from 2,000 to 8,000",
    "past 8,000",
    "in no window",
    "no answer",
)


def _place(record: dict[str, Any]) -> int:
    """Return the number in `_PLACES` of where a record's right answer begins."""
    if "target_start" in record:
        return bisect_right(_PLACE_LIMITS, record["target_start"])
    return _PLACES.index("in no window" if record["target"] else "no answer")


def _marked_answer(passage: str, text: str, start: int | None, end: int | None, is_right: bool) -> list[list[Any]]:
    """Return the parts of a cell that shows an answer amid its passage, or alone if it has no place there."""
    if start is None or end is None:
        return [[text, "answer" if text else "no answer", is_right]]
    span = (start, end, "answer")
    excerpt = slice(max(0, start - _CONTEXT), min(len(passage), end + _CONTEXT))
    return marked_parts(passage, [span], right={span} if is_right else set(), excerpt=excerpt)


class AnswerSpanPanel(Panel):
    """Shows some answers in their passages, and the scores by where the right answer stands.

    The first cell of a row names its kind. Merging turns the first kind into the other two, which are stored:

    - `["question", a row of the second kind, a row of the third]`
    - `["place", its number, questions, summed F1]`
    - `["sample", example's index, whether it is right, question, parts of the target, parts of the prediction]`
    """

    key = "answer_spans"
    title = "Answers"
    image = "scores_by_place"
    table_names = ("place_scores",)

    @classmethod
    def row(cls, record: dict[str, Any]) -> list[Any]:
        """Keep a record's "score", which is its F1, and the excerpts around its two answers."""
        is_right = record["score"] == 1
        passage = record["pair"]
        target = _marked_answer(passage, record["target"], record.get("target_start"), record.get("target_end"), True)
        predicted = _marked_answer(passage, record["prediction"], record["start"], record["end"], is_right)
        place_row = ["place", _place(record), 1, record["score"]]
        sample_row = ["sample", record["index"], is_right, record["input"][:_LONGEST_QUESTION], target, predicted]
        return ["question", place_row, sample_row]

    @classmethod
    def merged(cls, rows: list[list[Any]]) -> list[list[Any]]:
        """Add up the scores of each place, and keep a few samples: wrong answers, and right ones if those are few."""
        sums: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(2))
        samples = []
        for given_row in rows:
            inner_rows = given_row[1:] if given_row[0] == "question" else [given_row]
            for row in inner_rows:
                if row[0] == "place":
                    sums[row[1]] += row[2:]
                else:
                    samples.append(row)
        samples.sort(key=lambda row: (row[2], sampling_key(index=row[1])))
        # Rounding keeps the order of the additions, and so the number of devices, from showing.
        place_rows = [["place", place, *sums[place].round(6).tolist()] for place in sorted(sums)]
        return place_rows + samples[:_MAX_QUESTIONS]

    def _scores(self) -> list[list[Any]]:
        place_rows = [row[1:] for row in self.rows if row[0] == "place"]
        return [[_PLACES[place], int(count), f1 / count] for place, count, f1 in place_rows]

    def figure(self) -> Any:
        from matplotlib.figure import Figure

        names, counts, f1s = zip(*self._scores(), strict=True)
        positions = range(len(names))
        figure = Figure(figsize=(6.3, 1.4 + 0.3 * len(names)), dpi=110, layout="constrained")
        axes = figure.subplots()
        axes.barh(positions, f1s, height=0.7, color="#9ecae9")
        axes.set_yticks(positions, [f"{name} ({count:,})" for name, count in zip(names, counts, strict=True)], size=9)
        axes.set(xlim=(0, 1), ylim=(len(names) - 0.4, -0.6))
        axes.set_title("F1 by where the right answer begins (questions)", size=10)
        axes.spines[:].set_visible(False)
        return figure

    def tables(self) -> list[Table]:
        samples = [row[3:] for row in self.rows if row[0] == "sample"]
        return [
            Table(
                title="Some answers in their passages. Wrong ones are red, and come first",
                columns=["question", "target", "prediction"],
                rows=[[question, MarkedText(target), MarkedText(predicted)] for question, target, predicted in samples],
            ),
            Table(
                title="Scores by where the right answer begins",
                columns=["place", "questions", "f1"],
                rows=self._scores(),
                name="place_scores",
            ),
        ]
