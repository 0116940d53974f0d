"""Which classes a classifier takes for which."""

from collections import Counter
from typing import Any

import numpy as np

from lit_models.panels.base import Panel, Table, printable

Confusion = Counter[tuple[str, str]]
"""The examples of each (target, prediction)."""

_MOST_MISTAKES = 15
_MOST_DRAWN = 100


def class_scores(confusion: Confusion) -> list[list[Any]]:
    """The name, examples, precision, recall and F1 of each class that was a target or a prediction, worst first."""
    targets, predictions = Counter[str](), Counter[str]()
    for (target, prediction), count in confusion.items():
        targets[target] += count
        predictions[prediction] += count
    rows: list[list[Any]] = []
    for name in targets | predictions:
        right, wanted, given = confusion[name, name], targets[name], predictions[name]
        rows.append([name, wanted, right / max(given, 1), right / max(wanted, 1), 2 * right / (wanted + given)])
    return sorted(rows, key=lambda row: (row[-1], row[0]))


def _matrix(confusion: Confusion) -> Any:
    """The matrix, at a size that leaves each name readable. Of very many classes it shows the worst."""
    from matplotlib.colors import PowerNorm
    from matplotlib.figure import Figure

    scores = class_scores(confusion)
    names = sorted((row[0] for row in scores[:_MOST_DRAWN]), key=str.casefold)
    totals = {row[0]: max(row[1], 1) for row in scores}
    counts = np.array([[confusion[target, prediction] for prediction in names] for target in names])
    shares = counts / np.array([totals[name] for name in names])[:, None]
    labels, few = [printable(name) for name in names], len(names) <= 20
    side = len(names) * (0.42 if few else 0.135) + 0.065 * max(map(len, labels)) + 1.2
    figure = Figure(figsize=(side, side), dpi=110, layout="constrained")
    axes = figure.subplots()
    # Mistakes are few, so the scale has to show small shares.
    for colours, hidden in (("Blues", ~np.eye(len(names), dtype=bool)), ("Reds", np.eye(len(names), dtype=bool))):
        cells = np.ma.masked_array(shares, hidden | (counts == 0))
        axes.pcolor(cells, cmap=colours, norm=PowerNorm(0.5, 0, 1.15))
    for row, column in zip(*counts.nonzero(), strict=True):
        colour = "white" if shares[row, column] > 0.4 else "black"
        style: dict[str, Any] = {"ha": "center", "va": "center", "size": 9 if few else 6, "in_layout": False}
        axes.text(column + 0.5, row + 0.55, str(counts[row, column]), color=colour, **style)
    text: dict[str, Any] = {"size": 10 if few else 8, "parse_math": False}
    axes.set_xticks(np.arange(len(names)) + 0.5, labels, rotation=90, **text)
    axes.set_yticks(np.arange(len(names)) + 0.5, labels, **text)
    axes.set(xlabel="predicted", ylabel="target", ylim=(len(names), 0), aspect="equal")
    if not few:
        axes.grid(color="#eeeeee")
    axes.set_axisbelow(True)
    if len(scores) > len(names):
        axes.set_title(f"The {len(names)} worst of {len(scores):,} classes")
    return figure


class ConfusionPanel(Panel):
    """Its rows are a target, a prediction, and their examples."""

    key, title, image, table_names = "confusion", "Classes", "confusion_matrix", ("class_scores",)

    def __init__(self, rows: list[list[Any]]) -> None:
        self.counts: Confusion = Counter()
        for target, prediction, count in rows:
            self.counts[target, prediction] += count

    @classmethod
    def row(cls, record: dict[str, Any]) -> list[Any]:
        return [record["target"], record["prediction"], 1]

    @classmethod
    def merged(cls, rows: list[list[Any]]) -> list[list[Any]]:
        return [[*pair, count] for pair, count in sorted(cls(rows).counts.items())]

    def figure(self) -> Any:
        return _matrix(self.counts)

    def tables(self) -> list[Table]:
        mistakes = [[*pair, count] for pair, count in self.counts.most_common() if pair[0] != pair[1]]
        columns, scores = ["class", "examples", "precision", "recall", "f1"], class_scores(self.counts)
        return [
            Table("Most confused", ["target", "taken for", "times"], mistakes[:_MOST_MISTAKES]),
            Table(f"Scores of the {len(scores):,} classes, worst first", columns, scores, "class_scores"),
        ]
