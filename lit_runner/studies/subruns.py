"""Trains the folds, seeds and trials of a study. Each is an ordinary run in a subfolder, and keeps only its results."""

import gc
import hashlib
import json
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lit_runner.choosing import settle
from lit_runner.errors import UsageError, exit_status
from lit_runner.fitting.run import Fit, opened
from lit_runner.loggers.wandb import sweep_trial
from lit_runner.run_config import RunConfig
from lit_runner.runs.folder import RunFolder
from lit_runner.runs.parts import parts_without
from lit_runner.runs.record import RunRecord
from lit_runner.studies.progress import StudyProgress

# The study's own run has read the same files, and has shown their warnings.
_QUIET_LEVELS = {
    "datamodules": logging.ERROR,
    "lit_models": logging.WARNING,
    "callbacks": logging.WARNING,
    "lit_runner": logging.WARNING,
}
_OF_OWN_RUN_ONLY = {
    "seeds": None,
    "checkpoint.keep": 0,
    "trainer.logger": None,
    "trainer.profiler": None,
    "wandb.log_model": False,
}


@dataclass(frozen=True)
class Subrun:
    """One fold, seed or trial.

    Attributes:
        name: Its subfolder, such as "folds/fold-2".
        title: Its name in messages, such as "fold 2 of 5".
        tests: Whether it is scored on the test data.
    """

    name: str
    title: str
    config: RunConfig
    tests: bool = False


@contextmanager
def _quiet() -> Iterator[None]:
    levels_before = {name: logging.getLogger(name).level for name in _QUIET_LEVELS}
    for name, level in _QUIET_LEVELS.items():
        logging.getLogger(name).setLevel(max(level, levels_before[name]))
    try:
        yield
    finally:
        for name, level in levels_before.items():
            logging.getLogger(name).setLevel(level)


def _finished_record(folder: RunFolder, run_id: str) -> RunRecord | None:
    """Return the record of a subrun that has finished. One that was trained for other settings is deleted."""
    with folder.claimed():
        record = folder.read_record()
        if record is None or (record.id == run_id and not record.finished):
            return None
        if record.subrun_of is None:
            raise UsageError(f"{folder.name} holds a run of your own, and the study needs that folder. Move it.")
        if record.id != run_id:
            folder.clear()
            return None
        folder.publish()  # A kill may have come before this, or before the weights were deleted.
        if not record.model_hashes:  # Otherwise the user has made a model there since.
            folder.remove_weights()
        return record


def _remove_weights(folder: RunFolder) -> None:
    with folder.claimed():
        folder.remove_weights()


def without_test_data(config: RunConfig) -> RunConfig:
    """Return the config of a run that has no use for the test data."""
    settings = config.settings().flat
    test_sources = ("data.test", "data.test_target")
    changes = {name: None for name in test_sources if name in settings}
    if "data.parts" in settings:
        changes["data.parts"] = parts_without(settings["data.parts"], lambda name: name in test_sources)
    return config.with_changes(changes)


