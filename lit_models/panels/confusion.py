"""A classifier's confusion matrix, and its scores by class."""

from collections import Counter
from typing import Any

import numpy as np

from lit_models.panels.base import Panel, Table, printable
from lit_models.panels.labels import LabelScore, label_score, worst_first

Confusion = Counter[tuple[str, str]]
"""The number of examples for each pair of a target and a prediction."""

_MAX_MISTAKES = 15
_MAX_DRAWN = 100
_MAX_IN_LARGE_CELLS = 20


def _score_classes(confusion: Confusion) -> list[LabelScore]:
    """Return the scores of each class that was a target or a prediction, worst first."""
    targets = Counter[str]()
    predictions = Counter[str]()
    for (target, prediction), count in confusion.items():
        targets[target] += count
        predictions[prediction] += count
    scores = [
        label_score(name, right=confusion[name, name], predicted=predictions[name], actual=targets[name])
        for name in targets | predictions
    ]
    return sorted(scores, key=worst_first)


def class_scores(confusion: Confusion) -> list[list[Any]]:
    """Return a table row for each class, worst first: its name, examples, precision, recall and F1."""
    return [list(score) for score in _score_classes(confusion)]


def _draw_cells(axes: Any, counts: np.ndarray, shares: np.ndarray, font_size: int) -> None:
    """Colour each cell by its share of the target's examples, and write its count into it."""
    from matplotlib.colors import PowerNorm

    is_right = np.eye(len(counts), dtype=bool)
    for colour_map, is_hidden in (("Blues", ~is_right), ("Reds", is_right)):
        cells = np.ma.masked_array(shares, is_hidden | (counts == 0))
        # Mistakes are few, so the scale has to show small shares.
        axes.pcolor(cells, cmap=colour_map, norm=PowerNorm(gamma=0.5, vmin=0, vmax=1.15))
    for row, column in np.argwhere(counts):
        colour = "white" if shares[row, column] > 0.4 else "black"
        count = str(counts[row, column])
        axes.text(
            column + 0.5, row + 0.55, count, color=colour, ha="center", va="center", size=font_size, in_layout=False
        )


def _draw_matrix(confusion: Confusion) -> Any:
    """Draw the matrix at a size that leaves each name readable. If there are very many classes, draw the worst."""
    from matplotlib.figure import Figure

    scores = _score_classes(confusion)
    drawn = sorted(scores[:_MAX_DRAWN], key=lambda score: score.name.casefold())
    names = [score.name for score in drawn]
    counts = np.array([[confusion[target, prediction] for prediction in names] for target in names])
    totals = np.array([max(score.examples, 1) for score in drawn])
    labels = [printable(name) for name in names]

    has_large_cells = len(names) <= _MAX_IN_LARGE_CELLS
    cell_inches = 0.42 if has_large_cells else 0.135
    label_inches = 0.065 * max(len(label) for label in labels)
    side = len(names) * cell_inches + label_inches + 1.2
    figure = Figure(figsize=(side, side), dpi=110, layout="constrained")
    axes = figure.subplots()
    _draw_cells(axes, counts, shares=counts / totals[:, None], font_size=9 if has_large_cells else 6)

    centres = np.arange(len(names)) + 0.5
    label_size = 10 if has_large_cells else 8
    axes.set_xticks(centres, labels, rotation=90, size=label_size, parse_math=False)
    axes.set_yticks(centres, labels, size=label_size, parse_math=False)
    axes.set(xlabel="predicted", ylabel="target", ylim=(len(names), 0), aspect="equal")
    if not has_large_cells:
        axes.grid(color="#eeeeee")
    axes.set_axisbelow(True)
    if len(scores) > len(names):
        axes.set_title(f"The {len(names)} worst of {len(scores):,} classes")
    return figure


class ConfusionPanel(Panel):
    """Shows which classes are mistaken for which. A row is `[target, prediction, number of examples]`."""

    key = "confusion"
    title = "Classes"
    image = "confusion_matrix"
    table_names = ("class_scores",)

    def __init__(self, rows: list[list[Any]]) -> None:
        self.counts: Confusion = Counter()
        for target, prediction, count in rows:
            self.counts[target, prediction] += count

    @classmethod
    def row(cls, record: dict[str, Any]) -> list[Any]:
        return [record["target"], record["prediction"], 1]

    @classmethod
    def merged(cls, rows: list[list[Any]]) -> list[list[Any]]:
        counts = cls(rows).counts
        return [[target, prediction, count] for (target, prediction), count in sorted(counts.items())]

    def figure(self) -> Any:
        return _draw_matrix(self.counts)

    def tables(self) -> list[Table]:
        mistakes = []
        for (target, prediction), count in self.counts.most_common():
            if target != prediction:
                mistakes.append([target, prediction, count])
        scores = class_scores(self.counts)
        return [
            Table(title="Most confused", columns=["target", "taken for", "times"], rows=mistakes[:_MAX_MISTAKES]),
            Table(
                title=f"Scores of the {len(scores):,} classes, worst first",
                columns=["class", "examples", "precision", "recall", "f1"],
                rows=scores,
                name="class_scores",
            ),
        ]
