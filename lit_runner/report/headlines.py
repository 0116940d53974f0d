"""The scores that a report leads with, and the warnings that say how far to believe them."""

from dataclasses import dataclass

from datamodules.sources.roles import listed
from lit_models.metrics.verdict import UNSEEN, Verdict
from lit_models.score_text import score_text
from lit_runner.report.reported_run import Evaluation, Run
from lit_runner.runs.record import Baseline

_FEW_EXAMPLES = 100


@dataclass
class Headline:
    """A score at the top of the page.

    Attributes:
        step: The step of the best validation. A test and a cross-validation have none.
        support: The sentences that give its interval, its examples and its trivial baseline.
        baseline: How TF-IDF does on the same examples.
    """

    title: str
    metric: str
    value: float
    step: int | None = None
    support: str | None = None
    baseline: Baseline | None = None


def _leading_metric(run: Run, evaluation: Evaluation) -> str:
    """Return the score that picked the best checkpoint, or else the task's first, as this evaluation names it."""
    monitor = run.best_metric or ""
    name = monitor.removeprefix("eval_")
    if not monitor.startswith("eval_") and evaluation.examples is not None:
        name = evaluation.examples.scored.scorer.names[0]
    metric = f"eval_{name}" if evaluation.split == "validation" else f"test_{name}"
    return evaluation.verdict.headline(metric) if evaluation.verdict else metric


def _support(verdict: Verdict | None, metric: str) -> str | None:
    """Return what goes beside a score. For a score of the unseen rows, that includes the whole split's."""
    if verdict is None or metric not in verdict.scores:
        return None
    support = verdict.support(metric)
    if metric.endswith(UNSEEN):
        whole_metric = metric.removesuffix(UNSEEN)
        value = score_text(whole_metric, verdict.scores[whole_metric])
        support += f" With the {verdict.seen:,} others, {whole_metric} is {value}."
    return support


def _title(metric: str, evaluation: Evaluation) -> str:
    if evaluation.split == "later test":
        return f"{metric} on {evaluation.source or 'later data'}"
    return metric


def _shown_first(run: Run) -> list[Headline]:
    """Return the scores that say more than the monitor does, each of the test or else of the best validation.

    A test may be of only one part of the data. The other parts then show their validation.
    """
    by_score: dict[str, Headline] = {}
    for evaluation in run.evaluations:
        verdict = evaluation.verdict
        if verdict is None:
            continue
        for name in verdict.shown_first:
            metric = verdict.headline(name)
            headline = Headline(
                _title(metric, evaluation), metric, verdict.scores[metric], support=_support(verdict, metric)
            )
            by_score.setdefault(name.partition("_")[2], headline)  # "test_f1" and "eval_f1" are both "f1".
    return list(by_score.values())


def headlines(run: Run) -> list[Headline]:
    """Return the test scores, and then the best validation's."""
    best = run.record.best
    if not best:
        return []
    test_headlines = []
    test_metric = best["metric"].replace("eval_", "test_", 1)
    has_test = any(evaluation.split == "test" for evaluation in run.evaluations)
    if not has_test and test_metric in run.record.test_scores:  # The oldest runs have kept only the score.
        test_headlines.append(
            Headline(title=test_metric, metric=test_metric, value=run.record.test_scores[test_metric])
        )

    best_verdict = None
    for evaluation in run.evaluations:
        verdict = evaluation.verdict
        if evaluation.split == "validation":
            best_verdict = verdict if evaluation.step == best["step"] else None
            continue
        metric = _leading_metric(run, evaluation)
        if verdict is not None and metric in verdict.scores:
            title = _title(metric, evaluation)
            baseline = run.record.baseline(evaluation.split)
            test_headlines.append(
                Headline(title, metric, verdict.scores[metric], support=_support(verdict, metric), baseline=baseline)
            )

    support = _support(best_verdict, best["metric"])
    if best_verdict is not None and support is not None:
        support += f" {best_verdict.caveat(run.record.is_tuned)}"
    has_folds = best_verdict is not None and best_verdict.folds > 0
    validation_headline = Headline(
        title=f"{'Cross-validated' if has_folds else 'Best'} {best['metric']}",
        metric=best["metric"],
        value=best["value"],
        step=None if has_folds else best["step"],
        support=support,
        baseline=run.record.baseline("val"),
    )
    return [*_shown_first(run), *test_headlines, validation_headline]


def _may_be_no_better_than_baseline(verdict: Verdict, metric: str, is_lower_better: bool) -> bool:
    """Return whether the baseline's score is within the model's interval, or better still."""
    if metric not in verdict.baseline_scores:
        return False
    baseline = verdict.baseline_scores[metric]
    low, high = verdict.intervals[metric]
    return baseline <= high if is_lower_better else baseline >= low


def verdict_warnings(run: Run) -> list[str]:
    """Return a warning for each thing that makes the leading score weak."""
    if not run.evaluations:
        return []
    evaluation = run.evaluations[0]
    verdict = evaluation.verdict
    if verdict is None:
        return []
    split = evaluation.split
    metric = _leading_metric(run, evaluation)

    warnings = []
    if verdict.is_of_training_set and verdict.groups:
        warnings.append(f"No {split} example is new to the model. The scores say nothing of new groups.")
    elif verdict.is_of_training_set:
        warnings.append(f"All {split} examples are in the training data. Their scores say nothing of new data.")
    example_count = verdict.examples - verdict.seen if metric.endswith(UNSEEN) else verdict.examples
    group_count = verdict.group_count(metric)
    if 0 < group_count < min(example_count, _FEW_EXAMPLES):
        warnings.append(f"Only {group_count:,} {split} group(s) were scored. Go by the interval, not by the score.")
    elif example_count < _FEW_EXAMPLES:
        warnings.append(f"Only {example_count:,} {split} examples were scored. Go by the interval, not by the score.")
    if evaluation.examples is None:
        return warnings

    scored = evaluation.examples.scored.unseen()
    rare_classes = scored.scorer.rare_classes(scored.numbers)
    if rare_classes:
        warnings.append(f"The {split} data has under 5 rows of {listed(rare_classes)}, so it says little of them.")
    score_name = metric.removesuffix(UNSEEN).partition("_")[2]  # "test_acc_unseen" gives "acc".
    if _may_be_no_better_than_baseline(verdict, metric, is_lower_better=score_name in scored.scorer.errors):
        warnings.append(f"The model is not clearly better than the baseline, {verdict.baseline}.")
    return warnings
