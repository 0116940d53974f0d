"""A report's section on one evaluation: where the model fails, and which of its predictions can be relied on."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from callbacks.marked_mistakes import MarkedMistake
from callbacks.scored_file import ScoredFile
from lit_models.metrics.calibration import RatedPredictions, calibration_error, from_bands, reliability, threshold_table
from lit_models.metrics.entities import EntityScorer
from lit_models.metrics.scored import Scored, is_doubtful
from lit_models.metrics.uncertainty import intervals
from lit_models.panels import Panel, Table
from lit_models.score_text import score_text
from lit_runner.report.plots import Picture, as_picture, calibration_picture
from lit_runner.report.reported_run import Evaluation

_MAX_LENGTH_GROUPS = 4
_SMALLEST_LENGTH_GROUP = 10
_MAX_WRONG_LABELS = 100


class Figures(str):
    """A table's cell that holds figures, and that the page does not wrap."""


def short_score(value: float, name: str) -> str:
    """Write a value of the score `name` for the page, where a large one has fewer decimals."""
    return score_text(name, value, decimals=2 if abs(value) >= 10 else 4)


@dataclass
class DrawnPanel:
    """A `Panel`, ready for the page."""

    title: str
    picture: Picture
    tables: list[Table]


@dataclass
class Calibration:
    """How well the model's confidence tells right predictions from wrong ones, or right entities from wrong ones."""

    thresholds: Table
    picture: Picture
    error: float
    is_of_entities: bool = False


@dataclass
class Analysis:
    """The parts of the page for one evaluation. A part is None where the task or the run has nothing for it.

    Attributes:
        worst: The examples with the worst predictions.
        followed: The examples that every validation shows, from all over the split.
        wrong_labels: The examples whose labels are likely wrong, the likeliest first.
        marked: For some of the worst, by their index, the input with the words that led to the mistake.
    """

    split: str
    step: int
    source: str
    worst: list[dict[str, Any]]
    followed: list[dict[str, Any]]
    panels: list[DrawnPanel]
    marked: dict[int, MarkedMistake]
    wrong_labels: list[dict[str, Any]] | None = None
    by_length: Table | None = None
    calibration: Calibration | None = None


def _draw_panel(panel: Panel) -> DrawnPanel:
    picture_title = panel.image.replace("_", " ").capitalize()
    return DrawnPanel(panel.title, as_picture(panel.figure(), picture_title), panel.tables())


def _scores_by_length(scored: Scored) -> Table | None:
    """Return the task's first score for groups of inputs of about equal size, from the shortest to the longest."""
    metric = scored.scorer.names[0]
    lengths = scored.columns["length"]
    group_count = min(_MAX_LENGTH_GROUPS, len(scored) // _SMALLEST_LENGTH_GROUP)
    inner_quantiles = np.linspace(0, 1, group_count + 1)[1:-1]
    group_of_example = np.searchsorted(np.quantile(lengths, inner_quantiles), lengths)
    rows = []
    for group_number in np.unique(group_of_example):
        group = scored.rows(group_of_example == group_number)
        group_lengths = group.columns["length"]
        score = scored.scorer.totals(group.numbers)[metric]
        low, high = intervals(scored.scorer, group.numbers, group.groups)[metric]
        cells = [
            f"{group_lengths.min():,} to {group_lengths.max():,}",
            f"{len(group):,}",
            short_score(score, metric),
            f"{short_score(low, metric)} to {short_score(high, metric)}",
        ]
        rows.append([Figures(cell) for cell in cells])
    if len(rows) < 2:
        return None
    return Table(f"Scores by input length: {metric}", ["tokens", "rows", "score", "95% interval"], rows)


def _thresholds(predictions: RatedPredictions, unit: str, right_answers: int | None = None) -> Calibration:
    """Return the table of thresholds and its picture. With the number of all `right_answers`, it has the recall."""
    confidence, is_right, groups = predictions
    rows = []
    for threshold, count, accuracy, (low, high) in threshold_table(confidence, is_right, groups):
        cells = [
            f"{threshold:g}",
            f"{count:,} ({count / len(is_right):.0%})",
            f"{accuracy:.1%}",
            f"{low:.0%} to {high:.0%}",
        ]
        if right_answers is not None:
            cells.append(f"{count * accuracy / max(1, right_answers):.1%}")
        rows.append([Figures(cell) for cell in cells])
    columns = ["from", unit, "right", "95% interval"]
    if right_answers is not None:
        columns.append("recall")
    return Calibration(
        thresholds=Table("Which predictions need no review", columns, rows),
        picture=calibration_picture(reliability(confidence, is_right)),
        error=calibration_error(confidence, is_right),
        is_of_entities=right_answers is not None,
    )


def _calibration(scored: Scored) -> Calibration | None:
    """Return the calibration, for a task whose predictions have a confidence and are either right or wrong."""
    if isinstance(scored.scorer, EntityScorer) and "bands" in scored.columns:
        entities = from_bands(scored.columns["bands"], scored.groups)
        actual_count = scored.scorer.actual_entities(scored.numbers)
        return _thresholds(entities, "entities", actual_count) if len(entities.right) else None
    hits_by_score = scored.scorer.hits(scored.numbers)
    if not hits_by_score or "confidence" not in scored.columns:
        return None
    has_confidence = np.isfinite(scored.columns["confidence"])
    if not has_confidence.any():
        return None
    confidence = scored.columns["confidence"][has_confidence]
    hits_of_first_score = next(iter(hits_by_score.values()))
    is_right = hits_of_first_score[has_confidence]
    return _thresholds(RatedPredictions(confidence, is_right, scored.rows(has_confidence).groups), "rows")


def _wrong_labels(examples: ScoredFile) -> list[dict[str, Any]] | None:
    """Return the examples to whose own labels the model gives the least probability."""
    columns = examples.scored.columns
    if "label_probability" not in columns:
        return None
    pairs = zip(columns["label_probability"], columns["index"], strict=True)
    ranked = sorted((probability, index) for probability, index in pairs if probability < 1)
    rows = []
    for probability, index in ranked[:_MAX_WRONG_LABELS]:
        texts = examples.texts.get(index)
        if texts and is_doubtful(probability, texts):
            file_and_line = os.path.basename(texts["place"] or "")
            rows.append({**texts, "probability": f"{probability:.2g}", "place": file_and_line})
    return rows


def analyse(evaluation: Evaluation) -> Analysis:
    """Return the parts of the page for one evaluation."""
    analysis = Analysis(
        split=evaluation.split,
        step=evaluation.step,
        source=evaluation.source,
        worst=evaluation.samples["worst"],
        followed=evaluation.samples["followed"],
        panels=[_draw_panel(panel) for panel in Panel.stored_in(evaluation.samples)],
        marked={int(index): mistake for index, mistake in evaluation.samples.get("marked", {}).items()},
    )
    examples = evaluation.examples
    if examples is not None and np.isfinite(examples.scored.numbers).all():
        unseen = examples.scored.unseen()
        analysis.wrong_labels = _wrong_labels(examples)
        analysis.by_length = _scores_by_length(unseen)
        analysis.calibration = _calibration(unseen)
    return analysis
