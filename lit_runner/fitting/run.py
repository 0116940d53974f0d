"""One run: train or continue it, then save the best model and test it. Every check comes before the first change."""

import logging
import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

from lightning import Callback, Trainer
from lightning.pytorch.utilities.seed import isolate_rng

from callbacks import CompilerCache, PredictionWriter, Samples, Stopped, Throughput, atomic
from callbacks.best_score import Score, best_score
from lit_models.training import position
from lit_runner import console, session
from lit_runner.fitting import preflight, settling, watching
from lit_runner.fitting.results import Results
from lit_runner.hardware import neuron
from lit_runner.hardware.fit_memory import fit_memory, require_measurable
from lit_runner.hardware.host_memory import keeping_freed_memory
from lit_runner.hardware.ranks import Ranks, started
from lit_runner.loggers import jsonl
from lit_runner.loggers.tensorboard import require_tensorboard
from lit_runner.run_config import RunConfig, RunParts
from lit_runner.runs import outputs, resume
from lit_runner.runs.folder import (
    COMPILER_CACHE,
    METRICS,
    PROFILE,
    SAMPLES,
    TEST_PREDICTIONS,
    TRAINING_INPUTS,
    RunFolder,
    RunRecord,
)

log = logging.getLogger(__name__)

_SEED_VARIABLES = ("PL_GLOBAL_SEED", "PL_SEED_WORKERS")


def fit_run(
    config: RunConfig,
    run_dir: str | Path | None = None,
    *,
    ckpt_path: str | None = None,
    overwrite: bool = False,
) -> RunRecord:
    """Train the run in a folder to its end, and return its record. A run that has begun there is continued.

    Each call builds its own model, data module and trainer, and leaves the config and the caller's random state as
    they were. To use several devices, Lightning starts the whole program again for each of them, so every process
    has to make the same calls.

    Args:
        config: The settings of the run.
        run_dir: A folder or an fsspec URL. By default a folder in `runs/` that follows from the settings and the data.
        ckpt_path: The checkpoint to continue from. By default the folder's `last.ckpt`.
        overwrite: Delete what an earlier run wrote in the folder, and start anew.

    Raises:
        UsageError: The settings or the folder cannot be used.
        DataError: The data cannot be used.
        ModelError: The model cannot be used.
        Stopped: A signal has stopped the run. The same call continues it.
    """
    with _restoring_random_state(), ExitStack() as cleanup:
        parts = RunParts(config)
        if parts.trainer_options.fast_dev_run:  # A trial must not pass for the finished run.
            scratch = tempfile.TemporaryDirectory(prefix="lit-text-trial-", ignore_cleanup_errors=True)
            run_dir = cleanup.enter_context(scratch)
            log.info("--trainer.fast_dev_run works in a temporary folder, and keeps nothing.")
        folder = session.open_run_folder(parts, run_dir, trains=True, starts_anew=overwrite)
        trainer = _build_trainer(parts, folder)
        ranks = cleanup.enter_context(started(trainer, parts.model, parts.datamodule.cache_dir / "received"))
        fit = _Fit(parts=parts, trainer=trainer, folder=folder, ranks=ranks, cleanup=cleanup)
        return fit.run(ckpt_path, overwrite)


@contextmanager
def _restoring_random_state() -> Iterator[None]:
    """Undo `seed_everything` at the end. It also sets variables, from which a later data module would take its seed."""
    previous_values = {name: os.environ.get(name) for name in _SEED_VARIABLES}
    try:
        with isolate_rng(include_cuda=False):  # Reading CUDA's state would start CUDA, even for a run on the CPU.
            yield
    finally:
        for name, value in previous_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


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


