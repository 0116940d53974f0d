"""Sets up the run folder and the trainer for fit, validate, test and predict."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.accelerators import XLAAccelerator
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.profilers import PassThroughProfiler

from callbacks import BestCheckpoint, Preemption, Specialization, XLACompiles
from datamodules.sources.remote import is_url
from lit_models import TextModule
from lit_models.loading.checkpoints import read_checkpoint, weights_id
from lit_runner import slurm
from lit_runner.choosing.default_folder import default_run_dir
from lit_runner.errors import UsageError
from lit_runner.hardware.selection import device_options
from lit_runner.progress import StepProgress
from lit_runner.run_config import RunParts
from lit_runner.runs import departures
from lit_runner.runs.evaluations import EvaluationRecord
from lit_runner.runs.folder import PROFILE, SPECIALIZATION, RunFolder

log = logging.getLogger(__name__)

_NEVER_VALIDATE = "To train without validating, give --trainer.limit_val_batches 0."


def open_run_folder(parts: RunParts, run_dir: str | Path | None, trains: bool, starts_anew: bool = False) -> RunFolder:
    """Return the run folder at a path or a URL, or else the default one for these settings and this data."""
    if run_dir is None:
        return RunFolder(default_run_dir(parts, starts_anew))
    location = str(run_dir).removeprefix("file://")
    if not is_url(location):
        return RunFolder(Path(location).expanduser())
    from lit_runner.runs.remote_folder import RemoteRunFolder

    return RemoteRunFolder(location, parts.datamodule.cache_dir, parts.checkpoint.keep, trains=trains)


def mark_later_files(parts: RunParts, run_settings: dict[str, Any], splits: Iterable[str]) -> None:
    """Tell the data module which of its files the run did not begin with.

    It is also told which file options merely come from the run's own settings. Those describe the run's first files,
    and are not meant for the later ones.
    """
    settings = parts.settings.flat
    inherited_options = set()
    for option in parts.datamodule.file_options:
        value = settings.get(f"data.{option}")
        is_from_the_run = value is not None and value == run_settings.get(f"data.{option}")
        if is_from_the_run and option not in parts.run_config.options_for_new_files:
            inherited_options.add(option)
    for split in splits:
        if settings.get(f"data.{split}") != run_settings.get(f"data.{split}"):
            parts.datamodule.read_settings.later_files[split] = frozenset(inherited_options)


def describe_evaluation(parts: RunParts, command: str, checkpoint_path: Path | None) -> EvaluationRecord:
    """Return the record of an evaluation, with its weights, its data and its settings. The data has to be loaded."""
    data = parts.datamodule
    split = "val" if command == "validate" else command
    if checkpoint_path is None:
        step = 0
        weights = parts.model.backbone.pretrained
        # There is no checkpoint to compare the settings with, so they all count.
        changes = [
            f"--{name} {value}"
            for name, value in parts.settings.flat.items()
            if name.startswith(("model.", "data.")) and value is not None
        ]
    else:
        checkpoint = read_checkpoint(checkpoint_path)
        step = checkpoint.step
        weights = weights_id(checkpoint_path)
        changes = departures.describe_departures(checkpoint, parts.settings)
    return EvaluationRecord(
        command,
        step=step,
        weights=weights,
        data=data.sources.describe(split) or f"held out of {data.sources.describe('train')}",
        fingerprint=data.splits[split].summary.fingerprint,
        changes=changes,
    )


def _as_list(objects: Any) -> list[Any]:
    """Return callbacks or plugins as a list. Lightning takes none, one or a list of them."""
    if isinstance(objects, list):
        return objects
    return [objects] if objects else []


def has_callback(parts: RunParts, kind: type) -> bool:
    """Return whether the user has given a callback of this class, which then replaces the built-in one."""
    return any(isinstance(callback, kind) for callback in _as_list(parts.trainer_options.callbacks))


def _check_trainer_options(options: Any) -> None:
    """Raise if an option has a value that Lightning would accept, and that no run can use."""
    if options.accumulate_grad_batches < 1:
        raise UsageError("--trainer.accumulate_grad_batches must be at least 1.")
    if options.gradient_clip_val is not None and options.gradient_clip_val < 0:
        raise UsageError("--trainer.gradient_clip_val must be at least 0.")
    if options.check_val_every_n_epoch is not None and options.check_val_every_n_epoch < 1:
        raise UsageError(f"--trainer.check_val_every_n_epoch must be at least 1. {_NEVER_VALIDATE}")
    if isinstance(options.val_check_interval, int | float) and options.val_check_interval <= 0:
        raise UsageError(f"--trainer.val_check_interval must be above 0. {_NEVER_VALIDATE}")
    if options.enable_checkpointing is False:
        raise UsageError(
            "--trainer.enable_checkpointing cannot be false: the model folder is made from the best checkpoint."
        )


def _validation_options(options: Any, every_n_steps: int | None) -> dict[str, Any]:
    """Translate `--val_every_n_steps` into Lightning's options, which count batches and not optimiser steps."""
    if every_n_steps is None:
        return {}
    interval = options.val_check_interval
    # To Lightning, 1.0 is once an epoch and 1 is after every batch.
    has_default_interval = interval is None or (isinstance(interval, float) and interval == 1.0)
    has_default_epochs = options.check_val_every_n_epoch in (None, 1)
    if every_n_steps < 1 or not has_default_interval or not has_default_epochs:
        raise UsageError(
            "--val_every_n_steps must be at least 1, and cannot go with --trainer.check_val_every_n_epoch "
            "or --trainer.val_check_interval."
        )
    return {"val_check_interval": every_n_steps * options.accumulate_grad_batches, "check_val_every_n_epoch": None}


