"""Loads the data and the model of a `fit` and checks them, before the run first changes its folder."""

import logging
import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from lightning import Trainer
from lightning.pytorch.callbacks import EarlyStopping

from callbacks.best_score import STATE_KEY
from datamodules import TextDataModule
from datamodules.errors import UnknownLabelError
from lit_models import TextModule
from lit_models.loading.checkpoint_content import Checkpoint
from lit_models.loading.checkpoints import read_checkpoint
from lit_models.metrics.verdict import UNSEEN
from lit_models.training import position, stock_callbacks
from lit_runner import session
from lit_runner.deploy.code import users_files
from lit_runner.errors import UsageError
from lit_runner.fitting import token_limit
from lit_runner.progress import seconds_allowed
from lit_runner.run_config import RunParts
from lit_runner.runs import resume, stages
from lit_runner.runs.class_options import option_defaults
from lit_runner.runs.folder import RunFolder

log = logging.getLogger(__name__)


@dataclass
class Course:
    """What the data and the checkpoint say of the run that lies ahead.

    Attributes:
        is_new_stage: Whether it trains on other examples than its checkpoint did.
        tokens_seen: The tokens of the steps that are done.
        token_limit_step: The first step that reaches `--max_tokens`, if that is given.
    """

    is_new_stage: bool = False
    tokens_seen: int = 0
    token_limit_step: int | None = None

    def ending_option(self, trainer: Trainer, step: float) -> str:
        """Return the option that ends the run by this step."""
        if self.token_limit_step is not None and self.token_limit_step <= step:
            return "--max_tokens"
        return "--trainer.max_steps" if 0 <= trainer.max_steps <= step else "--trainer.max_epochs"


def load_data(
    parts: RunParts, trainer: Trainer, folder: RunFolder, start: resume.Start, checkpoint_path: Path | None
) -> tuple[Checkpoint | None, Course]:
    """Load the data, and give the trainer its last step. Return the checkpoint to continue from, and the course.

    Raise if the settings or the data are not those of the checkpoint's run.
    """
    checkpoint = None
    if checkpoint_path is not None:
        checkpoint = read_checkpoint(checkpoint_path)
        resume.require_same_settings(checkpoint, parts.settings, start, folder)
        parts.model.adopt(checkpoint)
        session.mark_later_files(parts, checkpoint.run.first_settings, ["test"])
    try:
        parts.datamodule.prepare(parts.model, "fit")
    except UnknownLabelError as error:
        if checkpoint is None:
            raise
        raise UsageError(
            f"{error.fault} The run that this continues has other classes. For new data, give another --run_dir."
        ) from None
    course = Course()
    if checkpoint is not None:
        data = parts.datamodule
        course.is_new_stage = start.may_begin_stage and stages.is_new_stage(checkpoint, parts.settings, data)
        if not course.is_new_stage:
            resume.require_same_data(checkpoint, data, folder)
        stages.place_plan(checkpoint, parts.settings, data)
        course.tokens_seen = token_limit.tokens_seen_at(checkpoint, parts, trainer, course.is_new_stage)
    course.token_limit_step = token_limit.last_step(parts, checkpoint, course.tokens_seen, course.is_new_stage)
    token_limit.end_at(trainer, course.token_limit_step)
    _check_length(trainer, has_max_time=bool(parts.trainer_options.max_time))
    if checkpoint is not None:
        _check_steps_ahead(parts, trainer, checkpoint, course)
    return checkpoint, course


def _check_steps_ahead(parts: RunParts, trainer: Trainer, checkpoint: Checkpoint, course: Course) -> None:
    """Raise if a new stage has no steps, and warn if the rate of a wsd schedule does not go on where it was."""
    step = checkpoint.step
    total_steps = position.total_steps(trainer)
    if course.is_new_stage and total_steps <= step:
        raise UsageError(
            f"The new stage has no steps: {course.ending_option(trainer, step)} counts from the start of the first "
            f"stage, and ends the run by step {step:,} ({course.tokens_seen:,} tokens). Raise it."
        )
    options = parts.model.optimization
    former_share = checkpoint.rate_share
    if options.schedule != "wsd" or parts.model.torch_optimizers or former_share is None or total_steps <= step:
        return
    options.require_end(total_steps)
    share = options.factor(step, total_steps)
    if not math.isclose(share, former_share, abs_tol=1e-6):
        log.warning(
            "After step %s the rate jumps from %.3g of its peak to %.3g. For the rates of an unbroken run, continue "
            "from a step that lies in the stable phase of both runs.",
            f"{step:,}",
            former_share,
            share,
        )


def _check_length(trainer: Trainer, has_max_time: bool) -> None:
    """Raise if the run has no end, or no steps."""
    if trainer.max_epochs is None and trainer.max_steps == -1 and not has_max_time:
        raise UsageError("The run has no end. Give --trainer.max_epochs or --trainer.max_steps, or --max_tokens.")
    if is_out_of_time(trainer):
        raise UsageError("--trainer.max_time must be above zero. Write it as DD:HH:MM:SS.")
    if position.total_steps(trainer) == 0 or trainer.limit_train_batches == 0:
        raise UsageError("The run has no steps. To score a model without training, use validate or test.")


