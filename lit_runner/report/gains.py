"""Says in words and in a table what a later model has gained and lost against an earlier one, on the same rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from callbacks.sample_records import SHORT_TEXT, shown
from callbacks.scored_file import ScoredFile
from lit_models.handlers.records import Record
from lit_models.metrics.by_label import ByLabel, by_label, output_names
from lit_models.metrics.scored import Scored
from lit_models.metrics.uncertainty import paired_interval
from lit_models.panels import Table
from lit_runner.errors import UsageError
from lit_runner.report.analysis import Figures, short_score
from lit_runner.report.comparison import BY_CHANCE, Comparison, changed_examples, example_gains
from lit_runner.report.shared_rows import Side

_SCORE_WORDS = {"acc": "accuracy", "f1": "F1", "rmse": "RMSE", "exact_match": "exact match"}
_MAX_NAMED = 8


@dataclass
class PairedRows:
    """Two models' records for the same rows, with the same targets.

    Attributes:
        earlier_outputs: The names of the earlier model's outputs.
        table: The later run's table of the rows. It has their groups, and that run's scorer.
    """

    earlier_name: str
    later_name: str
    earlier_outputs: list[str]
    earlier: list[Record]
    later: list[Record]
    table: Scored

    @cached_property
    def by_label(self) -> ByLabel:
        return by_label(self.table.scorer, self.earlier_outputs)

    @cached_property
    def earlier_labels(self) -> set[str]:
        return self.by_label.labels_of(self.earlier_outputs)

    @cached_property
    def later_labels(self) -> set[str]:
        return self.by_label.labels_of(output_names(self.table.scorer))

    @property
    def has_common_labels(self) -> bool:
        """Whether the models have a label in common, or their task has no labels."""
        return not self.later_labels or not self.later_labels.isdisjoint(self.earlier_labels)

    def in_shared_labels(self) -> Self:
        """Return the rows as they would be without the labels that only one of the models has."""
        others = self.earlier_labels ^ self.later_labels
        earlier = [self.by_label.without(record, others) for record in self.earlier]
        later = [self.by_label.without(record, others) for record in self.later]
        return replace(
            self,
            earlier=[record for record in earlier if record is not None],
            later=[record for record in later if record is not None],
            table=self.table.rows(np.array([record is not None for record in later], dtype=bool)),
        )

    def scored(self, records: list[Record]) -> Scored:
        """Return the table of one model's records, by a scorer that knows the labels of both."""
        scorer = self.by_label.scorer
        numbers = scorer.numbers_of([self.by_label.on_equal_terms(record) for record in records])
        if not np.isfinite(numbers).all():
            raise UsageError("One of the models has diverged: its predictions are not numbers.")
        return Scored(scorer, self.table.columns | {"index": np.arange(len(records)), "numbers": numbers})


def _signed(value: float, metric: str) -> str:
    return f"{'-' if value < 0 else '+'}{short_score(abs(value), metric)}"


def _difference(rows: PairedRows, before: Scored, after: Scored) -> tuple[str, str]:
    """Return the finding, and the two scores with their difference. The finding is what the interval says."""
    scorer = after.scorer
    metric = scorer.names[0]
    score_before = scorer.totals(before.numbers)[metric]
    score_after = scorer.totals(after.numbers)[metric]
    low, high = paired_interval(scorer, before.numbers, after.numbers, after.groups)
    is_lower_better = metric in scorer.errors
    finding = "the two score the same." if score_after == score_before else BY_CHANCE
    if low > 0 or high < 0:
        has_improved = high < 0 if is_lower_better else low > 0
        finding = f"{rows.later_name} does {'better' if has_improved else 'worse'}."
    name = _SCORE_WORDS.get(metric, metric) + (" (lower is better)" if is_lower_better else "")
    scores = (
        f"The {name} went from {short_score(score_before, metric)} to {short_score(score_after, metric)}, "
        f"a difference of {_signed(score_after - score_before, metric)} "
        f"(95% interval {_signed(low, metric)} to {_signed(high, metric)})"
    )
    return finding, scores


