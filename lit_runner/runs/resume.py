"""Where a `fit` starts from, and whether it may."""

import logging
import os
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer

from callbacks import atomic
from callbacks.best_score import best_score
from datamodules import DataError, TextDataModule
from datamodules.sources.remote import fetch, is_url
from lit_models import ModelError
from lit_models.loading import model_folder
from lit_models.loading.checkpoint_content import RUN_KEY, Checkpoint, RunStamp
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
    SAMPLES,
    SPECIALIZATION,
    WANDB,
    RunFolder,
    RunRecord,
    is_listed_name,
    is_run_folder,
)
from lit_runner.runs.settings import TUNABLE, Settings, is_source

log = logging.getLogger(__name__)

_INPUT_SETTING = re.compile(r"data\.(max_\w+_length|pair_column|\w+_lang)")
_START_ANEW = "or start anew with another --run_dir or with --overwrite true."


class StampRun(Callback):
    """Puts the run's id and settings into each checkpoint. `config.yaml` may be edited; these cannot."""

    def __init__(self, record: RunRecord, settings: Settings, first_settings: dict[str, Any]) -> None:
        first_sources = {name: value for name, value in first_settings.items() if is_source(name)}
        self._stamp = RunStamp(record.id, settings.flat, record.examples, first_sources)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint[RUN_KEY] = asdict(self._stamp)


@dataclass
class Start:
    """How a `fit` begins.

    Attributes:
        record: The run's record, new or old.
        checkpoint: The file to continue from, if any.
        step: The steps that it has done.
        clears: Whether what is in the folder is to be deleted.
        branches: Whether the checkpoint is another run's.
    """

    record: RunRecord
    checkpoint: Path | None = None
    step: int = 0
    clears: bool = False
    branches: bool = False


def _fetch_with_its_run(url: str, cache_dir: Path) -> Path:
    """A remote checkpoint, with its run's best one and metrics beside it as in a local folder."""
    copy = fetch(url, cache_dir)
    run_url, separator, name = url.rpartition("/checkpoints/")
    if not separator or url.startswith("http") or "/" in name:
        return copy
    view = copy.with_suffix(".run")
    (view / "checkpoints").mkdir(parents=True, exist_ok=True)
    for relative in {f"checkpoints/{name}", BEST, METRICS}:
        (view / relative).unlink(missing_ok=True)
        with suppress(DataError):  # The run may have no best checkpoint yet.
            (view / relative).symlink_to(fetch(f"{run_url}/{relative}", cache_dir).absolute())
    return view / "checkpoints" / name


def checkpoint_file(given: str, folder: RunFolder, cache_dir: Path) -> Path:
    """The local file that `--ckpt_path` names. As in Lightning, it may be "last" or "best"."""
    relative = {"last": LAST, "best": BEST}.get(given)
    if is_url(given) and given.startswith(folder.shown("checkpoints/")):
        relative = given.removeprefix(folder.shown(""))
    if relative is None:
        local = Path(given.removeprefix("file://"))
        return _fetch_with_its_run(given, cache_dir) if is_url(given) else local.expanduser().absolute()
    if not (folder / relative).exists() and is_url(folder.name):
        folder.fetch_step_files()
        if not (folder / relative).exists():
            return fetch(folder.shown(relative), cache_dir)
    return (folder / relative).absolute()


def _newest_whole(folder: RunFolder) -> str | None:
    folder.fetch_step_files()
    steps = {}
    for name in folder.own_files():
        if name.endswith(".ckpt") and name.startswith("checkpoints/") and is_listed_name(name):
            try:
                steps[name] = read_checkpoint(folder / name).step
            except ModelError:
                continue
    newest = max(steps, key=steps.__getitem__, default=None)
    return newest and f"--ckpt_path {folder.shown(newest)} (step {steps[newest]:,})"


def _read_last(folder: RunFolder) -> Checkpoint:
    try:
        return read_checkpoint(folder / LAST)
    except DamagedCheckpointError:
        whole, way_out = _newest_whole(folder), "No other checkpoint is whole: start anew with --overwrite true."
        way_out = f"Continue from the newest whole one with {whole}." if whole else way_out
        raise UsageError(f"{folder.shown(LAST)} is damaged. {way_out}") from None


