"""Compares a model with one that was trained later, on more rows or on corrected ones.

Their own scores are of different rows, and cannot be compared. The later run has predicted rows that it held out. The
earlier model is run on those of them that it never trained on, and both are scored against the later run's labels.
"""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from datamodules.tokens.overlap import TrainingInputs
from lit_models.handlers.records import Record
from lit_models.metrics.by_label import output_names
from lit_runner.errors import UsageError
from lit_runner.report import earlier_model
from lit_runner.report.comparison import NOT_TESTED, Comparison, compare_groups
from lit_runner.report.gains import PairedRows, describe_gains
from lit_runner.report.held_out import HeldOut, read_held_out, validation_table
from lit_runner.report.reported_run import Run
from lit_runner.runs.trained_inputs import MAY_COUNT_TRAINED_ROWS

_FEW_ROWS = 50
"""With fewer new rows than this, the rows that both runs have are compared too."""
_SHARE_OF_A_SUPERSET = 0.2
"""A run with this share of rows that the other lacks counts as the later one, unless the other has new rows too."""


@dataclass
class _Update:
    """The later run's held-out rows, as the earlier run knows them. Each array has a value for each of those rows.

    Attributes:
        is_unseen: Whether neither the earlier model nor an ancestor of it was trained on the row.
        is_rescored: Whether the earlier run has scored the same input with the same label.
        folds_records: The earlier run's own record for the row's input, where it has held that out.
    """

    earlier: Run
    later: Run
    held_out: HeldOut
    is_unseen: np.ndarray
    is_rescored: np.ndarray
    folds_records: list[Record | None]

    @property
    def is_in_both(self) -> np.ndarray:
        """Whether the earlier model trained on the row, and a fold of that run has predicted it."""
        return ~self.is_unseen & np.array([record is not None for record in self.folds_records], dtype=bool)

    @property
    def new_row_count(self) -> int:
        return int((self.is_unseen & ~self.is_rescored).sum())

    @property
    def has_news(self) -> bool:
        """Whether there is more to compare than the examples that both runs have scored anyway."""
        is_relabelled = self.is_in_both & ~self.is_rescored
        return self.new_row_count > 0 or is_relabelled.any() or _have_other_labels(self.earlier, self.later)


def _names_of(run: Run) -> list[str]:
    table = validation_table(run)
    return [] if table is None else output_names(table.scorer)


def _have_other_labels(earlier: Run, later: Run) -> bool:
    return validation_table(earlier) is not None and _names_of(earlier) != _names_of(later)


def _scored_keys(run: Run) -> np.ndarray:
    table = validation_table(run)
    return np.zeros(0, np.int64) if table is None else table.columns["key"]


def _are_trained_on(trained: TrainingInputs, held_out: HeldOut, has_named_groups: bool) -> np.ndarray:
    """Return whether a model was trained on each row. As in the later run's own score, a row's named group counts."""
    is_trained_on = trained.holds(held_out.input_hashes)
    if not has_named_groups:
        return is_trained_on
    groups = held_out.group_hashes
    return trained.with_groups(groups[is_trained_on]).holds(groups) | is_trained_on


def _folds_records(earlier: Run, held_out: HeldOut) -> list[Record | None]:
    own_rows = read_held_out(earlier) if earlier.record.cross_validation else None
    by_input = {} if own_rows is None else dict(zip(own_rows.input_hashes.tolist(), own_rows.records, strict=True))
    records: list[Record | None] = []
    for input_hash, later_record in zip(held_out.input_hashes.tolist(), held_out.records, strict=True):
        record = by_input.get(input_hash)
        has_same_words = record is not None and record.get("words") == later_record.get("words")
        records.append(record if has_same_words else None)
    return records


def _find_update(earlier: Run, later: Run, earlier_data: str | None) -> _Update | None:
    """Return how the later run's rows stand to the earlier run, or None if it has scored nothing else."""
    if np.isin(_scored_keys(later), _scored_keys(earlier)).all() and not _have_other_labels(earlier, later):
        return None
    held_out = read_held_out(later)
    if held_out is None:
        return None
    trained = earlier_model.inputs_trained_on(earlier, earlier_data)
    has_named_groups = later.settings.get("data.group_column") is not None
    return _Update(
        earlier=earlier,
        later=later,
        held_out=held_out,
        is_unseen=~_are_trained_on(trained, held_out, has_named_groups),
        is_rescored=np.isin(held_out.scored.columns["key"], _scored_keys(earlier)),
        folds_records=_folds_records(earlier, held_out),
    )


def _find_either_way(earlier: Run, later: Run, earlier_data: str | None) -> _Update | None:
    """Go by the order of training, unless it is the first run that has the new rows, as when an old one is redone."""
    update = _find_update(earlier, later, earlier_data)
    if update is not None and update.new_row_count:
        return update
    try:
        reverse = _find_update(later, earlier, earlier_data=None)
    except UsageError:  # What is wrong with this direction says nothing of the usual one.
        return update
    if reverse is not None and reverse.new_row_count >= max(1, _SHARE_OF_A_SUPERSET * len(reverse.is_unseen)):
        return reverse
    return update


def _how_later_predicted(later: Run) -> str:
    if later.record.cross_validation:
        sentence = f"For {later.name}, each row was predicted by a fold that did not train on it."
    else:
        sentence = f"{later.name} held these rows out, and chose its checkpoint by them, which favours it a little."
    return f"{sentence} Its settings were tuned on such rows, which favours it." if later.record.is_tuned else sentence


