"""`fit`: train or continue, then save the best model and test it. Every check comes before the first change."""

import logging
import math
import shutil
import tempfile
from contextlib import ExitStack, nullcontext
from functools import partial

from lightning import Trainer

from callbacks import CompilerCache, PredictionWriter, Samples, Stopped, Throughput, atomic
from callbacks.best_score import best_score
from lit_models.training import position
from lit_runner import console, session
from lit_runner.cli import TextCLI
from lit_runner.fitting import preflight, watching
from lit_runner.fitting.precompile import collect_graphs
from lit_runner.fitting.results import Results
from lit_runner.hardware import neuron
from lit_runner.hardware.fit_memory import fit_memory, require_measurable
from lit_runner.hardware.host_memory import keeping_freed_memory
from lit_runner.hardware.ranks import Ranks, started
from lit_runner.loggers import jsonl
from lit_runner.loggers.tensorboard import require_tensorboard
from lit_runner.runs import outputs, resume
from lit_runner.runs.folder import (
    COMPILER_CACHE,
    METRICS,
    PROFILE,
    SAMPLES,
    TEST_PREDICTIONS,
    TRAINING_INPUTS,
    RunFolder,
)

log = logging.getLogger(__name__)


def _build_trainer(cli: TextCLI, folder: RunFolder) -> Trainer:
    cli.checkpoint.dirpath = folder / "checkpoints"
    if cli.config.tensorboard:
        require_tensorboard()
    samples = [] if session.has_callback(cli, Samples) else [Samples(dirpath=folder / SAMPLES)]
    cache = [CompilerCache(folder / COMPILER_CACHE)] if cli.model.compiles_blocks else []
    ours = [Throughput(), *samples, PredictionWriter(folder / TEST_PREDICTIONS), *cache, cli.checkpoint]
    trainer = session.build_trainer(cli, folder, ours)
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, Samples):
            callback.send_texts |= cli.wandb.samples
    if cli.config.fit_memory:
        require_measurable(trainer)
    return trainer


def _claim(cli: TextCLI, folder: RunFolder, closing: ExitStack) -> resume.Start:
    outputs.require_inputs_apart(folder, outputs.inputs_of(cli.settings.flat))
    closing.enter_context(folder.claimed())
    given = cli.config.ckpt_path and resume.checkpoint_file(cli.config.ckpt_path, folder, cli.datamodule.cache_dir)
    return resume.find_start(folder, given or None, cli.config.overwrite, cli.settings)


def _begin(results: Results, start: resume.Start, closing: ExitStack) -> None:
    cli, trainer, folder, record = results.cli, results.trainer, results.folder, results.record
    if start.clears:
        folder.clear()
    total = position.total_steps(trainer)
    record.step, record.finished, record.total_steps = start.step, None, None if math.isinf(total) else int(total)
    record.examples = {name: len(split.examples) for name, split in cli.datamodule.splits.items()}
    record.warnings, record.test_scores, record.revision = cli.datamodule.warnings, {}, cli.model.backbone.commit
    record.verdicts.pop("test", None)
    record.test_evaluation = None
    if record.best and record.best["step"] > start.step:  # The run goes back behind it.
        record.best = record.best_weights = None
        record.verdicts.clear()
    results.note_start()
    folder.write_record(record)
    folder.write_config(cli.settings.nested)
    if start.branches and start.checkpoint:
        resume.copy_history(start.checkpoint.parent.parent, folder)
    last_kept_step = start.step if start.checkpoint else -1
    folder.add_to_list(METRICS)
    jsonl.rewind(folder / METRICS, last_kept_step)
    resume.drop_history_after(last_kept_step, folder)
    trained = cli.datamodule.training_inputs
    if trained is not None and len(trained.hashes):
        with atomic.replacing(folder / TRAINING_INPUTS) as file:
            trained.write(file)
    folder.publish(start.step)
    cli.checkpoint.after_save.append(results.note_save)
    closing.push(lambda kind, *_: folder.publish() if kind is None or issubclass(kind, Stopped) else None)
    trainer.loggers = [*watching.start_loggers(cli, folder, record, closing), *trainer.loggers]
    if cli.config.trainer.profiler:
        closing.callback(folder.list_new_files, PROFILE, before=folder.own_files())


def _fit(cli: TextCLI, trainer: Trainer, folder: RunFolder, ranks: Ranks, closing: ExitStack) -> None:
    start = ranks.first(lambda: _claim(cli, folder, closing))
    ranks.each(lambda: None if trainer.local_rank else neuron.clear_stale_locks(folder))
    path, results = start.checkpoint and ranks.share_file(start.checkpoint), Results(cli, trainer, folder, start.record)
    checkpoint = ranks.each(lambda: preflight.load_data(cli, trainer, folder, start, path))
    limit = checkpoint and preflight.limit_reached(cli, trainer, checkpoint, start)
    if limit and ranks.first(lambda: results.are_current(start.step)):
        ranks.first(folder.publish)  # A kill may have cut the last upload short.
        console.say(
            f"The run in {folder.name} has already finished, at step {start.step:,}; "
            f"nothing was trained. To go on, raise {limit}."
        )
        ranks.first(partial(results.say, best_score(checkpoint)))
        return
    first_settings = checkpoint.run.first_settings if checkpoint else cli.settings.flat
    del checkpoint
    ranks.each(lambda: preflight.load_model(cli, trainer, start))
    if cli.config.fit_memory:
        ranks.each(lambda: fit_memory(trainer, cli.model, cli.datamodule))
    preflight.announce(cli, trainer, folder, start)
    ranks.first(lambda: _begin(results, start, closing))
    trainer.callbacks.insert(0, resume.StampRun(start.record, cli.settings, first_settings))  # type: ignore[attr-defined]
    try:
        with keeping_freed_memory() if trainer.strategy.root_device.type == "cpu" else nullcontext():
            trainer.fit(cli.model, datamodule=cli.datamodule, ckpt_path=path, weights_only=True)
    except Stopped as stop:
        saved = f"; step {stop.saved_step:,} is saved" if stop.saved_step else ""
        rewound = cli.config.ckpt_path and not start.record.origin
        without = " without --overwrite" if start.clears else " without --ckpt_path" if rewound else ""
        log.info("Stopped by %s%s. To continue, run the same command%s.", stop.signal.name, saved, without)
        raise
    left = preflight.time_left(trainer)
    if left is not None and left <= 0 and trainer.global_step < position.total_steps(trainer):
        log.info("--trainer.max_time ended the run at step %s.", f"{trainer.global_step:,}")
    results.finish(ranks)


def run(command: str, args: list[str]) -> None:
    cli = TextCLI(command, args)
    if neuron.only_collects_graphs():
        collect_graphs(cli)
        return
    with ExitStack() as outer:
        if cli.config.trainer.fast_dev_run:  # A trial must not pass for the finished run.
            cli.run_dir = tempfile.mkdtemp(prefix="lit-text-trial-")
            outer.callback(shutil.rmtree, cli.run_dir, ignore_errors=True)
            log.info("--trainer.fast_dev_run works in a temporary folder, and keeps nothing.")
        folder = session.find_run_folder(cli)
        trainer = _build_trainer(cli, folder)
        with started(trainer, cli.model, cli.datamodule.cache_dir / "received") as ranks, ExitStack() as closing:
            _fit(cli, trainer, folder, ranks, closing)
