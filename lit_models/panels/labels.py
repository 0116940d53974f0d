"""Precision, recall and F1 by label."""

from typing import Any, NamedTuple

from lit_models.panels.base import Panel, Table, printable

_MAX_DRAWN = 60


class LabelScore(NamedTuple):
    """The scores of one label, in the order of a table's columns."""

    name: str
    examples: int
    precision: float
    recall: float
    f1: float


def label_score(name: str, right: int, predicted: int, actual: int) -> LabelScore:
    """Score a label from how often it was predicted rightly, was predicted at all, and was the target."""
    return LabelScore(
        name=name,
        examples=actual,
        precision=right / max(predicted, 1),
        recall=right / max(actual, 1),
        f1=2 * right / (predicted + actual),
    )


def worst_first(score: LabelScore) -> tuple[float, str]:
    """Return the key that sorts scores by their F1, and then by their name."""
    return score.f1, score.name


def label_scores(counts: list[list[Any]]) -> list[LabelScore]:
    """Score rows of `[name, right, predicted, actual]`, worst first. Labels that never occur are left out."""
    scores = []
    for name, right, predicted, actual in counts:
        if predicted or actual:
            scores.append(label_score(name, right=right, predicted=predicted, actual=actual))
    return sorted(scores, key=worst_first)


def score_bars(scores: list[LabelScore], title: str) -> Any:
    """Draw a bar for each label's F1, with its precision and recall. If there are very many, draw the first."""
    from matplotlib.figure import Figure

    drawn = scores[:_MAX_DRAWN]
    if len(scores) > len(drawn):
        title += f": the {len(drawn)} worst of {len(scores):,}"
    positions = range(len(drawn))
    precisions = [score.precision for score in drawn]
    recalls = [score.recall for score in drawn]
    labels = [f"{printable(score.name)} ({score.examples:,})" for score in drawn]

    figure = Figure(figsize=(6.3, 1.4 + 0.24 * len(drawn)), dpi=110, layout="constrained")
    axes = figure.subplots()
    axes.barh(positions, [score.f1 for score in drawn], height=0.7, color="#9ecae9", label="F1")
    axes.plot(precisions, positions, "o", color="#0b3c5d", markersize=5, label="precision", clip_on=False)
    axes.plot(recalls, positions, "x", color="#d55e00", markersize=5, label="recall", clip_on=False)
    axes.set_yticks(positions, labels, size=9, parse_math=False)
    axes.set(xlim=(0, 1), ylim=(max(len(drawn), 1) - 0.4, -0.6))
    axes.set_title(title, size=10)
    axes.grid(axis="x", color="#ececec")
    axes.set_axisbelow(True)
    axes.spines[:].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


class LabelPanel(Panel):
    """Shows a multi-label classifier's scores by label.

    The module gives the rows. Each is `[label, right, predicted, actual, average precision, threshold]`.
    """

    key = "labels"
    title = "Labels"
    image = "scores_by_label"
    table_names = ("label_scores",)

    @classmethod
    def row(cls, record: dict[str, Any]) -> list[Any]:
        """Keep nothing, because the counts depend on a threshold that is chosen after the last record."""
        return []

    @classmethod
    def merged(cls, rows: list[list[Any]]) -> list[list[Any]]:
        return [row for row in rows if row]

    def _scores(self) -> list[LabelScore]:
        return label_scores([row[:4] for row in self.rows])

    def figure(self) -> Any:
        threshold = self.rows[0][-1]
        return score_bars(self._scores(), title=f"Labels (rows), at a threshold of {threshold:g}")

    def tables(self) -> list[Table]:
        average_precisions = {name: average_precision for name, _, _, _, average_precision, _ in self.rows}
        rows = [[*score, average_precisions[score.name]] for score in self._scores()]
        table = Table(
            title=f"Scores of the {len(rows):,} labels, worst first",
            columns=["label", "examples", "precision", "recall", "f1", "average precision"],
            rows=rows,
            name="label_scores",
        )
        return [table]
