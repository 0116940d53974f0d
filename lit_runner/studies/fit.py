"""A whole `fit`: the other seeds and the folds if it has any, and then the folder's own run."""

from pathlib import Path

from lit_runner import stopping
from lit_runner.errors import UsageError
from lit_runner.fitting.run import Fit, opened
from lit_runner.run_config import RunConfig
from lit_runner.runs.record import RunRecord
from lit_runner.runs.start_checks import OR_START_ANEW
from lit_runner.studies import folds, seeds
from lit_runner.studies.progress import StudyProgress
from lit_runner.studies.subruns import Study


def fit_run(
    config: RunConfig,
    run_dir: str | Path | None = None,
    *,
    ckpt_path: str | None = None,
    overwrite: bool = False,
    began_with_overwrite: bool = False,
) -> RunRecord:
    """Train the run or the study in a folder to its end, and return its record. One that has begun is continued.

    Each call builds its own model, data module and trainer, and leaves the config, the caller's random state and
    torch's flags as they were. To use several devices, Lightning starts the whole program again for each of them, so
    every process has to make the same calls.

    Args:
        config: The settings of the run.
        run_dir: A folder or an fsspec URL. By default a folder in `runs/` that follows from the settings and the data.
        ckpt_path: The checkpoint to continue from. By default the folder's `last.ckpt`.
        overwrite: Delete what an earlier run wrote in the folder, and start anew.
        began_with_overwrite: Whether an earlier part of the command has done that. It only changes a stop's advice.

    Raises:
        UsageError: The settings or the folder cannot be used.
        DataError: The data cannot be used.
        ModelError: The model cannot be used.
        SystemExit: A signal has stopped the run. The same call continues it.
    """
    restart = stopping.Restart()
    if began_with_overwrite:
        restart.flag_to_leave_out = "--overwrite"
    if overwrite:
        restart.pending_flag = "--overwrite"
    elif ckpt_path:
        restart.pending_flag = "--ckpt_path"
    with stopping.for_run(restart), opened(config, run_dir, starts_anew=overwrite) as fit:
        fit.claim(ckpt_path, overwrite)
        _require_no_open_search(fit)
        seeds.require_possible(fit)
        folds.require_possible(fit)
        fit.load_data()
        if fit.has_finished() and seeds.are_complete(fit):
            fit.report_finished()
            return fit.record
        _require_same_rows(fit)
        fit.load_model()
        fit.begin()
        restart.pending_flag = None
        if fit.start.clears:
            restart.flag_to_leave_out = "--overwrite"
        elif ckpt_path and not fit.record.origin:  # The same command would rewind the run again.
            restart.flag_to_leave_out = "--ckpt_path"
        _train_and_finish(fit, restart)
        return fit.ranks.first(lambda: fit.record)


def _require_no_open_search(fit: Fit) -> None:
    tuning = fit.record.tuning
    if tuning is not None and tuning["winner"] is None:
        raise UsageError(f"{fit.folder.name} holds a search that has not ended. Continue it with tune, {OR_START_ANEW}")


def _require_same_rows(fit: Fit) -> None:
    """Refuse other rows than the folds or the seeds have trained on. A checkpoint makes that check for itself."""
    trained_on = fit.record.study_data
    if trained_on not in (None, fit.data_fingerprint) and fit.start.checkpoint is None:
        raise UsageError(f"{fit.folder.name}: the data has changed since the study began. Put it back, {OR_START_ANEW}")


def _train_and_finish(fit: Fit, restart: stopping.Restart) -> None:
    parts = fit.parts
    study = Study(fit, StudyProgress(run_count=parts.seeds * (parts.folds + 1)))
    try:
        other_seeds = seeds.train_others(study)
        if parts.folds or other_seeds:
            study.show_own_run("All rows" if parts.folds else "First seed")
        folds.train(study)
    finally:
        restart.subrun = study.progress.stopped_in
        study.progress.close()
    fit.results.export_and_test(fit.ranks)
    if other_seeds:
        fit.ranks.first(lambda: seeds.summarise(fit.record, other_seeds))
    fit.results.finish(fit.ranks)
