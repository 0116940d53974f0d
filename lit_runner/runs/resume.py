"""Where a `fit` starts from, and whether it may continue with the settings and the data that it was given."""

import logging
import shlex
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer

from callbacks.best_score import best_score
from datamodules import DataError, TextDataModule
from datamodules.sources.remote import fetch, is_url
from lit_models.loading.checkpoint_content import RUN_KEY, Checkpoint, RunStamp
from lit_models.loading.checkpoints import read_checkpoint
from lit_runner import slurm
from lit_runner.errors import UsageError
from lit_runner.runs import stages, start_checks
from lit_runner.runs.folder import BEST, LAST, METRICS, RunFolder
from lit_runner.runs.record import RunRecord
from lit_runner.runs.settings import BASE_MODEL_SETTINGS, TUNABLE, Change, Settings
from lit_runner.runs.start_checks import OR_START_ANEW

log = logging.getLogger(__name__)

_MAX_CHANGES_SHOWN = 4


class StampRun(Callback):
    """Puts the run's id and settings into each checkpoint. Unlike `config.yaml`, these cannot be edited."""

    def __init__(self, stamp: RunStamp) -> None:
        self._stamp = stamp

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint[RUN_KEY] = asdict(self._stamp)


@dataclass
class Start:
    """How a `fit` begins.

    Attributes:
        record: The run's record, new or old.
        checkpoint: The file to continue from, if any.
        step: The steps that the checkpoint has done.
        clears: Whether the earlier run in the folder is to be deleted.
        branches: Whether the checkpoint is another run's.
        may_begin_stage: Whether it is also still in that run's folder, so that the data may change.
    """

    record: RunRecord
    checkpoint: Path | None = None
    step: int = 0
    clears: bool = False
    branches: bool = False
    may_begin_stage: bool = False


def _fetch_with_its_run(url: str, cache_dir: Path) -> Path:
    """Fetch a checkpoint, and lay its run's best checkpoint and metrics beside it as in a local run folder."""
    local_copy = fetch(url, cache_dir)
    run_url, separator, file_name = url.rpartition("/checkpoints/")
    if not separator or url.startswith("http") or "/" in file_name:
        return local_copy
    run_path = local_copy.with_suffix(".run")
    (run_path / "checkpoints").mkdir(parents=True, exist_ok=True)
    for name in {f"checkpoints/{file_name}", BEST, METRICS}:
        link = run_path / name
        link.unlink(missing_ok=True)
        with suppress(DataError):  # The run may have no best checkpoint yet.
            link.symlink_to(fetch(f"{run_url}/{name}", cache_dir).absolute())
    return run_path / "checkpoints" / file_name


def _checkpoint_of_folder(name: str, folder: RunFolder, cache_dir: Path) -> Path:
    """Return the local file of one of the folder's own checkpoints. That of a remote folder is fetched."""
    path = folder / name
    if not path.exists() and is_url(folder.name):
        folder.fetch_step_files()
        if not path.exists():
            return fetch(folder.shown(name), cache_dir)
    return path.absolute()


def checkpoint_file(given: str, folder: RunFolder, cache_dir: Path) -> Path:
    """Return the local file that `--ckpt_path` names. As in Lightning, it may be "last" or "best"."""
    if given == "last":
        return _checkpoint_of_folder(LAST, folder, cache_dir)
    if given == "best":
        return _checkpoint_of_folder(BEST, folder, cache_dir)
    if not is_url(given):
        return Path(given).expanduser().absolute()
    if given.startswith(folder.shown("checkpoints/")):
        return _checkpoint_of_folder(given.removeprefix(folder.shown("")), folder, cache_dir)
    return _fetch_with_its_run(given, cache_dir)


def _as_origin(checkpoint: Checkpoint) -> str:
    """Return the `origin` that a run has when it branches from this checkpoint."""
    return f"{checkpoint.run.id}@{checkpoint.step}"


def _continue_own_run(folder: RunFolder, record: RunRecord | None, given: Path | None) -> Start:
    """Continue the folder's run from `given`, which is one of its checkpoints, or else from `last.ckpt`."""
    if given is None or (given.name == Path(LAST).name and given.exists()):
        checkpoint = start_checks.read_last_checkpoint(folder)
    else:
        checkpoint = read_checkpoint(given)
    if record is None:
        record = RunRecord(id=checkpoint.run.id) if checkpoint.run.id else RunRecord()
    # Until a branch first saves, its last.ckpt is a copy of the other run's.
    branches = record.origin == _as_origin(checkpoint)
    path = given or (folder / LAST).absolute()
    return Start(record, checkpoint=path, step=checkpoint.step, branches=branches)


