"""Precision, recall and F1 by label."""

from typing import Any

from lit_models.panels.base import Panel, Table, printable

_MOST_DRAWN = 60


def label_scores(counts: list[list[Any]]) -> list[list[Any]]:
    """From a name and its right, predicted and actual counts: its examples, precision, recall and F1, worst first."""
    rows = [
        [name, actual, right / max(predicted, 1), right / max(actual, 1), 2 * right / (predicted + actual), *more]
        for name, right, predicted, actual, *more in counts
        if predicted or actual
    ]
    return sorted(rows, key=lambda row: (row[4], row[0]))


def score_bars(scores: list[list[Any]], title: str) -> Any:
    """A figure of `label_scores`. Of very many labels it shows the worst."""
    from matplotlib.figure import Figure

    shown, places = scores[:_MOST_DRAWN], range(min(len(scores), _MOST_DRAWN))
    figure = Figure(figsize=(6.3, 1.4 + 0.24 * len(shown)), dpi=110, layout="constrained")
    axes = figure.subplots()
    axes.barh(places, [row[4] for row in shown], height=0.7, color="#9ecae9", label="F1")
    for at, name, marker, colour in ((2, "precision", "o", "#0b3c5d"), (3, "recall", "x", "#d55e00")):
        axes.plot([row[at] for row in shown], places, marker, color=colour, markersize=5, label=name, clip_on=False)
    axes.set_yticks(places, [f"{printable(row[0])} ({row[1]:,})" for row in shown], size=9, parse_math=False)
    axes.set(xlim=(0, 1), ylim=(max(len(shown), 1) - 0.4, -0.6))
    axes.set_title(title + f": the {len(shown)} worst of {len(scores):,}" * (len(scores) > len(shown)), size=10)
    axes.grid(axis="x", color="#ececec")
    axes.set_axisbelow(True)
    axes.spines[:].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


class LabelPanel(Panel):
    """Its rows come from the module: a label, its three counts, its average precision, and the threshold."""

    key, title, image, table_names = "labels", "Labels", "scores_by_label", ("label_scores",)

    @classmethod
    def row(cls, record: dict[str, Any]) -> list[Any]:
        """Nothing: the counts depend on a threshold that is chosen after the last record."""
        return []

    @classmethod
    def merged(cls, rows: list[list[Any]]) -> list[list[Any]]:
        return list(filter(None, rows))

    def figure(self) -> Any:
        return score_bars(label_scores(self.rows), f"Labels (rows), at a threshold of {self.rows[0][-1]:g}")

    def tables(self) -> list[Table]:
        columns = ["label", "examples", "precision", "recall", "f1", "average precision"]
        scores = [row[:-1] for row in label_scores(self.rows)]
        return [Table(f"Scores of the {len(scores):,} labels, worst first", columns, scores, "label_scores")]