def _hardware_options(parts: RunParts, folder: RunFolder) -> dict[str, Any]:
    """Return the trainer's options for the hardware, and record the chosen precision in the settings."""
    hardware = device_options(parts.trainer_options, folder)
    parts.record_precision(hardware["precision"])
    precision_plugin = hardware.pop("plugin")
    if precision_plugin:
        hardware["precision"] = None
        hardware["plugins"] = [*_as_list(parts.trainer_options.plugins), precision_plugin]
    return hardware


def _all_callbacks(parts: RunParts, folder: RunFolder, for_command: list[Callback], accelerator: Any) -> list[Callback]:
    """Return the user's callbacks, followed by the command's and by those that every command has."""
    callbacks = [*_as_list(parts.trainer_options.callbacks), Preemption(), *for_command]
    if parts.trainer_options.enable_progress_bar is not False and not has_callback(parts, ProgressBar):
        callbacks.append(StepProgress())
    if parts.model.spec.measures_heads and not has_callback(parts, Specialization):
        callbacks.append(Specialization(dirpath=folder / SPECIALIZATION))
    if isinstance(accelerator, XLAAccelerator):
        callbacks.append(XLACompiles())
    return callbacks


def _give_profiler_a_file(profiler: Any, folder: RunFolder) -> None:
    """Have a profiler write to a file. Without one, Lightning logs the profile at a level that is not shown."""
    if isinstance(profiler, PassThroughProfiler) or profiler.filename is not None:
        return
    profiler.dirpath = profiler.dirpath or folder / PROFILE
    profiler.filename = "profile"
    log.info("The profile will be in %s", profiler.dirpath)


def build_trainer(parts: RunParts, folder: RunFolder, callbacks: list[Callback]) -> Trainer:
    """Build Lightning's trainer from the user's options, with `callbacks` added. This also chooses the precision."""
    user_options = parts.trainer_options
    options = {**user_options}
    options |= _hardware_options(parts, folder)
    _check_trainer_options(user_options)
    options |= _validation_options(user_options, parts.val_every_n_steps)
    options["callbacks"] = _all_callbacks(parts, folder, callbacks, options["accelerator"])
    options["default_root_dir"] = user_options.default_root_dir or folder.path
    options["enable_checkpointing"] = any(isinstance(callback, BestCheckpoint) for callback in callbacks)
    if user_options.logger in (None, True):  # Lightning would add its default logger.
        options["logger"] = False
    try:
        trainer = Trainer(**options)
    except (MisconfigurationException, ValueError, TypeError, NotImplementedError) as error:
        reason = " ".join(str(error).split())
        raise UsageError(f"--trainer: {reason[:300]}") from None
    except RuntimeError:
        slurm.require_tasks_per_node()
        raise
    _give_profiler_a_file(trainer.profiler, folder)  # type: ignore[attr-defined]
    attach_modules(parts, trainer)
    return trainer


def attach_modules(parts: RunParts, trainer: Trainer) -> None:
    """Give the trainer the run's data module, and its module in place of one that has been built again.

    Lightning would attach the data only when it starts. The length of the run is needed before that.
    """
    if trainer.strategy.lightning_module is not None:
        trainer.strategy.connect(parts.model)
    parts.datamodule.trainer = trainer
    trainer.datamodule = parts.datamodule  # type: ignore[attr-defined]


def update_trainer(parts: RunParts, trainer: Trainer) -> None:
    """Give a trainer the options that have been settled since it was built.

    It cannot be built later: its processes have to agree first on whether the run is a new one.
    """
    attach_modules(parts, trainer)
    options = parts.trainer_options
    _check_trainer_options(options)
    trainer.gradient_clip_val = options.gradient_clip_val
    if options.fast_dev_run:
        return
    trainer.fit_loop.max_epochs = options.max_epochs
    if parts.val_every_n_steps is None:
        trainer.check_val_every_n_epoch = options.check_val_every_n_epoch
        if isinstance(options.val_check_interval, float):
            trainer.val_check_interval = options.val_check_interval


def load_weights(module: TextModule) -> Any:
    """Have a module load its `transformers` model now, so that any fault of it shows before the trainer starts."""
    return module.model