def is_foreign_log(folder: RunFolder) -> bool:
    """Return whether another program has written the folder's `metrics.jsonl`."""
    if not (folder / METRICS).is_file() or is_run_folder(folder.path):
        return False
    with (folder / METRICS).open("rb") as file:
        return not re.match(rb'{"step": \d+, "time": |$', file.readline(100))  # validate and test write it too.


def _require_no_foreign_files(folder: RunFolder) -> None:
    """In a folder that no `fit` has used, files of a run's names are the user's. Not even --overwrite takes them."""
    if is_run_folder(folder.path):
        return
    ours = folder.files.names()
    foreign = [name for name in (MODEL, CONFIG, RECORD, REPORT, WANDB) if (folder / name).exists() and name not in ours]
    if is_foreign_log(folder):
        foreign.append(METRICS)
    if foreign:
        raise UsageError(
            f"{folder.shown(foreign[0])} would be replaced, and no run wrote it. Choose another --run_dir."
        )


def _require_nothing_to_lose(folder: RunFolder) -> None:
    """A folder without `last.ckpt` is started anew, which must not cost a checkpoint or a model."""
    # An overwrite leaves the checkpoints that the user has added, and they are in no new run's way.
    in_the_way = {BEST, *folder.files.names()}.intersection(folder.own_files())
    if any(name.endswith(".ckpt") for name in in_the_way) and (whole := _newest_whole(folder)):
        raise UsageError(f"{folder.name} has checkpoints but no last.ckpt. Continue with {whole}, {_START_ANEW}")
    if model_folder.file_list(folder / MODEL).names():
        raise UsageError(
            f"{folder.shown(MODEL)} would be replaced, and there is no run to continue. Move it, {_START_ANEW}"
        )


def _require_outside(folder: RunFolder, inputs: dict[str, Any]) -> None:
    for option, given in inputs.items():
        if given and os.path.exists(given):
            path = Path(given).resolve()
            if any(path.is_relative_to((folder / name).resolve()) for name in (MODEL, "checkpoints")):
                raise UsageError(f"--overwrite would delete {given}, which {option} needs. Choose another --run_dir.")


def find_start(folder: RunFolder, given: Path | None, overwrite: bool, settings: Settings) -> Start:
    """Decide between a new run, the folder's own, and a branch from `given`."""
    _require_no_foreign_files(folder)
    inside = given is not None and given.parent.resolve() == (folder / "checkpoints").resolve()
    if (overwrite or inside) and int(os.environ.get("SLURM_RESTART_COUNT", 0)):
        log.info("This job was requeued, so it continues where it stopped, without overwriting or rewinding again.")
        overwrite, given = False, None if inside else given
    if overwrite:
        bases = {f"--{name}": settings.flat.get(name) for name in ("model.pretrained", "model.tokenizer")}
        _require_outside(folder, {"--ckpt_path": given} | bases)
    record = None if overwrite else folder.read_record()
    has_last = (folder / LAST).exists() and not overwrite

    if given is not None and not inside:
        other = read_checkpoint(given)
        origin = f"{other.run.id}@{other.step}"
        if not has_last:
            if not overwrite and (record is None or record.origin != origin):
                _require_nothing_to_lose(folder)
            return Start(RunRecord(origin=origin), given, other.step, clears=overwrite, branches=True)
        # The same command again, after the branch has saved, continues the branch.
        if record is None or record.origin != origin:
            raise UsageError(
                f"{folder.name} already holds a run. Leave out --ckpt_path to continue that one, {_START_ANEW}"
            )
        given = None
    if given is None and not has_last:
        if not overwrite:
            _require_nothing_to_lose(folder)
        return Start(record or RunRecord(), clears=overwrite)

    is_last = given is None or (given.name == Path(LAST).name and given.exists())
    own = read_checkpoint(given) if given and not is_last else _read_last(folder)
    stamped = own.run.id
    record = record or (RunRecord(stamped) if stamped else RunRecord())
    # Until a branch first saves, its last.ckpt is a copy of the other run's.
    branches = record.origin == f"{stamped}@{own.step}"
    return Start(record, given or (folder / LAST).absolute(), own.step, branches=branches)


