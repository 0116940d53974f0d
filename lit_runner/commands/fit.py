"""`fit`: train or continue, then save the best model and test it."""

import logging
import math
import shutil
import tempfile
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any

from lightning.pytorch.callbacks import Timer

from callbacks import CompilerCache, PredictionWriter, Samples, Stopped, Throughput, atomic
from callbacks.best_checkpoint import STATE_KEY, Score, best_score
from lit_models import TextModule
from lit_models.loading.checkpoints import read_checkpoint
from lit_models.training import position
from lit_runner import console, session
from lit_runner.cli import TextCLI
from lit_runner.commands.precompile import collect_graphs
from lit_runner.deploy.export import CARD, export, is_whole
from lit_runner.deploy.model_card import model_card
from lit_runner.deploy.standalone import standalone_source
from lit_runner.errors import UsageError
from lit_runner.hardware import neuron
from lit_runner.hardware.fit_memory import fit_memory, require_measurable
from lit_runner.hardware.host_memory import keeping_freed_memory
from lit_runner.hardware.ranks import Ranks, started
from lit_runner.loggers import jsonl
from lit_runner.loggers.tensorboard import require_tensorboard
from lit_runner.loggers.wandb import SafeWandbLogger
from lit_runner.runs import resume, watching
from lit_runner.runs.folder import BEST, COMPILER_CACHE, METRICS, MODEL, REPORT, TEST_PREDICTIONS, RunRecord

log = logging.getLogger(__name__)


