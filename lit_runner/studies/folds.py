"""Cross-validation: trains the folds, and then the run on all rows, which gets the folds' scores for its own."""

from functools import partial
from typing import Any

import numpy as np

from lit_models.score_text import score_text
from lit_models.training import position
from lit_runner.choosing import folds as possible_folds
from lit_runner.fitting.run import Fit
from lit_runner.runs.record import RunRecord
from lit_runner.studies.fold_files import FoldResults, FoldWriter, read_fold
from lit_runner.studies.pooling import PooledValidation, pool
from lit_runner.studies.subruns import Study, Subrun, without_test_data

_VALIDATION_SCHEDULE = ("trainer.check_val_every_n_epoch", "trainer.val_check_interval")


def require_possible(fit: Fit) -> None:
    """Raise if the user has asked for folds that the task, the options or the rows do not allow."""
    possible_folds.require_possible(fit.parts)
    if fit.parts.folds:
        fit.ranks.each(lambda: _fold_of_each_row(fit))


def _fold_of_each_row(fit: Fit) -> np.ndarray:
    return fit.parts.datamodule.entries.fold_numbers(fit.parts.folds)


def _at_last_step_only(fit: Fit) -> dict[str, Any]:
    """Return the changes that have a fold validated only at its end, unless the user has asked for more."""
    settings = fit.parts.settings.flat
    given = [settings[name] for name in _VALIDATION_SCHEDULE if name in fit.parts.run_config.given]
    if fit.parts.val_every_n_steps or any(value not in (None, 1) for value in given):
        return {}
    # No fold has more steps than the run on all rows, and a run's last step is always validated.
    return dict.fromkeys(_VALIDATION_SCHEDULE) | {"val_every_n_steps": int(position.total_steps(fit.trainer))}


def _subruns(study: Study) -> list[Subrun]:
    total = study.fit.parts.folds
    changes = {"folds": 0, "checkpoint.include_start": False, **_at_last_step_only(study.fit)}
    config = without_test_data(study.settled_config()).with_changes(changes)
    return [
        Subrun(
            name=f"folds/fold-{number}",
            title=f"fold {number} of {total}",
            config=config.with_changes({"data.fold": f"{number}/{total}"}),
        )
        for number in range(1, total + 1)
    ]


def _train_fold(number: int, fit: Fit) -> None:
    fit.parts.checkpoint.keeps_last = True  # A checkpoint that the held-out rows had chosen would score too well.
    fit.add_callback(FoldWriter(fit.folder, number, fit.parts.datamodule))
    fit.train()


def _announce(subrun: Subrun, record: RunRecord, study: Study) -> None:
    if record.best is not None:
        score = f"{record.best['metric']} {score_text(record.best['metric'], record.best['value'])}"
        rows = f"{record.examples['val']:,} rows"
        study.progress.note(f"{subrun.title.capitalize()}: {score} on {rows}")


def train(study: Study) -> None:
    """Train the study's own run. If it has folds, they come first."""
    fit = study.fit
    if not fit.parts.folds:
        fit.train()
        return
    subruns = _subruns(study)
    for number, subrun in enumerate(subruns, start=1):
        record = study.train(subrun, partial(_train_fold, number))
        _announce(subrun, record, study)

    def pool_folds() -> FoldResults:
        folds = [read_fold(fit.folder.subfolder(subrun.name)) for subrun in subruns]
        return pool(folds, _fold_of_each_row(fit))

    validation = PooledValidation(fit, fit.ranks.first(pool_folds))
    fit.parts.checkpoint.keeps_last = True
    fit.add_callback(validation)
    fit.train()
    validation.apply_unless_done()