def copy_history(other: Path, folder: RunFolder) -> None:
    """Give a branch the metrics and pictures of the run folder that it comes from."""
    if other.resolve() != folder.path.resolve():
        for pattern in (METRICS, f"{SAMPLES}/step-*", f"{SPECIALIZATION}/step-*"):
            for path in other.glob(pattern):
                atomic.copy_file(path, folder.path / path.relative_to(other))


def drop_history_after(step: int, folder: RunFolder) -> None:
    """Remove the samples and pictures of the steps that a run has gone back behind."""
    for name in folder.own_files():
        picture = re.fullmatch(rf"({SAMPLES}|{SPECIALIZATION})/step-(\d+)\.\w+", name)
        if picture and int(picture[2]) > step:
            folder.remove(name)


def require_same_settings(checkpoint: Checkpoint, settings: Settings, start: Start, folder: RunFolder) -> None:
    """Refuse settings that would make this another run, and announce the other changes."""
    changes = settings.changes_since(checkpoint.run.settings)
    # The monitor may change for as long as it has judged nothing.
    allowed = (TUNABLE if start.branches else set()) | (
        set() if best_score(checkpoint) else {"checkpoint.monitor", "checkpoint.mode"}
    )
    refused = [change for change in changes if change.defines_the_run and change.name not in allowed]
    if refused:
        listed = "; ".join(map(str, refused[:4])) + (f"; and {len(refused) - 4} more" if len(refused) > 4 else "")
        if start.branches:
            raise UsageError(
                f"Cannot continue from {start.checkpoint} with a change of {listed}. "
                "Put it back, or train from that run's model folder with --model.pretrained."
            )
        branch = f" branch off with --ckpt_path {folder.shown(LAST)} and a new --run_dir,"
        branch *= all(each.name in TUNABLE for each in refused)
        raise UsageError(
            f"{folder.name} holds a run with other settings: this changes {listed}. Put it back,{branch} {_START_ANEW}"
        )
    for change in changes:
        log.info("Changed: %s.", change)


def check_departures(checkpoint: Checkpoint, settings: Settings, given: Collection[str]) -> None:
    """Outside `fit`, say where the settings are not the checkpoint's. `given` has the flags of this command line."""
    for change in settings.changes_since(checkpoint.run.settings):
        if change.name in ("model.pretrained", "model.tokenizer") and not checkpoint.module.backbone["lora_rank"]:
            if change.name in given:
                raise UsageError(
                    f"--{change.name} names one model, and the run's checkpoint is another. Leave it out to use the "
                    "checkpoint, or give a new --run_dir to use that model."
                )
        elif _INPUT_SETTING.fullmatch(change.name):
            log.warning("The checkpoint was trained with other settings: this changes %s.", change)


def warn_of_another_hold_out(checkpoint: Checkpoint, data: TextDataModule) -> None:
    """It moves with the training file and with `val_fraction`."""
    saved = checkpoint.data_state(type(data))
    if saved and data.hold_out.is_active and saved["val"] != data.splits["val"].summary.fingerprint:
        log.warning("These are not the rows that the run held out, so their scores differ from the run's.")


def require_same_data(checkpoint: Checkpoint, data: TextDataModule, folder: RunFolder) -> None:
    """Refuse rows that are not the ones that the checkpoint was trained and judged on."""
    saved = checkpoint.data_state(type(data))
    if saved is None:
        raise UsageError(
            f"The checkpoint was not trained with a {type(data).__name__}. "
            "To train from its weights, give its model folder as --model.pretrained."
        )
    try:
        data.require_same_plan(saved)
    except DataError as error:
        raise UsageError(f"{folder.name}: {error.args[0].partition('. ')[0]}. Put it back, {_START_ANEW}") from None
    if saved["val"] != data.state_dict()["val"]:
        raise UsageError(
            f"{folder.name}: the content of --data.val has changed, so its scores could not be compared. "
            f"Put it back, {_START_ANEW}"
        )
