"""Whether one model, or one setting, scores higher than another by more than chance.

Two runs give a finding about two trained models. It is not one about their settings, since another seed gives another
model. That takes several seeds of each.
"""

import operator
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
from scipy import stats

from lit_models.metrics.loss import LossScorer
from lit_models.metrics.uncertainty import paired_p_value, rounding_unit
from lit_models.metrics.verdict import UNSEEN
from lit_models.panels import Table
from lit_runner.report.analysis import short_score
from lit_runner.report.reported_run import Run
from lit_runner.report.seeds import group_name, mean_and_spread
from lit_runner.report.shared_rows import SharedRows, Side, shared_rows

_SIGNIFICANCE_LEVEL = 0.05
_MAX_LISTED = 50

NOT_TESTED = "not tested."
BY_CHANCE = "the difference may be chance."


@dataclass
class Comparison:
    """The result of comparing two runs.

    Attributes:
        changed: Some examples that have got better and some that have got worse, each list under its heading.
        is_behind: Of two settings, whether the second has the worse mean, by however little.
        split: "test" or "validation", if it is of examples that both runs had scored.
        notes: Further sentences, to follow the evidence.
        by_label: Each label's score for both models.
    """

    title: str
    finding: str
    evidence: str
    changed: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    is_behind: bool = False
    split: str | None = None
    notes: list[str] = field(default_factory=list)
    by_label: Table | None = None


def example_gains(before: Side, after: Side) -> np.ndarray:
    """Return by how much each example has got better, in the task's first score."""
    scorer = before.compared.scorer
    metric = scorer.names[0]
    differences = after.compared.scorer.by_example(after.compared.numbers) - scorer.by_example(before.compared.numbers)
    differences = (differences / rounding_unit(scorer, metric, before.score(metric))).round(6)
    return -differences if metric in scorer.errors else differences


def changed_examples(before: Side, after: Side, gains: np.ndarray) -> dict[str, list[dict[str, Any]]]:
    """Return the examples that have improved the most and those that have worsened the most, by their headings."""
    changed = {}
    for direction, changes in (("better", gains), ("worse", -gains)):
        changed_count = np.count_nonzero(changes > 0)
        largest_first = (-changes).argsort(kind="stable")[:changed_count]
        rows: list[dict[str, Any]] = []
        for position in largest_first:
            texts_before = before.texts(position)
            texts_after = after.texts(position)
            if texts_before and texts_after:
                rows.append({**texts_after, "before": texts_before["prediction"]})
            if len(rows) == _MAX_LISTED:
                break
        heading = f"{changed_count:,} got {direction}"
        if len(rows) < changed_count:
            heading += f"; these are {len(rows)} of them"
        if rows:
            changed[heading] = rows
    return changed


