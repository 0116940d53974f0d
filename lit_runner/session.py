"""What fit, validate, test and predict all begin with: a run folder and a trainer."""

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
from lit_models.loading.checkpoints import read_checkpoint, weights_id
from lit_runner.cli import TextCLI
from lit_runner.errors import UsageError
from lit_runner.hardware.selection import device_options
from lit_runner.loggers.wandb import sweep_trial
from lit_runner.progress import StepProgress
from lit_runner.runs.evaluations import EvaluationRecord
from lit_runner.runs.folder import PROFILE, SPECIALIZATION, RunFolder

log = logging.getLogger(__name__)

_NEVER_VALIDATE = "To train without validating, give --trainer.limit_val_batches 0."


def find_run_folder(cli: TextCLI) -> RunFolder:
    """The folder that the user named, or else the one that these settings and this data lead to."""
    data, given = cli.datamodule, cli.run_dir
    if cli.command == "fit" and (trial := sweep_trial()):  # Two trials may have the same settings.
        given = f"{(given or f'runs/sweep-{trial[0]}').rstrip('/')}/{trial[1]}"
    if given is None:
        content = [
            [shard.digest(data.cache_dir) for group in data.shard_groups(split) for shard in group]
            for split in ("train", "val")
        ]
        return RunFolder(Path("runs") / f"{cli.name}-{cli.settings.digest(type(cli.model), type(data), content)}")
    run_dir = given.removeprefix("file://")
    if not is_url(run_dir):
        return RunFolder(Path(run_dir).expanduser())
    from lit_runner.runs.remote_folder import RemoteRunFolder

    return RemoteRunFolder(run_dir, data.cache_dir, cli.checkpoint.keep, trains=cli.command == "fit")


def mark_later_files(cli: TextCLI, run_settings: dict[str, Any], splits: Iterable[str]) -> None:
    """Tell the data module which of its files the run did not begin with, and which options are not meant for them."""
    settings = cli.settings.flat
    inherited = frozenset(
        name
        for name in cli.datamodule.file_options
        if settings.get(f"data.{name}") is not None
        and settings[f"data.{name}"] == run_settings.get(f"data.{name}")
        and name not in cli.arguments.for_new_files
    )
    for split in splits:
        if settings.get(f"data.{split}") != run_settings.get(f"data.{split}"):
            cli.datamodule.read_settings.later_files[split] = inherited


def describe_evaluation(cli: TextCLI, command: str, checkpoint_path: Path | None) -> EvaluationRecord:
    """Name the weights, the data and the settings of a command whose data is loaded."""
    data = cli.datamodule
    split = "val" if command == "validate" else command
    source = data.sources.describe(split) or f"held out of {data.sources.describe('train')}"
    fingerprint = data.splits[split].summary.fingerprint
    if checkpoint_path is None:
        # There is no checkpoint to compare the settings with, so they all count.
        settings = [f"--{name} {value}" for name, value in cli.settings.flat.items() if value is not None]
        chosen = [setting for setting in settings if setting.startswith(("--model.", "--data."))]
        return EvaluationRecord(command, 0, cli.model.backbone.pretrained, source, fingerprint, chosen)
    checkpoint = read_checkpoint(checkpoint_path)
    changes = cli.settings.changes_since(checkpoint.run.settings)
    return EvaluationRecord(
        command,
        step=checkpoint.step,
        weights=weights_id(checkpoint_path),
        data=source,
        fingerprint=fingerprint,
        changes=[str(change) for change in changes if change.bears_on_results],
    )


def _as_list(given: Any) -> list[Any]:
    """Lightning takes none, one or a list of its callbacks and plugins."""
    if isinstance(given, list):
        return given
    return [given] if given else []


def has_callback(cli: TextCLI, kind: type) -> bool:
    """Whether the user has given a callback of this kind, which then takes the place of ours."""
    return any(isinstance(each, kind) for each in _as_list(cli.config_init.trainer.callbacks))


def _schedule_options(cli: TextCLI) -> dict[str, Any]:
    given, interval = cli.config_init.trainer, cli.config.val_every_n_steps
    if given.accumulate_grad_batches < 1:
        raise UsageError("--trainer.accumulate_grad_batches must be at least 1.")
    if (given.gradient_clip_val or 0) < 0:
        raise UsageError("--trainer.gradient_clip_val must be at least 0.")
    if given.check_val_every_n_epoch is not None and given.check_val_every_n_epoch < 1:
        raise UsageError(f"--trainer.check_val_every_n_epoch must be at least 1. {_NEVER_VALIDATE}")
    if isinstance(given.val_check_interval, int | float) and given.val_check_interval <= 0:
        raise UsageError(f"--trainer.val_check_interval must be above 0. {_NEVER_VALIDATE}")
    if given.enable_checkpointing is False:
        raise UsageError(
            "--trainer.enable_checkpointing cannot be false: the model folder is made from the best checkpoint."
        )
    if interval is None:
        return {}
    if (
        interval < 1
        or given.check_val_every_n_epoch not in (None, 1)
        or repr(given.val_check_interval) not in ("None", "1.0")
    ):
        raise UsageError(
            "--val_every_n_steps must be at least 1, and cannot go with --trainer.check_val_every_n_epoch "
            "or --trainer.val_check_interval."
        )
    return {"val_check_interval": interval * given.accumulate_grad_batches, "check_val_every_n_epoch": None}


def build_trainer(cli: TextCLI, folder: RunFolder, callbacks: list[Callback]) -> Trainer:
    """Lightning's trainer, with the user's callbacks and loggers and ours. It also resolves the precision."""
    given = cli.config_init.trainer
    hardware = device_options(given, folder)
    cli.config.trainer.precision = hardware["precision"]
    if plugin := hardware.pop("plugin"):
        hardware |= {"precision": None, "plugins": [*_as_list(given.plugins), plugin]}
    theirs = _as_list(given.callbacks)
    ours = [Preemption(), *callbacks]
    if given.enable_progress_bar is not False and not has_callback(cli, ProgressBar):
        ours.append(StepProgress())
    if cli.model.spec.measures_heads and not has_callback(cli, Specialization):
        ours.append(Specialization(dirpath=folder / SPECIALIZATION))
    if isinstance(hardware["accelerator"], XLAAccelerator):
        ours.append(XLACompiles())
    options = {
        "callbacks": [*theirs, *ours],
        "logger": given.logger if given.logger not in (None, True) else False,
        "default_root_dir": given.default_root_dir or folder.path,
        "enable_checkpointing": any(isinstance(each, BestCheckpoint) for each in callbacks),
    }
    options |= hardware | _schedule_options(cli)
    try:
        trainer = cli.instantiate_trainer(**options)
    except (MisconfigurationException, ValueError, TypeError, NotImplementedError) as error:
        raise UsageError(f"--trainer: {' '.join(str(error).split())[:300]}") from None
    profiler = trainer.profiler  # type: ignore[attr-defined]
    if not isinstance(profiler, PassThroughProfiler) and profiler.filename is None:
        # Without a file, Lightning only logs it, among the notes that are not shown.
        profiler.dirpath, profiler.filename = profiler.dirpath or folder / PROFILE, "profile"
        log.info("The profile will be in %s", profiler.dirpath)
    # Known before Lightning attaches them, so that the length of the run is too.
    cli.datamodule.trainer, trainer.datamodule = trainer, cli.datamodule  # type: ignore[attr-defined]
    return trainer
