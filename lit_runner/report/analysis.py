"""What a report says of one run's evaluations: how good they are, where they fail, and what they are good for."""

import os
from typing import Any

import numpy as np

from callbacks.scored_file import ScoredFile
from datamodules.sources.roles import listed
from lit_models.metrics.calibration import calibration_error, reliability, threshold_table
from lit_models.metrics.scored import Scored, is_doubtful
from lit_models.metrics.uncertainty import intervals
from lit_models.metrics.verdict import UNSEEN, Verdict
from lit_models.panels import Panel, Table
from lit_runner.report.plots import as_picture, calibration_picture
from lit_runner.report.runs import Evaluation, Run

_FEW_EXAMPLES = 100
_LENGTH_GROUPS, _SMALLEST_GROUP = 4, 10
_MOST_DOUBTS = 100


class Formatted(str):
    """A cell of figures, which is not to be wrapped."""


def score_text(value: float) -> str:
    """With the digits that suit its size."""
    return f"{value:.2f}" if abs(value) >= 10 else f"{value:.4f}"


def _metric(run: Run, evaluation: Evaluation) -> str:
    """Name the score that picked the best checkpoint, or else the task's first, as that evaluation has logged it."""
    monitor = (run.record.best or {}).get("metric", "")
    name = monitor.removeprefix("eval_")
    if not monitor.startswith("eval_") and evaluation.examples is not None:
        name = evaluation.examples.scored.scorer.names[0]
    metric = f"eval_{name}" if evaluation.split == "validation" else f"test_{name}"
    return evaluation.verdict.headline(metric) if evaluation.verdict else metric


def _support(verdict: Verdict | None, metric: str) -> str | None:
    """Say what goes beside a score, with the whole split's after that of its unseen rows."""
    if verdict is None or metric not in verdict.scores:
        return None
    whole = metric.removesuffix(UNSEEN)
    if whole == metric:
        return verdict.support(metric)
    return f"{verdict.support(metric)} With the {verdict.seen:,} others, {whole} is {verdict.scores[whole]:.4f}."


def headlines(run: Run) -> list[dict[str, Any]]:
    """List the test scores, and then the best validation's, each with what has to be said of it."""
    best = run.record.best
    if not best:
        return []
    found = []
    validation = None
    for evaluation in run.evaluations:
        verdict = evaluation.verdict
        metric = _metric(run, evaluation)
        if evaluation.split == "validation":
            validation = verdict if evaluation.step == best["step"] else None
        elif verdict is not None and metric in verdict.scores:
            title = metric if evaluation.split == "test" else f"{metric} on {evaluation.source or 'later data'}"
            support = _support(verdict, metric)
            found.append({"title": title, "value": verdict.scores[metric], "step": None, "support": support})
    test_metric = best["metric"].replace("eval_", "test_", 1)
    has_test = any(evaluation.split == "test" for evaluation in run.evaluations)
    if not has_test and test_metric in run.record.test_scores:  # The oldest runs have kept only the score.
        found.insert(0, {"title": test_metric, "value": run.record.test_scores[test_metric], "step": None})
    return [*found, {"title": f"Best {best['metric']}", "support": _support(validation, best["metric"])} | best]


def verdict_warnings(run: Run) -> list[str]:
    """List what makes the leading score weak."""
    if not run.evaluations or run.evaluations[0].verdict is None:
        return []
    evaluation = run.evaluations[0]
    verdict = run.evaluations[0].verdict
    split = evaluation.split
    metric = _metric(run, evaluation)
    found = []
    if verdict.is_of_training_set:
        found.append(f"All {split} examples are in the training data. Their scores say nothing of new data.")
    count = verdict.examples - verdict.seen if metric.endswith(UNSEEN) else verdict.examples
    if count < _FEW_EXAMPLES:
        found.append(f"Only {count:,} {split} examples were scored. Go by the interval, not by the score.")
    if evaluation.examples is None:
        return found
    scored = evaluation.examples.scored.unseen()
    if rare := scored.scorer.rare_classes(scored.numbers):
        found.append(f"The {split} data has under 5 rows of {listed(rare)}, so it says little of them.")
    if metric in verdict.baseline_scores:
        baseline = verdict.baseline_scores[metric]
        low, high = verdict.intervals[metric]
        is_error = metric.removesuffix(UNSEEN).partition("_")[2] in scored.scorer.errors
        if baseline <= high if is_error else low <= baseline:
            found.append(f"The model is not clearly better than the baseline, {verdict.baseline}.")
    return found


def _by_length(scored: Scored) -> Table | None:
    lengths, name = scored.columns["length"], scored.scorer.names[0]
    shares = np.linspace(0, 1, min(_LENGTH_GROUPS, len(scored) // _SMALLEST_GROUP) + 1)[1:-1]
    groups, rows = np.searchsorted(np.quantile(lengths, shares), lengths), []
    for part in (scored.rows(groups == group) for group in np.unique(groups)):
        tokens, value = part.columns["length"], scored.scorer.totals(part.numbers)[name]
        interval = " to ".join(map(score_text, intervals(scored.scorer, part.numbers)[name]))
        cells = f"{tokens.min():,} to {tokens.max():,}", f"{len(part):,}", score_text(value), interval
        rows.append(list(map(Formatted, cells)))
    return (
        Table(f"Scores by input length: {name}", ["tokens", "rows", "score", "95% interval"], rows)
        if len(rows) > 1
        else None
    )


def _calibration(scored: Scored) -> dict[str, Any]:
    hits = scored.scorer.hits(scored.numbers)
    if not hits or not (known := np.isfinite(scored.columns.get("confidence", np.nan))).any():
        return {}
    confidence, right = scored.columns["confidence"][known], next(iter(hits.values()))[known]
    rows = [
        [f"{threshold:g}", f"{count:,} ({count / len(right):.0%})", f"{accuracy:.1%}", "{:.0%} to {:.0%}".format(*ends)]
        for threshold, count, accuracy, ends in threshold_table(confidence, right)
    ]
    columns = ["from", "rows", "right", "95% interval"]
    return {
        "thresholds": Table("Which predictions need no review", columns, [list(map(Formatted, row)) for row in rows]),
        "calibration": calibration_picture(reliability(confidence, right)),
        "calibration_error": calibration_error(confidence, right),
    }


def _doubts(examples: ScoredFile) -> list[dict[str, Any]] | None:
    columns = examples.scored.columns
    if "label_probability" not in columns:
        return None
    ranked = sorted(each for each in zip(columns["label_probability"], columns["index"], strict=True) if each[0] < 1)
    rows = ((probability, examples.texts.get(index)) for probability, index in ranked[:_MOST_DOUBTS])
    return [
        {**row, "probability": f"{probability:.2g}", "place": os.path.basename(row["place"] or "")}
        for probability, row in rows
        if row and is_doubtful(probability, row)
    ]


def analysis(evaluation: Evaluation) -> dict[str, Any]:
    """The parts of the page for one split."""
    kept, examples = evaluation.samples, evaluation.examples
    panels = Panel.stored_in(kept)
    parts: dict[str, Any] = {"name": evaluation.split, "step": evaluation.step, "source": evaluation.source}
    parts |= {"worst": kept["worst"], "followed": kept["followed"]}
    parts["panels"] = [
        (each.title, as_picture(each.figure(), each.image.replace("_", " ").capitalize()), each.tables())
        for each in panels
    ]
    if examples is None or not np.isfinite(examples.scored.numbers).all():
        return parts
    unseen = examples.scored.unseen()
    return parts | {"doubts": _doubts(examples), "by_length": _by_length(unseen)} | _calibration(unseen)