def _branch(folder: RunFolder, record: RunRecord | None, given: Path, overwrite: bool) -> Start:
    """Start from another run's checkpoint."""
    checkpoint = read_checkpoint(given)
    origin = _as_origin(checkpoint)
    is_same_branch = record is not None and record.origin == origin
    if not overwrite and (folder / LAST).exists():
        if is_same_branch:  # The same command again, after the branch has saved, continues the branch.
            return _continue_own_run(folder, record, given=None)
        raise UsageError(
            f"{folder.name} already holds a run. Leave out --ckpt_path to continue that one, {OR_START_ANEW}"
        )
    if not overwrite and not is_same_branch:
        start_checks.require_nothing_to_lose(folder)
    if record is None or not is_same_branch:  # Otherwise it keeps its id, and so any folds that it has trained.
        record = RunRecord(origin=origin)
    return Start(record, checkpoint=given, step=checkpoint.step, clears=overwrite, branches=True, may_begin_stage=True)


def find_start(folder: RunFolder, given: Path | None, overwrite: bool, settings: Settings) -> Start:
    """Decide between a new run, the folder's own run, and a branch from another. `given` is `--ckpt_path`."""
    start_checks.require_no_foreign_files(folder)
    rewinds = given is not None and given.parent.resolve() == (folder / "checkpoints").resolve()
    if (overwrite or rewinds) and slurm.was_requeued():
        log.info("This job was requeued, so it continues where it stopped, without overwriting or rewinding again.")
        overwrite = False
        if rewinds:
            given = None
    if overwrite:
        needed_paths = {"--ckpt_path": given} | {f"--{name}": settings.flat.get(name) for name in BASE_MODEL_SETTINGS}
        start_checks.require_spared_by_overwrite(folder, needed_paths)

    record = None if overwrite else folder.read_record()
    if given is not None:
        if rewinds:
            return _continue_own_run(folder, record, given)
        return _branch(folder, record, given, overwrite=overwrite)
    if overwrite:
        return Start(RunRecord(), clears=True)
    if (folder / LAST).exists():
        return _continue_own_run(folder, record, given=None)
    start_checks.require_nothing_to_lose(folder)
    return Start(record or RunRecord())


def _changed_settings_error(changes: list[Change], settings: Settings, start: Start, folder: RunFolder) -> UsageError:
    listed = "; ".join(str(change) for change in changes[:_MAX_CHANGES_SHOWN])
    if len(changes) > _MAX_CHANGES_SHOWN:
        listed += f"; and {len(changes) - _MAX_CHANGES_SHOWN} more"
    if start.branches:
        return UsageError(
            f"Cannot continue from {start.checkpoint} with a change of {listed}. "
            "Put it back, or train from that run's model folder with --model.pretrained."
        )
    advice = "Put it back,"
    if start.checkpoint and all(change.name in TUNABLE | stages.changeable(settings) for change in changes):
        advice += f" branch off with --ckpt_path {folder.shown(LAST)} and a new --run_dir,"
    return UsageError(f"{folder.name} holds a run with other settings: this changes {listed}. {advice} {OR_START_ANEW}")


def require_same_settings(checkpoint: Checkpoint, settings: Settings, start: Start, folder: RunFolder) -> None:
    """Refuse settings that would make this another run, and announce the other changes."""
    may_change: set[str] = set()
    if start.branches:
        may_change |= TUNABLE
    if start.may_begin_stage:
        may_change |= stages.changeable(settings)
    if best_score(checkpoint) is None:  # The monitor may change for as long as it has judged nothing.
        may_change |= {"checkpoint.monitor", "checkpoint.mode"}
    changes = settings.changes_since(checkpoint.run.settings)
    refused = [change for change in changes if change.defines_the_run and change.name not in may_change]
    if refused:
        raise _changed_settings_error(refused, settings, start, folder)
    for change in changes:
        log.info("Changed: %s.", change)


def require_same_study(stored: dict[str, Any], settings: Settings, start: Start, folder: RunFolder) -> None:
    """Refuse settings that would make the folds or the seeds in a folder useless. Its own run has no checkpoint yet."""
    refused = [change for change in settings.changes_since(stored) if change.defines_the_run]
    if refused:
        raise _changed_settings_error(refused, settings, start, folder)


def require_same_data(checkpoint: Checkpoint, data: TextDataModule, folder: RunFolder) -> None:
    """Refuse rows that are not the ones that the checkpoint was trained and validated on."""
    saved = checkpoint.data_state(type(data))
    if saved is None:
        raise UsageError(
            f"The checkpoint was not trained with a {type(data).__name__}. "
            "To train from its weights, give its model folder as --model.pretrained."
        )
    try:
        data.require_same_plan(saved)
    except DataError as error:
        # The rest of that message is advice for a user's own script.
        first_sentence = error.args[0].partition(". ")[0]
        message = f"{folder.name}: {first_sentence}. Put it back, {OR_START_ANEW}"
        if "rows_version" not in saved and "--data.train" in first_sentence:
            weights = shlex.quote(f"{Path(folder.name).name}-weights")
            message += (
                "\nIf the file is unchanged, an older lit-text misread it. To go on from this run's weights, run "
                f"lit-text export {shlex.quote(folder.shown(LAST))} {weights}, and then fit with "
                f"--model.pretrained {weights} and a new --run_dir."
            )
        raise UsageError(message) from None
    if saved["val"] != data.state_dict()["val"]:
        raise UsageError(
            f"{folder.name}: the content of --data.val has changed, so its scores could not be compared. "
            f"Put it back, {OR_START_ANEW}"
        )