def _notes_on_unknown_bases(update: _Update) -> list[str]:
    return [
        f"{run.name} began from a model whose training rows are not known. They may include some of these."
        for run in (update.earlier, update.later)
        if any(MAY_COUNT_TRAINED_ROWS in warning for warning in run.record.warnings)
    ]


def _paired_rows(update: _Update, chosen: np.ndarray, answers: list[Record], names: list[str]) -> PairedRows:
    later_records = [update.held_out.records[row] for row in np.flatnonzero(chosen)]
    earlier_records = []
    for later_record, answer in zip(later_records, answers, strict=True):
        # The target is the later run's, since it may have been corrected.
        predicted = {name: value for name, value in answer.items() if not name.startswith("target")}
        earlier_records.append(cast(Record, later_record | predicted))
    return PairedRows(
        earlier_name=update.earlier.name,
        later_name=update.later.name,
        earlier_outputs=names,
        earlier=earlier_records,
        later=later_records,
        table=update.held_out.scored.rows(chosen),
    )


def _on_unseen_rows(update: _Update) -> PairedRows:
    earlier_model.require_same_inputs(update.earlier, update.later)
    records = [update.held_out.records[row] for row in np.flatnonzero(update.is_unseen)]
    answers, names = earlier_model.answers(update.earlier, records)
    return _paired_rows(update, update.is_unseen, answers, names)


def _compare_unseen_rows(update: _Update, rows: PairedRows) -> Comparison:
    earlier = update.earlier.name
    comparison = describe_gains(rows, which=f"that {earlier} never trained on")
    note = f"The saved model of {earlier} was run on these rows. {_how_later_predicted(update.later)}"
    left_out = int((~update.is_unseen).sum())
    if left_out:
        note += f" {left_out:,} more are left out, since {earlier} was trained on them."
    return replace(comparison, notes=[*comparison.notes, note, *_notes_on_unknown_bases(update)])


def _compare_rows_of_both(update: _Update) -> Comparison:
    earlier = update.earlier.name
    later = update.later.name
    chosen = update.is_in_both
    answers = [record for record, is_chosen in zip(update.folds_records, chosen, strict=True) if is_chosen and record]
    comparison = describe_gains(_paired_rows(update, chosen, answers, _names_of(update.earlier)), "that both have")
    note = f"The saved model of {earlier} was trained on these rows, so its folds' predictions stand in for it."
    if not update.is_unseen.any():
        note = f"{later} has scored no row that is new to {earlier}. {note}"
    note += f" {_how_later_predicted(update.later)}"
    relabelled = int((chosen & ~update.is_rescored).sum())
    if relabelled:
        note += f" {relabelled:,} of the rows have been edited, and both are scored by the labels of {later}."
    notes = [*comparison.notes, note, *_notes_on_unknown_bases(update)]
    return replace(comparison, title=f"{comparison.title}, on the old rows", notes=notes)


def _compare(update: _Update) -> list[Comparison]:
    comparisons = []
    telling_rows = 0
    if update.is_unseen.any():
        rows = _on_unseen_rows(update)
        if not rows.has_common_labels:
            raise UsageError(f"They have no {rows.by_label.noun} in common.")
        comparisons.append(_compare_unseen_rows(update, rows))
        telling_rows = len(rows.in_shared_labels().later)
    if telling_rows < _FEW_ROWS and update.is_in_both.any():
        comparisons.append(_compare_rows_of_both(update))
    return comparisons


def _not_tested(earlier: Run, later: Run, reason: str) -> Comparison:
    return Comparison(title=f"{later.name} against {earlier.name}", finding=NOT_TESTED, evidence=reason)


def _compare_as_update(first: Run, second: Run, earlier_data: str | None) -> list[Comparison]:
    """Compare two runs of one task, in either order. There is no result if they have scored the same rows."""
    if first.settings.get("model") != second.settings.get("model") or first.part_names or second.part_names:
        return []
    earlier, later = sorted((first, second), key=lambda run: run.start_time)
    try:
        update = _find_either_way(earlier, later, earlier_data)
        if update is None:
            return []
        if not update.is_unseen.any() and not update.is_in_both.any():
            raise UsageError(
                f"{later.name} has held out no row that is new to {earlier.name}. Add rows, or run test on both with "
                "the same new rows as --data.test."
            )
        return _compare(update) if update.has_news else []
    except UsageError as error:
        return [_not_tested(earlier, later, str(error))]


def compare_runs(first: list[Run], second: list[Run], earlier_data: str | None = None) -> list[Comparison]:
    """Compare two groups of seeds: on the examples that they share, and as an update if their rows differ.

    Args:
        first: One run, with its other seeds.
        second: The same for the other run.
        earlier_data: The training file of the earlier run, if that has kept no hashes of its rows.
    """
    on_shared_examples = compare_groups(first, second)
    as_update = _compare_as_update(first[0], second[0], earlier_data)
    if not as_update:
        return on_shared_examples
    if as_update[0].finding == NOT_TESTED:
        return [comparison for comparison in on_shared_examples if comparison.finding != NOT_TESTED] + as_update
    return [comparison for comparison in on_shared_examples if comparison.split == "test"] + as_update
