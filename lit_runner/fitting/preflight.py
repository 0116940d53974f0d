"""What `fit` checks and says before it first changes the run folder."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

from lightning import Trainer
from lightning.pytorch.callbacks import EarlyStopping, Timer

from callbacks.best_score import STATE_KEY
from lit_models.loading.checkpoint_content import Checkpoint
from lit_models.loading.checkpoints import read_checkpoint
from lit_models.metrics.verdict import UNSEEN
from lit_models.training import habits, position
from lit_runner import session
from lit_runner.cli import TextCLI
from lit_runner.deploy.standalone import standalone_source
from lit_runner.errors import UsageError
from lit_runner.runs import resume
from lit_runner.runs.folder import RunFolder
from lit_runner.runs.settings import option_defaults

log = logging.getLogger(__name__)


def load_data(cli: TextCLI, trainer: Trainer, folder: RunFolder, start: resume.Start, path: Path | None) -> Any:
    """Load the data, and refuse what would make this another run. Returns the checkpoint to continue, if any."""
    checkpoint = None if path is None else read_checkpoint(path)
    if checkpoint:
        resume.require_same_settings(checkpoint, cli.settings, start, folder)
        cli.model.adopt(checkpoint.stored)
        session.mark_later_files(cli, checkpoint.run.first_settings, ["test"])
    cli.datamodule.prepare(cli.model, "fit")
    if checkpoint:
        resume.require_same_data(checkpoint, cli.datamodule, folder)
    if trainer.max_epochs is None and trainer.max_steps == -1 and not cli.config.trainer.max_time:
        raise UsageError("The run has no end. Give --trainer.max_epochs or --trainer.max_steps.")
    if (seconds := time_left(trainer)) is not None and seconds <= 0:
        raise UsageError("--trainer.max_time must be above zero. Write it as DD:HH:MM:SS.")
    if position.total_steps(trainer) == 0 or trainer.limit_train_batches == 0:
        raise UsageError("The run has no steps. To score a model without training, use validate or test.")
    return checkpoint


def _check_optimization(cli: TextCLI, total_steps: float) -> None:
    """Name the options that another one takes the place of."""
    options, theirs = cli.model.optimization, cli.model.torch_optimizers
    winner, replaced = "--model.warmup_fraction", ["warmup_steps"] * (options.warmup_fraction is not None)
    if theirs is None:
        options.require_end(total_steps)
    elif theirs.optimizer:
        winner, replaced = "--optimizer", list(vars(options))
    else:
        winner, replaced = "--lr_scheduler", ["schedule", "warmup_steps", "warmup_fraction"]
    defaults = option_defaults(type(cli.model))
    if unused := [f"--model.{name}" for name in replaced if getattr(options, name) != defaults[name]]:
        log.warning("%s takes the place of %s.", winner, ", ".join(unused))


def load_model(cli: TextCLI, trainer: Trainer, start: resume.Start) -> None:
    """Load the model, and refuse now what would fail at the first validation or at the end."""
    model, saver = cli.model, cli.checkpoint
    if start.step > (total := position.total_steps(trainer)):
        raise UsageError(
            f"The run is already at step {start.step:,}, and --trainer.max_epochs or .max_steps would end it at "
            f"{total:,}. Raise them, or end it here with --trainer.max_steps {start.step}."
        )
    _check_optimization(cli, total)
    habits.review_callbacks(trainer)
    batches, interval = cli.datamodule.steps_per_epoch * trainer.accumulate_grad_batches, trainer.val_check_interval
    if isinstance(interval, int) and interval > batches and trainer.check_val_every_n_epoch:
        raise UsageError(
            f"--trainer.val_check_interval {interval} is more than an epoch's {batches:,} batches. "
            "--val_every_n_steps counts across epochs."
        )
    standalone_source(model.spec.handler)
    _ = model.model
    if model.torch_optimizers is not None:
        own = partial(model.optimization.build_optimizer, model, fused=False)
        model.torch_optimizers.configure(model, own, model.mode_of)
    names = (*model.eval_metrics, *model.spec.scores, *["specialization_metric"] * model.spec.measures_heads)
    scores = [f"eval_{name}" for name in dict.fromkeys(names)]
    # A user's own module or callback may log more than we know of.
    stock = type(model).__module__.startswith("lit_models") and not cli.config.trainer.callbacks
    if stock and saver.monitor is not None and saver.monitor.removesuffix(UNSEEN) not in scores:
        known = ", ".join(scores)
        raise UsageError(f"--checkpoint.monitor {saver.monitor} is not a score of this task. Choose one of: {known}.")
    saver.setup(trainer, model, "fit")
    if not start.step:
        saver.require_known_mode()


def time_left(trainer: Trainer) -> float | None:
    """Of `--trainer.max_time`."""
    return next((each.time_remaining() for each in trainer.callbacks if isinstance(each, Timer)), None)  # type: ignore[attr-defined]


def limit_reached(cli: TextCLI, trainer: Trainer, checkpoint: Checkpoint, start: resume.Start) -> str | None:
    """The option that has ended the run, if it has ended."""
    step = checkpoint.step
    allowed = time_left(trainer)
    if step >= position.total_steps(trainer):
        return "--trainer.max_steps" if 0 <= trainer.max_steps <= step else "--trainer.max_epochs"
    if cli.checkpoint.has_stalled(checkpoint.callback_state(STATE_KEY)):
        return "--checkpoint.patience"
    same_end = start.record.finished and start.record.total_steps in (None, position.total_steps(trainer))
    if same_end and session.has_callback(cli, EarlyStopping):
        return "--trainer.max_epochs, or leave out EarlyStopping"
    trained_for = checkpoint.callback_state("Timer").get("time_elapsed", {}).get("train", 0)
    return "--trainer.max_time" if allowed is not None and trained_for >= allowed else None


def announce(cli: TextCLI, trainer: Trainer, folder: RunFolder, start: resume.Start) -> None:
    """Say what is about to be trained, on what, and where."""
    total = position.total_steps(trainer)
    for name, split in cli.datamodule.splits.items():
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
    if cli.datamodule.global_batch_size < (parts := trainer.world_size * trainer.accumulate_grad_batches):
        log.warning(
            "A step has %d examples for %d devices and accumulation steps, so some run on filler. "
            "Raise --data.global_batch_size, or lower --trainer.devices or .accumulate_grad_batches.",
            cli.datamodule.global_batch_size,
            parts,
        )
    weights = sum(each.numel() for each in cli.model.parameters() if each.requires_grad)
    hardware = f"{trainer.world_size} x {trainer.strategy.root_device.type}, {trainer.precision}"
    log.info("Training %s parameters for %s steps on %s, in %s", f"{weights:,}", f"{total:,}", hardware, folder.name)
    if start.checkpoint:
        log.info("Continuing from step %s of %s", f"{start.step:,}", start.checkpoint)
