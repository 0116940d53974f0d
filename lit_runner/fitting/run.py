"""The steps of one run, from claiming its folder to training it. Every check comes before the first change."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer

from callbacks import CompilerCache, PredictionWriter, Samples, Stopped, Throughput, atomic
from callbacks.best_score import Score, best_score
from callbacks.checkpoint_files import CheckpointFiles
from callbacks.validation_records import ValidationWriter
from lit_models.loading.checkpoint_content import RunStamp
from lit_models.loading.checkpoints import read_checkpoint
from lit_models.training import position
from lit_runner import console, session
from lit_runner.fitting import announcing, next_step, preflight, settling, watching
from lit_runner.fitting.final_scores import print_scores
from lit_runner.fitting.history import rewind_history
from lit_runner.fitting.process_state import restoring_process_state
from lit_runner.fitting.results import Results
from lit_runner.hardware import neuron
from lit_runner.hardware.fit_memory import fit_memory, require_measurable
from lit_runner.hardware.host_memory import keeping_freed_memory
from lit_runner.hardware.ranks import Ranks, started
from lit_runner.loggers.tensorboard import require_tensorboard
from lit_runner.run_config import RunConfig, RunParts
from lit_runner.runs import outputs, resume, stages, trained_inputs
from lit_runner.runs.folder import (
    COMPILER_CACHE,
    LAST,
    PROFILE,
    SAMPLES,
    TEST_PREDICTIONS,
    TRAINING_INPUTS,
    RunFolder,
)
from lit_runner.runs.record import RunRecord
from lit_runner.runs.settings import is_source

log = logging.getLogger(__name__)


@contextmanager
def opened(config: RunConfig, run_dir: str | Path | RunFolder | None, starts_anew: bool = False) -> Iterator["Fit"]:
    """Build a run's objects and start its processes. The end of the context releases all that the run holds."""
    with restoring_process_state(), ExitStack() as cleanup:
        parts = RunParts(config)
        if isinstance(run_dir, RunFolder):
            folder = run_dir
        else:
            if parts.trainer_options.fast_dev_run:  # A trial must not pass for the finished run.
                scratch = tempfile.TemporaryDirectory(prefix="lit-text-trial-", ignore_cleanup_errors=True)
                run_dir = cleanup.enter_context(scratch)
                log.info("--trainer.fast_dev_run works in a temporary folder, and keeps nothing.")
            folder = session.open_run_folder(parts, run_dir, trains=True, starts_anew=starts_anew)
        trainer = _build_trainer(parts, folder)
        ranks = cleanup.enter_context(started(trainer, parts.model, parts.datamodule.cache_dir / "received"))
        yield Fit(parts=parts, trainer=trainer, folder=folder, ranks=ranks, cleanup=cleanup)


def _build_trainer(parts: RunParts, folder: RunFolder) -> Trainer:
    parts.checkpoint.dirpath = folder / "checkpoints"
    if parts.tensorboard:
        require_tensorboard()
    callbacks: list[Callback] = [Throughput()]
    if not session.has_callback(parts, Samples):
        callbacks.append(Samples(dirpath=folder / SAMPLES))
    callbacks.append(PredictionWriter(folder / TEST_PREDICTIONS))
    if parts.model.hparams.get("compile"):
        callbacks.append(CompilerCache(folder / COMPILER_CACHE))
    callbacks.append(parts.checkpoint)
    trainer = session.build_trainer(parts, folder, callbacks)
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, Samples) and parts.wandb.samples:
            callback.send_texts = True
    if parts.fit_memory:
        require_measurable(trainer)
    return trainer


