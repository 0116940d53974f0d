"""Reads a run's predictions for the rows that it held out: those of its folds, or of its best validation."""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from callbacks.record_files import parse_records
from datamodules.tokens.tokenizing import row_hash
from lit_models.handlers.records import Record
from lit_models.metrics.scored import Scored, key_of_record
from lit_runner.errors import UsageError
from lit_runner.report.reported_run import Run
from lit_runner.runs.folder import CV_PREDICTIONS, SAMPLES


@dataclass
class HeldOut:
    """The rows that a run has scored and that its model had not been trained on, with a record for each."""

    scored: Scored
    records: list[Record]

    @cached_property
    def input_hashes(self) -> np.ndarray:
        """The hash of each row's input, as a run keeps it of its training rows."""
        return np.array([row_hash(record["input"], record.get("pair")) for record in self.records], dtype=np.uint64)

    @property
    def group_hashes(self) -> np.ndarray:
        """The hash of each row's group, or 0."""
        return self.scored.columns.get("group", np.zeros(len(self.scored), np.uint64))


def validation_table(run: Run) -> Scored | None:
    """Return the table of a run's best validation, which with folds is that of all their predictions."""
    for evaluation in run.evaluations:
        if evaluation.split == "validation" and evaluation.examples is not None:
            return evaluation.examples.scored
    return None


def read_held_out(run: Run) -> HeldOut | None:
    """Return a run's held-out rows, or None if it has kept none."""
    scored = validation_table(run)
    if scored is None or run.record.best is None:
        return None
    name = CV_PREDICTIONS if run.record.cross_validation else f"{SAMPLES}/step-{run.record.best['step']}.jsonl"
    content = run.read_file(name)
    if content is None:
        return None
    try:
        records = [scored.scorer.restated(cast(Record, record)) for record in parse_records(content, name)]
        is_whole = [key_of_record(record) for record in records] == scored.columns["key"].tolist()
    except (ValueError, LookupError, TypeError, AttributeError):
        is_whole = False
    if not is_whole:
        raise UsageError(f"The {name} of {run.name} is damaged, or has been edited.")
    unseen_rows = np.flatnonzero(~scored.seen)
    return HeldOut(scored.rows(unseen_rows), [records[row] for row in unseen_rows])