def load_model(parts: RunParts, trainer: Trainer, start: resume.Start) -> None:
    """Load the model, and raise now for what would otherwise fail at the first validation or at the end."""
    model = parts.model
    total_steps = position.total_steps(trainer)
    if start.step > total_steps:
        raise UsageError(
            f"The run is already at step {start.step:,}, and --trainer.max_epochs or .max_steps would end it at "
            f"{total_steps:,}. Raise them, or end it here with --trainer.max_steps {start.step}."
        )
    _check_optimization(model, total_steps)
    stock_callbacks.review_callbacks(trainer)
    _check_validation_interval(trainer, parts.datamodule)
    users_files(model.spec.handler)
    session.load_weights(model)
    _check_torch_optimizers(model)
    _check_monitor(parts)
    parts.checkpoint.setup(trainer, model, "fit")
    if start.step == 0:
        parts.checkpoint.require_known_mode()


def _check_optimization(model: TextModule, total_steps: float) -> None:
    """Raise if the schedule needs an end that the run lacks, and warn of options that another option overrides."""
    options = model.optimization
    decay_options = ["decay_fraction", "decay_steps"]
    if model.torch_optimizers is None:
        options.require_end(total_steps)
        if options.schedule != "wsd":
            _warn_of_overridden(model, decay_options, by=f"--model.schedule {options.schedule}")
        if options.warmup_fraction is not None:
            _warn_of_overridden(model, ["warmup_steps"], by="--model.warmup_fraction")
    elif model.torch_optimizers.optimizer:
        _warn_of_overridden(model, list(vars(options)), by="--optimizer")
    else:
        _warn_of_overridden(model, ["schedule", "warmup_steps", "warmup_fraction", *decay_options], by="--lr_scheduler")


def _warn_of_overridden(model: TextModule, names: list[str], by: str) -> None:
    """Warn of those of the named options that the user has changed from their defaults."""
    defaults = option_defaults(type(model))
    flags = [f"--model.{name}" for name in names if getattr(model.optimization, name) != defaults[name]]
    if flags:
        log.warning("%s takes the place of %s.", by, ", ".join(flags))


def _check_validation_interval(trainer: Trainer, data: TextDataModule) -> None:
    batches_per_epoch = data.steps_per_epoch * trainer.accumulate_grad_batches
    interval = trainer.val_check_interval
    if isinstance(interval, int) and interval > batches_per_epoch and trainer.check_val_every_n_epoch:
        raise UsageError(
            f"--trainer.val_check_interval {interval} is more than an epoch's {batches_per_epoch:,} batches. "
            "--val_every_n_steps counts across epochs."
        )


def _check_torch_optimizers(model: TextModule) -> None:
    """Build `--optimizer` and `--lr_scheduler` once, so that a mistake in their options shows before training."""
    if model.torch_optimizers is not None:
        build_default_optimizer = partial(model.optimization.build_optimizer, model, fused=False)
        model.torch_optimizers.configure(model, build_default_optimizer, model.evaluation.mode_of)


def _check_monitor(parts: RunParts) -> None:
    """Raise if `--checkpoint.monitor` is not a score that the task logs."""
    model = parts.model
    monitor = parts.checkpoint.monitor
    is_built_in_task = type(model).__module__.startswith("lit_models")
    # A user's own module or callback may log more than we know of.
    if monitor is None or not is_built_in_task or parts.trainer_options.callbacks:
        return
    names = [*model.eval_metrics, *model.evaluation.score_modes()]
    if model.spec.measures_heads:
        names.append("specialization_metric")
    scores = [f"eval_{name}" for name in dict.fromkeys(names)]
    if monitor.removesuffix(UNSEEN) not in scores:
        raise UsageError(
            f"--checkpoint.monitor {monitor} is not a score of this task. Choose one of: {', '.join(scores)}."
        )


def is_out_of_time(trainer: Trainer) -> bool:
    """Return whether `--trainer.max_time` is used up."""
    seconds_left = seconds_allowed(trainer)
    return seconds_left is not None and seconds_left <= 0


def limit_reached(
    parts: RunParts, trainer: Trainer, checkpoint: Checkpoint, start: resume.Start, course: Course
) -> str | None:
    """Return the option that has ended the run at this checkpoint, or None if the run is to go on."""
    total_steps = position.total_steps(trainer)
    if checkpoint.step >= total_steps:
        return course.ending_option(trainer, checkpoint.step)
    if parts.checkpoint.has_stalled(checkpoint.callback_state(STATE_KEY)):
        return "--checkpoint.patience"
    has_same_length = start.record.total_steps in (None, total_steps)
    if start.record.finished and has_same_length and session.has_callback(parts, EarlyStopping):
        return "--trainer.max_epochs, or leave out EarlyStopping"
    time_limit = seconds_allowed(trainer)  # The timer has not yet read the checkpoint, so this is the whole limit.
    seconds_used = checkpoint.callback_state("Timer").get("time_elapsed", {}).get("train", 0)
    if time_limit is not None and seconds_used >= time_limit:
        return "--trainer.max_time"
    return None