class Fit:
    """The steps of one run, in the order in which they are called. Every rank calls them, and only rank 0 writes.

    Attributes:
        start: Where the run begins, once the folder is claimed.
        results: Writes what the run leaves.
    """

    start: resume.Start
    results: Results

    def __init__(self, parts: RunParts, trainer: Trainer, folder: RunFolder, ranks: Ranks, cleanup: ExitStack) -> None:
        self.parts = parts
        self.trainer = trainer
        self.folder = folder
        self.ranks = ranks
        self._cleanup = cleanup
        self._checkpoint_path: Path | None = None
        self._first_settings: dict[str, Any] = {}
        self._choices: list[str] = []
        self._course = preflight.Course()
        self._limit_reached: str | None = None
        self._best_at_start: Score | None = None

    @property
    def record(self) -> RunRecord:
        """The run's record. Only rank 0 keeps it up to date."""
        return self.start.record

    @property
    def data_fingerprint(self) -> str:
        """A hash of the rows to train on and to validate on, once they are loaded."""
        splits = self.parts.datamodule.splits
        return "+".join(str(splits[name].summary.fingerprint) for name in ("train", "val") if name in splits)

    def claim(self, ckpt_path: str | None = None, overwrite: bool = False) -> None:
        """Lock the run folder, and decide where the run starts."""
        self.start = self.ranks.first(lambda: self._claim_folder(ckpt_path, overwrite))
        self.results = Results(self.parts, self.trainer, self.folder, self.record)
        self.ranks.each(self._clear_compiler_locks)
        if self.start.checkpoint:
            self._checkpoint_path = self.ranks.share_file(self.start.checkpoint)

    def load_data(self) -> None:
        """Settle the open options, load the data, and check both against what the run began with."""
        parts = self.parts
        trainer = self.trainer
        start = self.start
        self._choices = settling.settle_run(parts, trainer, self.ranks, self.folder, start, self._checkpoint_path)
        self._find_base_inputs()
        checkpoint, self._course = self.ranks.each(
            lambda: preflight.load_data(parts, trainer, self.folder, start, self._checkpoint_path)
        )
        if self._course.is_new_stage:
            self._add_inputs_of_former_stage()
        self._first_settings = parts.settings.flat
        if checkpoint is not None and not self._course.is_new_stage:
            self._first_settings = checkpoint.run.first_settings
            self._limit_reached = preflight.limit_reached(parts, trainer, checkpoint, start, self._course)
            self._best_at_start = best_score(checkpoint)

    def has_finished(self) -> bool:
        """Return whether an earlier command has left nothing to do."""
        return self._limit_reached is not None and self.ranks.first(lambda: self.results.are_current(self.start.step))

    def report_finished(self) -> None:
        """Print the results of a run that `has_finished`."""
        self.ranks.first(self.folder.publish)  # A kill may have cut the last upload short.
        console.say(
            f"The run in {self.folder.name} has already finished, at step {self.start.step:,}; "
            f"nothing was trained. To go on, raise {self._limit_reached}."
        )
        self.ranks.first(lambda: print_scores(self.record, self.folder, self._best_at_start, self.parts.model.monitor))
        self.ranks.first(lambda: next_step.suggest_after_fit(self.parts, self.folder))

    def load_model(self) -> None:
        """Say what was read and chosen, load the model, and make the last checks."""
        parts = self.parts
        follows_a_search = self.record.tuning is not None and self.start.checkpoint is None
        if not follows_a_search:  # A search has said it already.
            announcing.announce_data(parts.datamodule)
        for note in self._choices:
            log.info("%s", note)
        self.ranks.each(lambda: preflight.load_model(parts, self.trainer, self.start))
        if parts.fit_memory:
            self.ranks.each(lambda: fit_memory(self.trainer, parts.model, parts.datamodule))
        announcing.announce_training(parts, self.trainer, self.folder, self.start, self._course)
        if self.start.branches and self._limit_reached:
            log.warning(
                "That run had already finished, so this branch trains nothing. To go on, raise %s.", self._limit_reached
            )

    def begin(self) -> None:
        """Bring the run folder to the step at which training starts. No earlier step changes the folder."""
        self.ranks.first(self._begin)
        if self._course.is_new_stage:
            self._checkpoint_path = self.ranks.share_file(self.ranks.first(lambda: (self.folder / LAST).absolute()))

    def add_callback(self, callback: Callback) -> None:
        """Add a callback that runs before all others."""
        self.trainer.callbacks.insert(0, callback)  # type: ignore[attr-defined]

    def train(self) -> None:
        """Start the loggers, and train to the end."""
        trainer = self.trainer
        self.ranks.first(self._start_loggers)
        self.add_callback(resume.StampRun(self._stamp()))
        if self.record.subrun_of is None and self.parts.datamodule.labels.by_row:
            self.add_callback(ValidationWriter(self.folder / SAMPLES))
        is_on_cpu = trainer.strategy.root_device.type == "cpu"
        with keeping_freed_memory() if is_on_cpu else nullcontext():
            trainer.fit(
                self.parts.model, datamodule=self.parts.datamodule, ckpt_path=self._checkpoint_path, weights_only=True
            )
        if preflight.is_out_of_time(trainer) and trainer.global_step < position.total_steps(trainer):
            log.info("--trainer.max_time ended the run at step %s.", f"{trainer.global_step:,}")

    def _stamp(self) -> RunStamp:
        return RunStamp(
            id=self.record.id,
            settings=self.parts.settings.flat,
            examples=self.record.examples,
            first_sources={name: value for name, value in self._first_settings.items() if is_source(name)},
            token_limit_step=self._course.token_limit_step,
        )

    def _claim_folder(self, ckpt_path: str | None, overwrite: bool) -> resume.Start:
        outputs.require_inputs_apart(self.folder, outputs.inputs_of(self.parts.settings.flat))
        self._cleanup.enter_context(self.folder.claimed())
        checkpoint_path = None
        if ckpt_path:
            checkpoint_path = resume.checkpoint_file(ckpt_path, self.folder, self.parts.datamodule.cache_dir)
        return resume.find_start(self.folder, checkpoint_path, overwrite, self.parts.settings)

    def _find_base_inputs(self) -> None:
        """Tell the data module which rows the base model was trained on, so that no score takes them for new ones."""
        model = self.parts.model
        data = self.parts.datamodule
        data.splits.base_inputs = self.ranks.first(lambda: trained_inputs.before_run(model, self.start.checkpoint))
        warning = trained_inputs.unknown_base_warning(model, data.splits.base_inputs)
        if warning and data.labels.by_row and self.record.subrun_of is None:
            log.warning("%s", warning)
            data.warnings.append(warning)

    def _add_inputs_of_former_stage(self) -> None:
        """Count the rows of the stage before as trained on, like those of a base model."""
        checkpoint_path = self.start.checkpoint
        assert checkpoint_path is not None
        data = self.parts.datamodule
        former_inputs = self.ranks.first(lambda: trained_inputs.of_run(checkpoint_path.parent.parent))
        if former_inputs is not None and data.training_inputs is not None:
            data.training_inputs = data.training_inputs.with_base(former_inputs)

    def _clear_compiler_locks(self) -> None:
        if self.trainer.local_rank == 0:
            neuron.clear_stale_locks(self.folder)

    def _begin(self) -> None:
        folder = self.folder
        start = self.start
        if start.clears:
            folder.clear()
        self.results.reset_record(start.step)
        self.results.remember_best_weights()
        folder.write_record(start.record)
        folder.write_config(self.parts.settings.nested)
        rewind_history(folder, start)
        self._write_training_inputs()
        if self._course.is_new_stage:
            self._write_first_checkpoint_of_stage()
        folder.publish(start.step)
        self.parts.checkpoint.after_save.append(self.results.after_save)
        self._cleanup.push(self._publish_unless_failed)

    def _write_first_checkpoint_of_stage(self) -> None:
        assert self._checkpoint_path is not None
        stored = stages.first_checkpoint(
            former=read_checkpoint(self._checkpoint_path),
            stamp=self._stamp(),
            input_format=self.parts.model.input_format,
            data=self.parts.datamodule,
            tokens_seen=self._course.tokens_seen,
        )
        CheckpointFiles((self.folder / LAST).parent).write(stored, is_numbered=False, is_best=False)

    def _start_loggers(self) -> None:
        loggers = watching.start_loggers(self.parts, self.folder, self.record, self._cleanup)
        self.trainer.loggers = [*loggers, *self.trainer.loggers]
        if self.parts.trainer_options.profiler:
            self._cleanup.callback(self.folder.list_new_files, PROFILE, before=self.folder.own_files())

    def _write_training_inputs(self) -> None:
        training_inputs = self.parts.datamodule.training_inputs
        if training_inputs is not None and not training_inputs.is_empty:
            with atomic.replacing(self.folder / TRAINING_INPUTS) as file:
                training_inputs.write(file)

    def _publish_unless_failed(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None or issubclass(error_type, Stopped):
            self.folder.publish()
