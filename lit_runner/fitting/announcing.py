"""Says what a `fit` has read, and what it is about to train."""

import logging
import math

from lightning import Trainer

from datamodules import TextDataModule
from datamodules.mixed_splits import parts_of
from datamodules.tokens.split import window_lines
from lit_models import TextModule
from lit_models.training import position
from lit_runner import console
from lit_runner.fitting.preflight import Course
from lit_runner.hardware.precision import has_native_bf16
from lit_runner.run_config import RunParts
from lit_runner.runs import resume
from lit_runner.runs.folder import RunFolder

log = logging.getLogger(__name__)


_TITLE_OF_SPLIT = {"train": "Training data", "val": "Validation data", "test": "Test data"}


def announce_data(data: TextDataModule) -> None:
    """Say what was read, with a line for each split."""
    for part_name, part in parts_of(data).items():
        for name, split in part.splits.items():
            title = f"{_TITLE_OF_SPLIT[name]} of {part_name}" if part_name else _TITLE_OF_SPLIT[name]
            origin = f"from {console.from_here(split.files[0])}" if split.files else part.splits.describe_hold_out()
            if len(split.files) > 1:
                origin += f" (and {len(split.files) - 1} more files)"
            if split.summary.long_inputs:
                origin += f"; {window_lines(split.summary)[0]}"
            log.info("%s: %s examples %s", title, f"{len(split.examples):,}", origin)


def _describe_training(parts: RunParts, trainer: Trainer) -> str:
    """Return a sentence on the model, the length of the run and the hardware."""
    backbone = parts.model.backbone
    model_name = "a new model" if backbone.from_scratch else console.from_here(backbone.pretrained)
    parameter_count = sum(parameter.numel() for parameter in parts.model.parameters() if parameter.requires_grad)
    total_steps = position.total_steps(trainer)
    length = "until its time is up" if math.isinf(total_steps) else f"for {total_steps:,} steps"
    device = trainer.strategy.root_device.type
    devices = "the CPU" if device == "cpu" and trainer.world_size == 1 else f"{trainer.world_size} x {device}"
    return (
        f"Training {parameter_count:,} parameters of {model_name} {length} on {devices}, "
        f"with precision {trainer.precision}."
    )


def _would_gain_from_fp16(model: TextModule, trainer: Trainer) -> bool:
    """Return whether a run is in fp32 only because its GPU is too old for bf16, as a T4 is."""
    is_old_gpu = trainer.strategy.root_device.type == "cuda" and not has_native_bf16("cuda")
    return is_old_gpu and trainer.precision == "32-true" and not model.backbone.architecture.overflows_in_fp16


def announce_training(
    parts: RunParts, trainer: Trainer, folder: RunFolder, start: resume.Start, course: Course
) -> None:
    """Say what is about to be trained and where, after any warnings about the run's length and its devices."""
    data = parts.datamodule
    total_steps = position.total_steps(trainer)
    if course.token_limit_step is not None and total_steps < course.token_limit_step:
        log.warning(
            "%s ends the run before --max_tokens. Set it to -1 to count in tokens alone.",
            course.ending_option(trainer, total_steps),
        )
    elif total_steps < trainer.max_steps:
        log.warning(
            "--trainer.max_epochs %d ends the run before --trainer.max_steps. "
            "Pass --trainer.max_epochs -1 to count in steps alone.",
            trainer.max_epochs,
        )
    if _would_gain_from_fp16(parts.model, trainer):
        log.info("This GPU has no bf16. This model should work with --trainer.precision 16-mixed, which is faster.")
    microbatches_per_step = trainer.world_size * trainer.accumulate_grad_batches
    if data.global_batch_size < microbatches_per_step:
        log.warning(
            "A step has %d examples for %d devices and accumulation steps, so some run on filler. "
            "Raise --data.global_batch_size, or lower --trainer.devices or .accumulate_grad_batches.",
            data.global_batch_size,
            microbatches_per_step,
        )
    log.info("%s", _describe_training(parts, trainer))
    log.info("Run folder: %s", folder.name)
    if start.checkpoint:
        log.info("Continuing from step %s of %s", f"{start.step:,}", console.from_here(str(start.checkpoint)))
    if course.is_new_stage:
        log.info("This is a new stage. It keeps the optimiser's state, and chooses its best checkpoint anew.")