def _count_rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"


def _named(labels: set[str], by_label: ByLabel) -> str:
    """Name some labels, as in "class 'refund'"."""
    names = ", ".join(repr(label) for label in sorted(labels)[:_MAX_NAMED])
    if len(labels) > _MAX_NAMED:
        names += f" and {len(labels) - _MAX_NAMED:,} more"
    return f"{by_label.noun if len(labels) == 1 else by_label.plural} {names}"


def _notes_on_labels(rows: PairedRows) -> list[str]:
    """Name the labels that only one model has, and compare the models without them."""
    new = rows.later_labels - rows.earlier_labels
    gone = rows.earlier_labels - rows.later_labels
    notes = []
    if new:
        notes.append(f"New {_named(new, rows.by_label)}, which {rows.earlier_name} can never get right.")
    if gone:
        notes.append(f"{rows.later_name} no longer has the {_named(gone, rows.by_label)}.")
    if not notes:
        return []
    without = "Without it" if len(new | gone) == 1 else "Without these"
    shared = rows.in_shared_labels()
    if not shared.later:
        return [*notes, f"{without}, no row is left to compare on."]
    finding, scores = _difference(shared, shared.scored(shared.earlier), shared.scored(shared.later))
    return [*notes, f"{without}, {finding} {scores}, on {_count_rows(len(shared.later))}."]


def _table_by_label(rows: PairedRows) -> Table | None:
    """List each label's F1 for both models: the new ones, and then from the largest gain to the largest loss.

    The earlier model has to give a new class's rows some old class. So the old classes are scored without those rows.
    """
    before = rows.by_label.scores(rows.earlier)
    after = rows.by_label.scores(rows.later)
    shared = rows.in_shared_labels()
    shared_labels = rows.earlier_labels & rows.later_labels
    for scores, records in ((before, shared.earlier), (after, shared.later)):
        if records:
            scores |= {label: score for label, score in rows.by_label.scores(records).items() if label in shared_labels}
    changes = {label: round(after[label].f1 - before[label].f1, 2) for label in after}
    table_rows = []
    for label in sorted(after, key=lambda label: (label in rows.earlier_labels, -changes[label], label)):
        score_before = f"{before[label].f1:.2f}"
        if label not in rows.earlier_labels:
            score_before = "-"
            change = "new"
        elif changes[label] == 0:
            change = "same"
        else:
            change = f"{changes[label]:+.2f} {'better' if changes[label] > 0 else 'worse'}"
        figures = [Figures(cell) for cell in (score_before, f"{after[label].f1:.2f}", change)]
        table_rows.append([label, after[label].examples, *figures])
    columns = [rows.by_label.noun, rows.by_label.counted, rows.earlier_name, rows.later_name, "change"]
    return Table(f"F1 by {rows.by_label.noun}", columns, table_rows) if table_rows else None


def _side(rows: PairedRows, records: list[Record], scored: Scored) -> Side:
    texts: dict[int, Any] = {}
    for index, record in enumerate(records):
        sample = scored.scorer.as_sample(rows.by_label.on_equal_terms(record))
        texts[index] = shown({**sample, "index": index, "score": 0}, SHORT_TEXT)
    return Side(ScoredFile(scored, texts), scored)


def describe_gains(rows: PairedRows, which: str) -> Comparison:
    """Compare the two models. `which` says what rows these are, in words that can follow "the 100 rows"."""
    before = _side(rows, rows.earlier, rows.scored(rows.earlier))
    after = _side(rows, rows.later, rows.scored(rows.later))
    finding, scores = _difference(rows, before.compared, after.compared)
    gains = example_gains(before, after)
    return Comparison(
        title=f"{rows.later_name} against {rows.earlier_name}",
        finding=finding,
        evidence=(
            f"{scores}, on the {_count_rows(len(gains))} {which}: "
            f"{np.sum(gains > 0):,} got better and {np.sum(gains < 0):,} worse."
        ),
        notes=_notes_on_labels(rows),
        by_label=_table_by_label(rows),
        changed=changed_examples(before, after, gains),
    )
