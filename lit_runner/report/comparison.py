"""Whether one run's model scores higher than another's by more than chance, on the examples that both have scored.

That is a finding about two trained models. It is none about their settings, since another seed gives another model.
"""

from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from callbacks.scored_file import ScoredFile
from lit_models.metrics.scored import Scored
from lit_models.metrics.uncertainty import paired_p_value
from lit_runner.report.analysis import score_text
from lit_runner.report.runs import Run

_LEVEL = 0.05
_MOST_LISTED = 50


@dataclass
class Comparison:
    """`changed` has some examples that have got better and some that have got worse, each under its heading."""

    title: str
    finding: str
    evidence: str
    changed: dict[str, list[dict[str, Any]]] = field(default_factory=dict)


def _keys(scored: Scored) -> np.ndarray:
    """Those of an example's repeats differ, so that the nth meets the nth."""
    order = scored.columns["key"].argsort(kind="stable")
    keys = scored.columns["key"][order]
    return (keys + np.arange(len(keys)) - keys.searchsorted(keys))[order.argsort()]


def _shared(first: ScoredFile, second: ScoredFile) -> tuple[Scored, Scored] | None:
    ours, theirs = first.scored, second.scored
    _, here, there = np.intersect1d(_keys(ours), _keys(theirs), return_indices=True)
    if not len(here) or not ours.scorer.compares_with(theirs.scorer):
        return None
    unseen = ~(ours.seen[here] | theirs.seen[there])
    if unseen.any():  # A model that was trained on an example has an unfair start there.
        here = here[unseen]
        there = there[unseen]
    return ours.rows(here), theirs.rows(there)


def _changed(files: list[ScoredFile], sides: tuple[Scored, Scored], gains: np.ndarray) -> dict[str, list[Any]]:
    found = dict[str, list[Any]]()
    for word, sign in (("better", 1), ("worse", -1)):
        rows, order = list[Any](), (-sign * gains).argsort(kind="stable")[: np.count_nonzero(sign * gains > 0)]
        for at in order:
            before, after = (file.texts.get(side.columns["index"][at]) for file, side in zip(files, sides, strict=True))
            if before and after and len(rows) < _MOST_LISTED:
                rows.append({**after, "before": before["prediction"]})
        some = f"; these are {len(rows)} of them" * (len(rows) < len(order))
        found |= {f"{len(order):,} got {word}{some}": rows} if rows else {}
    return found


def _tested(title: str, split: str, files: list[ScoredFile], sides: tuple[Scored, Scored]) -> Comparison:
    scorer, name = sides[0].scorer, sides[0].scorer.names[0]
    sign = -1 if name in scorer.errors else 1
    before, after = (side.scorer.totals(side.numbers)[name] for side in sides)
    p_value = paired_p_value(scorer, *(side.scorer.sums(side.numbers) for side in sides))
    gains = sign * np.subtract(*(side.scorer.by_example(side.numbers) for side in reversed(sides))).round(6)
    finding = "the difference may be chance."
    if p_value < _LEVEL:
        finding = f"this model does {'better' if sign * (after - before) > 0 else 'worse'} on these examples."
    which = " that they share" if any(len(file.scored) > len(gains) for file in files) else ""
    if any(side.seen.any() for side in sides):
        which += ", all of which are in the training data of one or both"
    elif any(file.scored.seen.any() for file in files):
        which += " and that neither was trained on"
    evidence = (
        f"{name} {score_text(after)} against {score_text(before)}, on the {len(gains):,} {split} examples"
        f"{which}: {np.sum(gains > 0):,} got better and {np.sum(gains < 0):,} worse. "
        f"A paired test gives {'p < 0.001' if p_value < 0.001 else f'p = {p_value:.2g}'}. "
        "That compares two trained models, and not their settings: another seed alone may move a score as far."
    )
    return Comparison(title, finding, evidence, _changed(files, sides, gains))


def _scored(run: Run, split: str) -> list[ScoredFile]:
    return [each.examples for each in run.evaluations if each.split == split and each.examples is not None]


def compare(first: Run, second: Run) -> Comparison:
    """On the test data where they share any, and else on the validation data."""
    title = f"{second.name} against {first.name}"
    tests = [_scored(run, "later test") + _scored(run, "test") for run in (first, second)]
    validations = [_scored(run, "validation") for run in (first, second)]
    for split, candidates in (("test", tests), ("validation", validations)):
        for files in product(*candidates):
            if sides := _shared(*files):
                return _tested(title, split, list(files), sides)
    way_out = "They have scored no example alike. Run test on both, with the same task, classes and --data.test."
    return Comparison(title, "not tested.", way_out)