class _Fit:
    """Every check comes before the first change to the run folder."""

    def __init__(self, cli: TextCLI) -> None:
        self.cli = cli
        self.model, self.data, self.saver = cli.model, cli.datamodule, cli.checkpoint
        self.folder = session.find_run_folder(cli)
        self.saver.dirpath = self.folder / "checkpoints"
        if cli.config.tensorboard:
            require_tensorboard()
        samples = [] if session.has_callback(cli, Samples) else [Samples(dirpath=self.folder / "samples")]
        self.writer = PredictionWriter(self.folder / TEST_PREDICTIONS)
        self.trainer = session.build_trainer(cli, self.folder, [Throughput(), *samples, self.writer, self.saver])
        self.settings = cli.settings
        if cli.config.fit_memory:
            require_measurable(self.trainer)

    def run(self, ranks: Ranks, closing: ExitStack) -> None:
        start = ranks.first(lambda: self._claim(closing))
        ranks.each(lambda: self.trainer.local_rank or neuron.clear_stale_locks(self.folder))
        path = start.checkpoint and ranks.share_file(start.checkpoint)
        checkpoint = ranks.each(lambda: self._load_data(start, path))
        if checkpoint and (limit := self._limit_reached(checkpoint)) and ranks.first(lambda: self._has_results(start)):
            console.say(
                f"The run in {self.folder.name} has already finished, at step {start.step:,}; "
                f"nothing was trained. To go on, raise {limit}."
            )
            ranks.first(self.folder.publish)  # A kill may have cut the last upload short.
            self._say_result(best_score(checkpoint))
            return
        if start.step > (total := position.total_steps(self.trainer)):
            raise UsageError(
                f"The run is already at step {start.step:,}, "
                f"and --trainer.max_epochs or .max_steps would end it at {total:,}. "
                f"Raise them, or end it here with --trainer.max_steps {start.step}."
            )
        del checkpoint
        ranks.each(self._load_model)
        if self.cli.config.fit_memory:
            ranks.each(lambda: fit_memory(self.trainer, self.model, self.data))
        self._announce(start)
        ranks.first(lambda: self._begin(start, closing))
        self.trainer.callbacks.insert(0, resume.StampRun(start.record, self.settings))  # type: ignore[attr-defined]
        if self.model.compiles_blocks:
            self.trainer.callbacks.insert(0, CompilerCache(self.folder / COMPILER_CACHE))  # type: ignore[attr-defined]
        try:
            with keeping_freed_memory() if self.trainer.strategy.root_device.type == "cpu" else nullcontext():
                self.trainer.fit(self.model, datamodule=self.data, ckpt_path=path, weights_only=True)
        except Stopped as stop:
            saved = f"; step {stop.saved_step:,} is saved" if stop.saved_step else ""
            rewound = self.cli.config.ckpt_path and not start.record.origin
            without = " without --overwrite" if start.clears else " without --ckpt_path" if rewound else ""
            log.info("Stopped by %s%s. To continue, run the same command%s.", stop.signal.name, saved, without)
            raise
        if self._timer and self.trainer.global_step < total and (self._timer.time_remaining() or 0) <= 0:
            log.info("--trainer.max_time ended the run at step %s.", f"{self.trainer.global_step:,}")
        self._finish(start, ranks)

    # Before training.

    def _claim(self, closing: ExitStack) -> resume.Start:
        closing.enter_context(self.folder.claimed())
        given = self.cli.config.ckpt_path and resume.checkpoint_file(
            self.cli.config.ckpt_path, self.folder, self.data.cache_dir
        )
        return resume.find_start(self.folder, given or None, self.cli.config.overwrite, self.settings)

    def _load_data(self, start: resume.Start, path: Path | None) -> dict[str, Any] | None:
        checkpoint = None if path is None else read_checkpoint(path)
        if checkpoint:
            resume.require_same_settings(checkpoint, self.settings, start, self.folder)
            self.model.adopt(checkpoint)
        self.data.prepare(self.model, "fit")
        if checkpoint:
            resume.require_same_data(checkpoint, self.data, self.folder)
        if self.trainer.max_epochs is None and self.trainer.max_steps == -1 and not self.cli.config.trainer.max_time:
            raise UsageError("The run has no end. Give --trainer.max_epochs or --trainer.max_steps.")
        if position.total_steps(self.trainer) == 0 or self.trainer.limit_train_batches == 0:
            raise UsageError("The run has no steps. To score a model without training, use validate or test.")
        return checkpoint

    def _load_model(self) -> None:
        self.model.optimization.require_end(position.total_steps(self.trainer))
        standalone_source(self.model.handler)  # One that cannot be exported is refused now, and not at the end.
        _ = self.model.model
        scores = [f"eval_{name}" for name in self.model.eval_metrics]
        scores += ["eval_specialization_metric"] * bool(getattr(self.model, "specialization_examples", 0))
        # A user's own module or callback may log more than we know of.
        stock = type(self.model).__module__.startswith("lit_models") and not self.cli.config.trainer.callbacks
        if stock and self.saver.monitor not in (None, *scores):
            raise UsageError(
                f"--checkpoint.monitor {self.saver.monitor} is not a score of this task. Choose one of: "
                f"{', '.join(scores)}."
            )
        self.saver.setup(self.trainer, self.model, "fit")

    def _outputs(self, step: int) -> dict[str, Any]:
        """What the model folder and the test depend on."""
        test = self.data.splits.get("test")
        generation = {name: self.settings.flat.get(f"model.{name}") for name in ("num_beams", "max_new_tokens")}
        return {"step": step, "test": test and test.summary.fingerprint} | generation

    def _limit_reached(self, checkpoint: dict[str, Any]) -> str | None:
        """The option that has ended the run, if it has ended."""
        trainer, step, states = self.trainer, checkpoint["global_step"], checkpoint["callbacks"]
        if step >= position.total_steps(trainer):
            return "--trainer.max_steps" if 0 <= trainer.max_steps <= step else "--trainer.max_epochs"
        if self.saver.has_stalled(states.get(STATE_KEY, {})):
            return "--checkpoint.patience"
        trained_for = states.get("Timer", {}).get("time_elapsed", {}).get("train", 0)
        allowed = self._timer and self._timer.time_remaining()
        return "--trainer.max_time" if allowed is not None and trained_for >= allowed else None

    @property
    def _timer(self) -> Timer | None:
        return next((each for each in self.trainer.callbacks if isinstance(each, Timer)), None)  # type: ignore[attr-defined]

    def _has_results(self, start: resume.Start) -> bool:
        return start.record.finished == self._outputs(start.step) and is_whole(self.folder / MODEL)

    def _announce(self, start: resume.Start) -> None:
        trainer, total = self.trainer, position.total_steps(self.trainer)
        for name, split in self.data.splits.items():
            files = split.files
            origin = f"from {files[0]}" if files else "held out of train"
            more = f" (and {len(files) - 1} more files)" if len(files) > 1 else ""
            log.info("%s: %s examples, %s%s", name, f"{len(split.examples):,}", origin, more)
        if total < trainer.max_steps:
            log.warning(
                "--trainer.max_epochs %d ends the run before --trainer.max_steps. "
                "Pass --trainer.max_epochs -1 to count in steps alone.",
                trainer.max_epochs,
            )
        if self.data.global_batch_size < (parts := trainer.world_size * trainer.accumulate_grad_batches):
            log.warning(
                "A step has %d examples for %d devices and accumulation steps, so some run on filler. "
                "Raise --data.global_batch_size, or lower --trainer.devices or .accumulate_grad_batches.",
                self.data.global_batch_size,
                parts,
            )
        weights = sum(each.numel() for each in self.model.parameters() if each.requires_grad)
        hardware = f"{trainer.world_size} x {trainer.strategy.root_device.type}, {trainer.precision}"
        log.info(
            "Training %s parameters for %s steps on %s, in %s", f"{weights:,}", f"{total:,}", hardware, self.folder.name
        )
        if start.checkpoint:
            log.info("Continuing from step %s of %s", f"{start.step:,}", start.checkpoint)

    def _begin(self, start: resume.Start, closing: ExitStack) -> None:
        folder, record = self.folder, start.record
        if start.clears:
            folder.clear()
        total = position.total_steps(self.trainer)
        record.step, record.finished, record.total_steps = start.step, None, None if math.isinf(total) else int(total)
        record.examples = {name: len(split.examples) for name, split in self.data.splits.items()}
        record.revision = self.model.backbone.commit
        record.warnings, record.test_scores = self.data.warnings, {}
        folder.write_record(record)
        folder.write_config(self.settings.nested)
        if start.branches and start.checkpoint:
            resume.copy_history(start.checkpoint.parent.parent, folder)
        jsonl.rewind(folder / METRICS, start.step if start.checkpoint else -1)
        folder.publish(start.step)

        def after_save(step: int) -> None:
            record.step = step
            self._write_record(record)
            folder.publish(step)

        self.saver.after_save.append(after_save)
        closing.push(lambda kind, *_: folder.publish() if kind is None or issubclass(kind, Stopped) else None)
        self.trainer.loggers = [*watching.start_loggers(self.cli, folder, record, closing), *self.trainer.loggers]

    def _write_record(self, record: RunRecord) -> None:
        if (best := self.saver.best) and not math.isnan(best.value):
            record.best = {"step": best.step, "metric": best.metric, "value": best.value}
        self.folder.write_record(record)

    # After training.

    def _finish(self, start: resume.Start, ranks: Ranks) -> None:
        self.trainer.optimizers = []  # Their memory is needed for a second copy of the model.
        ranks.first(self._export)
        self._say_result(self.saver.best)
        if "test" in self.data.splits:
            path = ranks.share_file(ranks.first(lambda: (self.folder / BEST).absolute()))
            (scores,) = self.trainer.test(
                self.model, datamodule=self.data, ckpt_path=path, weights_only=True, verbose=False
            )
            console.say(f"Test: {console.scores(scores)}. Predictions: {self.folder.shown(TEST_PREDICTIONS)}")
            start.record.test_scores = {name: value for name, value in scores.items() if name != "step"}
            ranks.first(lambda: atomic.write_text(self.folder / MODEL / CARD, self._card(start.record.test_scores)))
        start.record.finished = self._outputs(self.trainer.global_step)
        ranks.first(lambda: self._show(start))

    def _export(self) -> None:
        if not (self.folder / BEST).exists():  # It was lost, and no step was left to find another.
            atomic.copy_file(Path(self.saver.last_model_path), self.folder / BEST)
        # A module of its own: the trained one may be sharded, or in a lower precision.
        best = TextModule.load_from_checkpoint(self.folder / BEST, **self.model.hparams)
        export(best, self._card(), self.folder / MODEL)

    def _card(self, test_scores: dict[str, float] | None = None) -> str:
        return model_card(self.model, read_checkpoint(self.folder / BEST), test_scores)

    def _show(self, start: resume.Start) -> None:
        self._write_record(start.record)
        for logger in self.trainer.loggers:
            if isinstance(logger, SafeWandbLogger) and self.cli.wandb.log_model:
                logger.log_model_folder(self.folder / MODEL)
        if watching.write_report(self.folder):
            console.say(f"Report: {self.folder.shown(REPORT)}")
        self.folder.publish(self.trainer.global_step)  # The model does not wait for W&B's uploads.

    def _say_result(self, best: Score | None) -> None:
        if best is not None:
            console.say(f"Best {best.metric}: {best.value:.4f}, at step {best.step:,}.")
        console.say(f"Model: {self.folder.shown(MODEL)}")


def run(command: str, args: list[str]) -> None:
    """Run `fit`."""
    cli = TextCLI(command, args)
    if neuron.only_collects_graphs():
        collect_graphs(cli)
        return
    with ExitStack() as outer:
        if cli.config.trainer.fast_dev_run:  # A trial must not pass for the finished run.
            cli.run_dir = tempfile.mkdtemp(prefix="lit-text-trial-")
            outer.callback(shutil.rmtree, cli.run_dir, ignore_errors=True)
            log.info("--trainer.fast_dev_run works in a temporary folder, and keeps nothing.")
        fit = _Fit(cli)
        with started(fit.trainer, cli.model, cli.datamodule.cache_dir / "received") as ranks, ExitStack() as closing:
            fit.run(ranks, closing)
