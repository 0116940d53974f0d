"""What a report says of one run's evaluations: how good they are, where they fail, and what they are good for."""

import os
from typing import Any

import numpy as np

from callbacks.scored_file import ScoredFile
from datamodules.sources.roles import listed
from lit_models.metrics.calibration import calibration_error, reliability, threshold_table
from lit_models.metrics.scored import Scored, is_doubtful
from lit_models.metrics.uncertainty import intervals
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


def _metric(run: Run, split: str) -> str | None:
    """The score that picked the best checkpoint, on that split; or else the task's first."""
    monitor, evaluation = (run.record.best or {}).get("metric", ""), run.evaluations.get(split)
    examples = evaluation and evaluation.examples
    name = (
        monitor.removeprefix("eval_") if monitor.startswith("eval_") else examples and examples.scored.scorer.names[0]
    )
    return f"{'eval' if split == 'validation' else 'test'}_{name}" if name else None


def headlines(run: Run) -> list[dict[str, Any]]:
    """The test scores where there are any, and then the best validation's, each with what has to be said of it."""

    def support(split: str, metric: str, step: int) -> str | None:
        verdict = (evaluation := run.evaluations.get(split)) and evaluation.verdict
        return verdict.support(metric) if verdict and verdict.step == step and metric in verdict.scores else None

    if not (best := run.record.best):
        return []
    found = [{"title": f"Best {best['metric']}", "support": support("validation", best["metric"], best["step"])} | best]
    tests = []
    if (metric := _metric(run, "test")) in run.record.test_scores:
        said = support("test", metric, best["step"])
        tests.append({"title": metric, "value": run.record.test_scores[metric], "step": None, "support": said})
    later, metric = run.evaluations.get("later test"), _metric(run, "later test")
    if later and later.verdict and metric in later.verdict.scores:
        title, said = f"{metric} on {later.source or 'later data'}", later.verdict.support(metric)
        tests.append({"title": title, "value": later.verdict.scores[metric], "step": None, "support": said})
    return tests + found


def verdict_warnings(run: Run) -> list[str]:
    """What makes the leading score weak."""
    split, evaluation = next(iter(run.evaluations.items()), ("", None))
    if evaluation is None or (verdict := evaluation.verdict) is None:
        return []
    found, metric = [], _metric(run, split) or ""
    if verdict.examples < _FEW_EXAMPLES:
        found.append(f"Only {verdict.examples:,} {split} examples were scored. Go by the interval, not by the score.")
    if evaluation.examples and (rare := (scored := evaluation.examples.scored).scorer.rare_classes(scored.numbers)):
        found.append(f"The {split} data has under 5 rows of {listed(rare)}, so it says little of them.")
    if (baseline := verdict.baseline_scores.get(metric)) is not None and evaluation.examples:
        (low, high), scorer = verdict.intervals[metric], evaluation.examples.scored.scorer
        if baseline <= high if metric.partition("_")[2] in scorer.errors else low <= baseline:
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
        "thresholds": Table("What can be handled unseen", columns, [list(map(Formatted, row)) for row in rows]),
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
    panels = [kind(kept[kind.key]) for kind in Panel.__subclasses__() if kept.get(kind.key)]
    parts = {"step": evaluation.step, "source": evaluation.source, "worst": kept["worst"], "followed": kept["followed"]}
    parts["panels"] = [
        (each.title, as_picture(each.figure(), each.image.replace("_", " ").capitalize()), each.tables())
        for each in panels
    ]
    if examples is None or not np.isfinite(examples.scored.numbers).all():
        return parts
    return (
        parts | {"doubts": _doubts(examples), "by_length": _by_length(examples.scored)} | _calibration(examples.scored)
    )