class _Fit:
    """The steps of one call of `fit_run`. Every rank runs them, and only rank 0 writes to the run folder."""

    def __init__(self, parts: RunParts, trainer: Trainer, folder: RunFolder, ranks: Ranks, cleanup: ExitStack) -> None:
        self.parts = parts
        self.trainer = trainer
        self.folder = folder
        self.ranks = ranks
        self.cleanup = cleanup

    def run(self, ckpt_path: str | None, overwrite: bool) -> RunRecord:
        parts = self.parts
        trainer = self.trainer
        ranks = self.ranks

        start = ranks.first(lambda: self._claim_folder(ckpt_path, overwrite))
        ranks.each(self._clear_compiler_locks)
        checkpoint_path = ranks.share_file(start.checkpoint) if start.checkpoint else None
        settling.settle_run(parts, trainer, ranks, self.folder, start, checkpoint_path)
        results = Results(parts, trainer, self.folder, start.record)

        checkpoint = ranks.each(lambda: preflight.load_data(parts, trainer, self.folder, start, checkpoint_path))
        first_settings = parts.settings.flat
        if checkpoint is not None:
            limit = preflight.limit_reached(parts, trainer, checkpoint, start)
            if limit and ranks.first(lambda: results.are_current(start.step)):
                self._report_finished_run(results, start.step, limit, best_score(checkpoint))
                return start.record
            first_settings = checkpoint.run.first_settings
        del checkpoint  # Its weights are not to stay in memory during training.

        ranks.each(lambda: preflight.load_model(parts, trainer, start))
        if parts.fit_memory:
            ranks.each(lambda: fit_memory(trainer, parts.model, parts.datamodule))
        preflight.announce(parts, trainer, self.folder, start)

        ranks.first(lambda: self._begin(start, results))
        stamp = resume.StampRun(start.record, parts.settings, first_settings)
        trainer.callbacks.insert(0, stamp)  # type: ignore[attr-defined]
        try:
            self._train(checkpoint_path)
        except Stopped as stop:
            _explain_stop(stop, start, has_ckpt_path=bool(ckpt_path))
            raise
        results.finish(ranks)
        return ranks.first(lambda: start.record)  # Only rank 0 has kept it up to date.

    def _claim_folder(self, ckpt_path: str | None, overwrite: bool) -> resume.Start:
        """Lock the run folder, and decide where the run starts."""
        outputs.require_inputs_apart(self.folder, outputs.inputs_of(self.parts.settings.flat))
        self.cleanup.enter_context(self.folder.claimed())
        checkpoint_path = None
        if ckpt_path:
            checkpoint_path = resume.checkpoint_file(ckpt_path, self.folder, self.parts.datamodule.cache_dir)
        return resume.find_start(self.folder, checkpoint_path, overwrite, self.parts.settings)

    def _clear_compiler_locks(self) -> None:
        if self.trainer.local_rank == 0:
            neuron.clear_stale_locks(self.folder)

    def _report_finished_run(self, results: Results, step: int, limit: str, best: Score | None) -> None:
        self.ranks.first(self.folder.publish)  # A kill may have cut the last upload short.
        console.say(
            f"The run in {self.folder.name} has already finished, at step {step:,}; "
            f"nothing was trained. To go on, raise {limit}."
        )
        self.ranks.first(lambda: results.print_scores(best))

    def _begin(self, start: resume.Start, results: Results) -> None:
        """Bring the run folder to the step at which training starts, and start the loggers."""
        folder = self.folder
        if start.clears:
            folder.clear()
        self._reset_record(start.record, start.step)
        results.remember_best_weights()
        folder.write_record(start.record)
        folder.write_config(self.parts.settings.nested)
        self._rewind_history(start)
        self._write_training_inputs()
        folder.publish(start.step)

        self.parts.checkpoint.after_save.append(results.after_save)
        self.cleanup.push(self._publish_unless_failed)
        loggers = watching.start_loggers(self.parts, folder, start.record, self.cleanup)
        self.trainer.loggers = [*loggers, *self.trainer.loggers]
        if self.parts.trainer_options.profiler:
            self.cleanup.callback(folder.list_new_files, PROFILE, before=folder.own_files())

    def _reset_record(self, record: RunRecord, step: int) -> None:
        """Make the record that of an unfinished run at `step`."""
        data = self.parts.datamodule
        total_steps = position.total_steps(self.trainer)
        record.step = step
        record.finished = None
        record.total_steps = None if math.isinf(total_steps) else int(total_steps)
        record.examples = {name: len(split.examples) for name, split in data.splits.items()}
        record.warnings = data.warnings
        record.revision = self.parts.model.backbone.commit
        record.test_scores = {}
        record.test_evaluation = None
        record.baselines = {}
        record.diagnosis = []
        record.verdicts.pop("test", None)
        if record.best and (step == 0 or record.best["step"] > step):  # The run goes back to before its best one.
            record.best = None
            record.best_weights = None
            record.verdicts.clear()

    def _rewind_history(self, start: resume.Start) -> None:
        """Leave the folder with the metrics, samples and pictures of the steps up to the start."""
        if start.branches and start.checkpoint:
            resume.copy_history(start.checkpoint.parent.parent, self.folder)
        last_kept_step = start.step if start.checkpoint else -1
        self.folder.add_to_list(METRICS)
        jsonl.rewind(self.folder / METRICS, last_kept_step)
        resume.drop_history_after(last_kept_step, self.folder)

    def _write_training_inputs(self) -> None:
        training_inputs = self.parts.datamodule.training_inputs
        if training_inputs is not None and len(training_inputs.hashes):
            with atomic.replacing(self.folder / TRAINING_INPUTS) as file:
                training_inputs.write(file)

    def _publish_unless_failed(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None or issubclass(error_type, Stopped):
            self.folder.publish()

    def _train(self, checkpoint_path: Path | None) -> None:
        trainer = self.trainer
        is_on_cpu = trainer.strategy.root_device.type == "cpu"
        with keeping_freed_memory() if is_on_cpu else nullcontext():
            trainer.fit(
                self.parts.model, datamodule=self.parts.datamodule, ckpt_path=checkpoint_path, weights_only=True
            )
        if preflight.is_out_of_time(trainer) and trainer.global_step < position.total_steps(trainer):
            log.info("--trainer.max_time ended the run at step %s.", f"{trainer.global_step:,}")


def _explain_stop(stop: Stopped, start: resume.Start, has_ckpt_path: bool) -> None:
    """Say which signal has stopped the run, and how to continue it."""
    saved = f"; step {stop.saved_step:,} is saved" if stop.saved_step else ""
    if start.clears:
        change = " without --overwrite"
    elif has_ckpt_path and not start.record.origin:  # The same command would rewind the run again.
        change = " without --ckpt_path"
    else:
        change = ""
    log.info("Stopped by %s%s. To continue, run the same command%s.", stop.signal.name, saved, change)
