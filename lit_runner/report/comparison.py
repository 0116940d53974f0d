"""Whether one run's model scores higher than another's by more than chance, on the examples that both have scored.

That is a finding about two trained models. It is not one about their settings, since another seed gives another model.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from callbacks.scored_file import ScoredFile
from lit_models.metrics.scored import Scored
from lit_models.metrics.uncertainty import paired_p_value
from lit_runner.report.analysis import score_text
from lit_runner.report.runs import Run

_SIGNIFICANCE_LEVEL = 0.05
_MAX_LISTED = 50


@dataclass
class Comparison:
    """The result of comparing two runs.

    Attributes:
        changed: Some examples that have got better and some that have got worse, each list under its heading.
    """

    title: str
    finding: str
    evidence: str
    changed: dict[str, list[dict[str, Any]]] = field(default_factory=dict)


@dataclass
class _Side:
    """One run's evaluation, and those of its examples that are compared. Both sides have them in the same order."""

    file: ScoredFile
    compared: Scored

    def texts(self, position: int) -> Mapping[str, Any] | None:
        """Return the texts of a compared example, if the run has kept them."""
        return self.file.texts.get(self.compared.columns["index"][position])


def _distinct_keys(scored: Scored) -> np.ndarray:
    """Return a key for each example. Repeats get a counter, so that they pair up in order."""
    order = scored.columns["key"].argsort(kind="stable")
    sorted_keys = scored.columns["key"][order]
    repeat_numbers = np.arange(len(sorted_keys)) - sorted_keys.searchsorted(sorted_keys)
    return (sorted_keys + repeat_numbers)[order.argsort()]


def _pair_up(first: ScoredFile, second: ScoredFile) -> tuple[_Side, _Side] | None:
    """Match the examples that two evaluations share. Return None if they share none, or score them differently."""
    _, first_rows, second_rows = np.intersect1d(
        _distinct_keys(first.scored), _distinct_keys(second.scored), return_indices=True
    )
    if len(first_rows) == 0 or not first.scored.scorer.compares_with(second.scored.scorer):
        return None
    is_unseen = ~(first.scored.seen[first_rows] | second.scored.seen[second_rows])
    if is_unseen.any():  # A model that was trained on an example has an unfair advantage there.
        first_rows = first_rows[is_unseen]
        second_rows = second_rows[is_unseen]
    return _Side(first, first.scored.rows(first_rows)), _Side(second, second.scored.rows(second_rows))


def _changed_examples(before: _Side, after: _Side, gains: np.ndarray) -> dict[str, list[dict[str, Any]]]:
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


def _describe_examples(before: _Side, after: _Side, split: str) -> str:
    """Say which examples are compared."""
    count = len(before.compared)
    description = f"the {count:,} {split} examples"
    if len(before.file.scored) > count or len(after.file.scored) > count:
        description += " that they share"
    if before.compared.seen.any() or after.compared.seen.any():
        description += ", all of which are in the training data of one or both"
    elif before.file.scored.seen.any() or after.file.scored.seen.any():
        description += " and that neither was trained on"
    return description


def _paired_test(before: _Side, after: _Side, title: str, split: str) -> Comparison:
    """Compare two sides by the task's first score."""
    scorer_before = before.compared.scorer
    scorer_after = after.compared.scorer
    numbers_before = before.compared.numbers
    numbers_after = after.compared.numbers
    metric = scorer_before.names[0]
    is_lower_better = metric in scorer_before.errors

    score_before = scorer_before.totals(numbers_before)[metric]
    score_after = scorer_after.totals(numbers_after)[metric]
    groups = before.compared.groups if after.compared.groups is None else after.compared.groups
    sums_before = scorer_before.sums(numbers_before)
    sums_after = scorer_after.sums(numbers_after)
    p_value = paired_p_value(scorer_before, sums_before, sums_after, groups)
    if p_value < _SIGNIFICANCE_LEVEL:
        has_improved = score_after < score_before if is_lower_better else score_after > score_before
        finding = f"this model does {'better' if has_improved else 'worse'} on these examples."
    else:
        finding = "the difference may be chance."

    differences = (scorer_after.by_example(numbers_after) - scorer_before.by_example(numbers_before)).round(6)
    gains = -differences if is_lower_better else differences
    p_text = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"
    evidence = (
        f"{metric} {score_text(score_after)} against {score_text(score_before)}, "
        f"on {_describe_examples(before, after, split)}: "
        f"{np.sum(gains > 0):,} got better and {np.sum(gains < 0):,} worse. A paired test gives {p_text}. "
        "That compares two trained models, and not their settings: another seed alone may move a score as far."
    )
    return Comparison(title=title, finding=finding, evidence=evidence, changed=_changed_examples(before, after, gains))


def _scored_files(run: Run, split: str) -> list[ScoredFile]:
    """Return a run's scored examples for "test" or "validation". Its later tests come before the one that ended it."""
    kinds = ("later test", "test") if split == "test" else ("validation",)
    files = []
    for kind in kinds:
        for evaluation in run.evaluations:
            if evaluation.split == kind and evaluation.examples is not None:
                files.append(evaluation.examples)
    return files


def compare(first: Run, second: Run) -> Comparison:
    """Compare the second run with the first: on the test data where they share any, and else on the validation data."""
    title = f"{second.name} against {first.name}"
    for split in ("test", "validation"):
        for first_file, second_file in product(_scored_files(first, split), _scored_files(second, split)):
            sides = _pair_up(first_file, second_file)
            if sides is not None:
                before, after = sides
                return _paired_test(before, after, title=title, split=split)
    advice = "They have no scored example in common. Run test on both, with the same task, classes and --data.test."
    return Comparison(title=title, finding="not tested.", evidence=advice)