class Study:
    """A run that trains subruns. Its folder is claimed and its data is loaded.

    Args:
        fit: The study's own run.
        progress: The bar that all its runs share.
        study_id: Its subruns' ids follow from this. By default it is the id of its own run.
    """

    def __init__(self, fit: Fit, progress: StudyProgress, study_id: str | None = None) -> None:
        self.fit = fit
        self.progress = progress
        self._id = study_id or fit.record.id
        self._is_search = study_id is not None

    def settled_config(self) -> RunConfig:
        """Return the config of the study's own run, with nothing left to choose."""
        parts = self.fit.parts
        return parts.settled_config(settle.not_given(parts)).with_changes({"folds": parts.folds})

    def show_own_run(self, title: str) -> None:
        """Put the study's own run on the shared bar, and into the W&B group of its subruns."""
        self.progress.attach(self.fit.trainer, title)
        self.fit.parts.wandb.group = self._wandb_group()

    def _wandb_group(self) -> str:
        given = self.fit.parts.wandb.group or os.environ.get("WANDB_RUN_GROUP")
        tuning = self.fit.record.tuning
        return given or f"{self._wandb_name()}-{tuning['id'] if tuning else self._id}"

    def _wandb_name(self) -> str:
        return self.fit.parts.wandb.name or os.environ.get("WANDB_NAME") or Path(self.fit.folder.name).name

    def _config_of(self, subrun: Subrun) -> RunConfig:
        changes: dict[str, Any] = {
            "wandb.group": self._wandb_group(),
            "wandb.name": f"{self._wandb_name()}/{Path(subrun.name).name}",
        }
        if sweep_trial():  # The sweep would take each subrun for one of its trials.
            changes["wandb.mode"] = "disabled"
        return subrun.config.with_changes(_OF_OWN_RUN_ONLY | changes)

    def _id_of(self, subrun: Subrun) -> str:
        """Return an id that changes with all that the subrun's results depend on."""
        parts = self.fit.parts
        settings = subrun.config.settings()
        digest = settings.digest(type(parts.model), type(parts.datamodule), self.fit.data_fingerprint)
        ends = [*settings.lengths, settings.flat["checkpoint.patience"], settings.flat["trainer.max_time"]]
        answering = self.fit.results.dependencies(step=0)
        if not subrun.tests:
            answering |= {"test": None, "keep_columns": None}
        text = json.dumps([self._id, subrun.name, digest, ends, answering], sort_keys=True, default=str)
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    def _note_work_to_lose(self, step: int) -> None:
        """Mark the study as begun, so that no other settings or rows replace its subruns unasked."""
        record = self.fit.record
        if record.study_data is None and not self._is_search:  # A search has a digest of its own.
            record.study_data = self.fit.data_fingerprint
            self._write_record()

    def _write_record(self) -> None:
        self.fit.folder.write_record(self.fit.record)
        self.fit.folder.publish(self.fit.record.step)

    def save_record(self) -> None:
        """Write the study's own record, and publish it. All ranks must call this."""
        self.fit.ranks.first(self._write_record)

    def give_up(self, subrun: Subrun) -> None:
        """Delete the weights of a subrun that has failed. Its logs stay."""
        self.fit.ranks.first(lambda: _remove_weights(self.fit.folder.subfolder(subrun.name)))

    def train(self, subrun: Subrun, train: Callable[[Fit], None] = Fit.train) -> RunRecord:
        """Bring a subrun to its end, and return its record. `train` trains it, with any callbacks that it needs."""
        ranks = self.fit.ranks
        run_id = self._id_of(subrun)
        runs_done_at_end = self.progress.runs_done + 1 + (subrun.config.values.folds or 0)
        record = ranks.first(lambda: _finished_record(self.fit.folder.subfolder(subrun.name), run_id))
        if record is None:
            self.fit.parts.model.cpu()  # --fit_memory has left it on the device.
            with self.progress.subrun(subrun.title), _quiet(), _naming_errors(subrun):
                record = self._train_unfinished(subrun, run_id, train)
            gc.collect()  # A trainer and its module refer to each other, so the weights would stay in memory.
        self.progress.runs_done = runs_done_at_end
        return record

    def _train_unfinished(self, subrun: Subrun, run_id: str, train: Callable[[Fit], None]) -> RunRecord:
        with opened(self._config_of(subrun), self.fit.folder.subfolder(subrun.name)) as fit:
            fit.claim()
            fit.record.id = run_id
            fit.record.subrun_of = self._id
            fit.load_data()
            fit.load_model()
            fit.begin()
            self.progress.attach(fit.trainer)
            fit.parts.checkpoint.after_save.append(self._note_work_to_lose)
            train(fit)
            fit.results.finish_without_model(fit.ranks, subrun.tests)
            fit.ranks.first(fit.folder.remove_weights)
            return fit.ranks.first(lambda: fit.record)


@contextmanager
def _naming_errors(subrun: Subrun) -> Iterator[None]:
    """Begin the message of a known error with the subrun that it comes from."""
    try:
        yield
    except Exception as error:
        if exit_status(error) is not None and len(error.args) == 1:
            error.args = (f"In {subrun.title}: {error}",)
        raise
