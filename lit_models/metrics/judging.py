"""Turns the table of an evaluation into its verdict: the scores, their intervals and their baselines."""

import math

import numpy as np

from lit_models.metrics.loss import LossScorer
from lit_models.metrics.scored import Scored
from lit_models.metrics.scorer import Scorer
from lit_models.metrics.uncertainty import intervals
from lit_models.metrics.verdict import UNSEEN, Verdict


def _lacks_loss(scored: Scored) -> bool:
    """Return whether no label has a loss, as when the model knows none of them."""
    return "labels" in scored.columns and not scored.columns["labels"].any()


def _scorers(scored: Scored) -> list[tuple[Scorer, np.ndarray]]:
    """Return the task's scorer and that of the loss, each with its numbers."""
    scorers = [(scored.scorer, scored.numbers)]
    if "loss" in scored.columns and not isinstance(scored.scorer, LossScorer) and not _lacks_loss(scored):
        scorers.append((LossScorer(), np.column_stack([scored.columns["loss"], scored.columns["labels"]])))
    return scorers


def _scores(scored: Scored) -> dict[str, float]:
    scores: dict[str, float] = {}
    for scorer, numbers in _scorers(scored):
        with np.errstate(all="ignore"):  # A model that has diverged gets NaN for a score.
            scores |= scorer.totals(numbers)
            scores |= scorer.ranking_scores(numbers)
    return scores


def _intervals(scored: Scored) -> dict[str, list[float]]:
    by_name: dict[str, list[float]] = {}
    for scorer, numbers in _scorers(scored):
        if np.isfinite(numbers).all():
            by_name |= intervals(scorer, numbers, scored.groups)
    return by_name


def _group_count(scored: Scored) -> int:
    groups = scored.groups
    return 0 if groups is None else len(np.unique(groups))


def baseline_scores(scored: Scored) -> dict[str, float]:
    """Return the scores of the trivial answer, if the table has what that takes."""
    numbers = scored.columns["copied"] if "copied" in scored.columns else scored.scorer.baseline(scored.numbers)
    scores = {} if numbers is None else scored.scorer.totals(numbers)
    return {name: value for name, value in scores.items() if name not in scored.scorer.without_baseline}


def parts_to_score(scored: Scored) -> dict[str, Scored]:
    """Return the whole table, and its unseen examples if some were trained on, by the suffix of their scores' names."""
    if scored.seen.any() and not scored.seen.all():
        return {"": scored, UNSEEN: scored.unseen()}
    return {"": scored}


def judge(
    scored: Scored, stage: str, step: int, metric_scores: dict[str, float], baselines: dict[str, dict[str, float]]
) -> Verdict:
    """Return the verdict of an evaluation.

    Args:
        scored: Its table.
        stage: "eval" or "test", which goes before each score's name.
        step: The optimiser steps that the model has had.
        metric_scores: The values of the module's `eval_metrics`. One that has the name of a scorer's score takes its
            place. It then gets an interval and an unseen twin only if the two agree.
        baselines: The `baseline_scores` of each of `parts_to_score`.
    """
    table_scores = _scores(scored)
    scores = {name: table_scores[name] for name in scored.scorer.shown_first} | metric_scores
    for name, value in (table_scores | scored.scorer.settings()).items():
        scores.setdefault(name, value)
    if "loss" not in table_scores and _lacks_loss(scored):
        scores.pop("loss", None)
    supported = [
        name for name, value in table_scores.items() if math.isclose(value, scores[name], rel_tol=1e-3, abs_tol=1e-5)
    ]
    verdict = Verdict(
        step=step,
        examples=len(scored),
        scores={f"{stage}_{name}": value for name, value in scores.items()},
        shown_first=[f"{stage}_{name}" for name in scored.scorer.shown_first],
        seen=int(scored.seen.sum()),
        groups=_group_count(scored),
        unseen_groups=_group_count(scored.unseen()),
    )
    for suffix, part in parts_to_score(scored).items():
        part_scores = _scores(part) if suffix else scores
        part_intervals = _intervals(part)
        for name in supported:
            if name not in part_scores:
                continue
            logged_name = f"{stage}_{name}{suffix}"
            value = part_scores[name]
            verdict.scores[logged_name] = value
            if name in part_intervals:
                low, high = part_intervals[name]
                verdict.intervals[logged_name] = [min(low, value), max(high, value)]
                if name in baselines[suffix]:
                    verdict.baseline_scores[logged_name] = baselines[suffix][name]
    if verdict.baseline_scores:
        verdict.baseline = scored.scorer.baseline_name
    return verdict
