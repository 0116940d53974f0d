"""Brings a run folder's metrics, samples and pictures to the step at which a `fit` starts."""

import re
from pathlib import Path

from callbacks import atomic
from lit_runner.loggers import jsonl
from lit_runner.runs.folder import METRICS, SAMPLES, SPECIALIZATION, RunFolder
from lit_runner.runs.resume import Start

_FILE_OF_A_STEP = re.compile(rf"({SAMPLES}|{SPECIALIZATION})/step-(?P<step>\d+)(-part-\w+)?\.\w+")


def _copy_history(other: Path, folder: RunFolder) -> None:
    """Give a branch the metrics and pictures of the run folder that it comes from."""
    if other.resolve() == folder.path.resolve():
        return
    for pattern in (METRICS, f"{SAMPLES}/step-*", f"{SPECIALIZATION}/step-*"):
        for path in other.glob(pattern):
            atomic.copy_file(path, folder.path / path.relative_to(other))


def _drop_history_after(step: int, folder: RunFolder) -> None:
    """Remove the samples and pictures of later steps, when a run goes back to an earlier one."""
    for name in folder.own_files():
        match = _FILE_OF_A_STEP.fullmatch(name)
        if match and int(match["step"]) > step:
            folder.remove(name)


def rewind_history(folder: RunFolder, start: Start) -> None:
    """Leave the folder with the metrics, samples and pictures of the steps up to the start."""
    if start.branches and start.checkpoint:
        _copy_history(start.checkpoint.parent.parent, folder)
    last_kept_step = start.step if start.checkpoint else -1
    folder.add_to_list(METRICS)
    jsonl.rewind(folder / METRICS, last_kept_step)
    _drop_history_after(last_kept_step, folder)