def _p_text(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"


def _paired_test(shared: SharedRows, title: str) -> Comparison:
    """Compare two sides by the task's first score."""
    before, after = shared.sides
    scorer_before = before.compared.scorer
    scorer_after = after.compared.scorer
    numbers_before = before.compared.numbers
    numbers_after = after.compared.numbers
    metric = scorer_before.names[0]
    is_lower_better = metric in scorer_before.errors

    score_before = before.score(metric)
    score_after = after.score(metric)
    sums_before = scorer_before.sums(numbers_before)
    sums_after = scorer_after.sums(numbers_after)
    p_value = paired_p_value(scorer_before, sums_before, sums_after, shared.groups)
    if p_value < _SIGNIFICANCE_LEVEL:
        has_improved = score_after < score_before if is_lower_better else score_after > score_before
        finding = f"this model does {'better' if has_improved else 'worse'} on these examples."
    else:
        finding = BY_CHANCE

    gains = example_gains(before, after)
    evidence = (
        f"{metric} {short_score(score_after, metric)} against {short_score(score_before, metric)}, "
        f"on {shared.describe()}: "
        f"{np.sum(gains > 0):,} got better and {np.sum(gains < 0):,} worse. A paired test gives {_p_text(p_value)}. "
        "That compares two trained models, and not their settings: another seed alone may move a score as far."
    )
    changed = changed_examples(before, after, gains)
    return Comparison(title=title, finding=finding, evidence=evidence, changed=changed, split=shared.split)


def _not_tested(title: str, runs: list[Run]) -> Comparison:
    files = [evaluation.examples for run in runs for evaluation in run.evaluations if evaluation.examples]
    if files and all(isinstance(file.scored.scorer, LossScorer) for file in files):
        reason = (
            "They were scored on other text, other noise or another vocabulary, so their losses cannot be ranked. Give "
            "both the same --data.val and --data.val_denoisers. Between vocabularies, only bits per byte compare."
        )
        return Comparison(title=title, finding=NOT_TESTED, evidence=reason)
    advice = "They have no scored example in common. Run test on both, with the same task and --data.test."
    return Comparison(title=title, finding=NOT_TESTED, evidence=advice)


def compare(first: Run, second: Run) -> Comparison:
    """Compare the second run's model with the first's: on the test data if they share any, or else on validation."""
    title = f"{second.name} against {first.name}"
    shared = shared_rows([first, second])
    return _not_tested(title, [first, second]) if shared is None else _paired_test(shared, title)


def _seeds_p_value(first: np.ndarray, second: np.ndarray) -> float:
    """Return how often seeds alone give as large a gap between two means. This is Welch's test."""
    if np.ptp(first) == 0 and np.ptp(second) == 0:
        return float(first[0] == second[0])
    result = stats.ttest_ind_from_stats(
        first.mean(), first.std(ddof=1), len(first), second.mean(), second.std(ddof=1), len(second), equal_var=False
    )
    return float(result.pvalue)


def _mean_sums(sides: list[Side]) -> Any:
    sums = [side.compared.scorer.sums(side.compared.numbers) for side in sides]
    return reduce(operator.add, sums) / len(sums)


def compare_settings(first: list[Run], second: list[Run], metric: str = "") -> Comparison:
    """Compare two settings, each trained with several seeds. By default it goes by the task's first score.

    The second is called better only if the gap is beyond what other seeds would give, and what other examples would.
    """
    title = f"{group_name(second)} against {group_name(first)}"
    shared = shared_rows([*first, *second])
    if shared is None:
        return _not_tested(title, [*first, *second])
    before = shared.sides[: len(first)]
    after = shared.sides[len(first) :]
    scorer = before[0].compared.scorer
    name = metric.removeprefix("eval_").removesuffix(UNSEEN)
    if name not in scorer.names:
        name = scorer.names[0]

    scores_before = np.array([side.score(name) for side in before])
    scores_after = np.array([side.score(name) for side in after])
    across_seeds = _seeds_p_value(scores_before, scores_after)
    across_examples = paired_p_value(scorer, _mean_sums(before), _mean_sums(after), shared.groups, name)
    rise = scores_after.mean() - scores_before.mean()
    is_behind = bool(rise > 0 if name in scorer.errors else rise < 0)
    if across_seeds < _SIGNIFICANCE_LEVEL and across_examples < _SIGNIFICANCE_LEVEL:
        finding = f"this setting is {'worse' if is_behind else 'better'}."
    else:
        finding = BY_CHANCE
    evidence = (
        f"Mean {name} {mean_and_spread(scores_after, name)} against {mean_and_spread(scores_before, name)}, "
        f"on {shared.describe()}. "
        f"A test across seeds gives {_p_text(across_seeds)}, and one across examples {_p_text(across_examples)}."
    )
    return Comparison(title=title, finding=finding, evidence=evidence, is_behind=is_behind, split=shared.split)


def _compare_whole(first: list[Run], second: list[Run]) -> Comparison:
    if len(first) > 1 and len(second) > 1:
        return compare_settings(first, second)
    return compare(first[0], second[0])


def _with_part_alone(run: Run, part: str) -> Run:
    """Return a run as if it had scored only one of its parts. A run without parts stays as it is."""
    if not run.part_names:
        return run
    evaluations = [replace(evaluation, examples=evaluation.part_examples.get(part)) for evaluation in run.evaluations]
    return replace(run, evaluations=evaluations)


def _compare_part(first: list[Run], second: list[Run], part: str) -> Comparison:
    comparison = _compare_whole(
        [_with_part_alone(run, part) for run in first], [_with_part_alone(run, part) for run in second]
    )
    return replace(comparison, title=f"{comparison.title}, part {part}")


def compare_groups(first: list[Run], second: list[Run]) -> list[Comparison]:
    """Compare two groups of seeds. If either has only one, that is a comparison of their first models.

    Runs with parts are compared in each part that both have, and as a whole if all their parts compare. Beside a run
    without parts, those parts are compared that have scored some of its examples.
    """
    first_parts = first[0].part_names
    second_parts = second[0].part_names
    if first_parts and second_parts:
        comparisons = [_compare_part(first, second, part) for part in first_parts if part in second_parts]
    else:
        comparisons = [_compare_part(first, second, part) for part in first_parts or second_parts]
        comparisons = [comparison for comparison in comparisons if comparison.finding != NOT_TESTED]
    are_all_tested = all(comparison.finding != NOT_TESTED for comparison in comparisons)
    if not comparisons or (first_parts == second_parts and are_all_tested):
        comparisons.insert(0, _compare_whole(first, second))
    return comparisons
