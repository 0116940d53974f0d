"""Checks the run folder before a `fit` starts, so that it destroys nothing."""

import os
from collections.abc import Mapping
from pathlib import Path

from lit_models import ModelError
from lit_models.loading import model_folder
from lit_models.loading.checkpoint_content import Checkpoint
from lit_models.loading.checkpoints import DamagedCheckpointError, read_checkpoint
from lit_runner.errors import UsageError
from lit_runner.runs.folder import (
    BEST,
    CONFIG,
    LAST,
    METRICS,
    MODEL,
    RECORD,
    REPORT,
    WANDB,
    RunFolder,
    is_listed_name,
    is_run_folder,
)

OR_START_ANEW = "or start anew with another --run_dir or with --overwrite true."
"""The end of a refusal's advice."""


def _flag_for_newest_checkpoint(folder: RunFolder) -> str | None:
    """Return the `--ckpt_path` flag for the newest checkpoint that is not damaged, if there is one."""
    folder.fetch_step_files()
    steps = {}
    for name in folder.own_files():
        if name.startswith("checkpoints/") and name.endswith(".ckpt") and is_listed_name(name):
            try:
                steps[name] = read_checkpoint(folder / name).step
            except ModelError:
                continue
    if not any(steps.values()):  # Step 0 is nothing to continue from.
        return None
    newest = max(steps, key=lambda name: steps[name])
    return f"--ckpt_path {folder.shown(newest)} (step {steps[newest]:,})"


def read_last_checkpoint(folder: RunFolder) -> Checkpoint:
    """Read `last.ckpt`. If it is damaged, raise an error that names the checkpoint to use in its place."""
    try:
        return read_checkpoint(folder / LAST)
    except DamagedCheckpointError:
        flag = _flag_for_newest_checkpoint(folder)
        if flag is None:
            advice = "No other checkpoint is whole: start anew with --overwrite true."
        else:
            advice = f"Continue from the newest whole one with {flag}."
        raise UsageError(f"{folder.shown(LAST)} is damaged. {advice}") from None


def require_no_foreign_files(folder: RunFolder) -> None:
    """Raise if a folder that no `fit` has used holds files with a run's names.

    Such files are the user's, and not even `--overwrite` replaces them.
    """
    if is_run_folder(folder.path):
        return
    listed_names = folder.files.names()
    foreign_names = []
    for name in (MODEL, CONFIG, RECORD, REPORT, WANDB):
        if (folder / name).exists() and name not in listed_names:
            foreign_names.append(name)
    if folder.has_foreign_metrics():
        foreign_names.append(METRICS)
    if foreign_names:
        raise UsageError(
            f"{folder.shown(foreign_names[0])} would be replaced, and no run wrote it. Choose another --run_dir."
        )


def require_nothing_to_lose(folder: RunFolder) -> None:
    """Raise if starting anew, in a folder without `last.ckpt`, would replace a checkpoint or a model."""
    # An overwrite leaves the checkpoints that the user has added, and they are in no new run's way.
    names_at_risk = {BEST, *folder.files.names()}.intersection(folder.own_files())
    if any(name.endswith(".ckpt") for name in names_at_risk):
        flag = _flag_for_newest_checkpoint(folder)
        if flag is not None:
            raise UsageError(f"{folder.name} has checkpoints but no last.ckpt. Continue with {flag}, {OR_START_ANEW}")
    if model_folder.file_list(folder / MODEL).names():
        raise UsageError(
            f"{folder.shown(MODEL)} would be replaced, and there is no run to continue. Move it, {OR_START_ANEW}"
        )


def require_spared_by_overwrite(folder: RunFolder, paths: Mapping[str, str | Path | None]) -> None:
    """Raise if `--overwrite` would delete one of the paths, which go by the options that name them."""
    cleared_folders = [(folder / name).resolve() for name in (MODEL, "checkpoints")]
    for option, path in paths.items():
        if not path or not os.path.exists(path):
            continue
        if any(Path(path).resolve().is_relative_to(cleared) for cleared in cleared_folders):
            raise UsageError(f"--overwrite would delete {path}, which {option} needs. Choose another --run_dir.")
