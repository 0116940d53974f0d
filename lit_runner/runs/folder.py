"""The run folder: its files, its lock, and the folders of its subruns."""

import glob
import json
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from callbacks import atomic
from datamodules.sources.run_files import RUN_FILE, is_of_a_run
from lit_models.loading import model_folder
from lit_models.loading.file_list import LIST_NAME, FileList
from lit_runner.errors import UsageError
from lit_runner.runs.record import RunRecord

# The reference lists these names, each with the sentence under it.
MODEL = "model"
"""The model folder, with the weights of the best checkpoint."""
REPORT = "report.html"
"""The run on one page."""
CONFIG = "config.yaml"
"""Every setting, with absolute paths. Those that `fit` has chosen are under `chosen:`."""
RECORD = "run.json"
"""How far the run has come, and its results."""
METRICS = "metrics.jsonl"
"""One JSON object for each step that logs."""
BEST = "checkpoints/best.ckpt"
"""The checkpoint with the best score."""
LAST = "checkpoints/last.ckpt"
"""The checkpoint that the run continues from. With `--checkpoint.keep`, files named `step-N.ckpt` stand beside it."""
COMPILER_CACHE = "checkpoints/compiler-cache.bin"
"""With `--model.compile`, the compiled code."""
FORMER_CHECKPOINTS = "checkpoints-former"
"""Earlier best checkpoints, kept for going back to an earlier step. Also any best that such a rewind has left."""
PREDICTIONS = "predictions.jsonl"
"""The predictions of the latest `predict` that was given no `--output`."""
TEST_PREDICTIONS = "test_predictions.jsonl"
"""The predictions of the latest test."""
CV_PREDICTIONS = "cv_predictions.jsonl"
"""With folds, each training row's prediction by the fold that did not train on it."""
FOLD_TABLE = "fold-table.npz"
"""In a fold's folder, its outputs for its held-out rows."""
EVALUATIONS = "evaluations"
"""A record of each `validate`, `test` and `predict`, and earlier predictions."""
SAMPLES = "samples"
"""The predictions and the scores of single examples, from which the report is made."""
SPECIALIZATION = "specialization"
"""The heat maps of the attention heads, if they are measured."""
TRAINING_INPUTS = "training-inputs.npz"
"""A hash of each input that this model or an earlier one was trained on. Later commands recognise such rows by it."""
WANDB = "wandb"
"""W&B's own files."""
TENSORBOARD = "tensorboard"
"""With `--tensorboard true`, TensorBoard's files."""
PROFILE = "profile"
"""With `--trainer.profiler`, the profiler's output."""
LOCK = ".lock"
"""Keeps a second `fit` out of the folder."""
SUBFOLDERS = (
    "checkpoints",
    FORMER_CHECKPOINTS,
    SPECIALIZATION,
    SAMPLES,
    EVALUATIONS,
    MODEL,
    WANDB,
    TENSORBOARD,
    PROFILE,
)

_CONFIG_HEADER = "# Written by lit-text fit. As --config, this file stands for the run folder that it is in.\n"
_SUBRUN = re.compile(r"folds/fold-\d+|seeds/seed-\d+|trials/(trial-\d+|trial-\d+-seed-\d+)")
# Matches the start of a `metrics.jsonl` that lit-text has written, which may be empty.
_START_OF_METRICS = re.compile(rb'{"step": \d+, "time": |$')


def is_listed_name(name: str) -> bool:
    """Return whether a name in a run folder is one that goes on its list. The model folder has a list of its own."""
    return bool(RUN_FILE.fullmatch(name))


def belongs_to_run(name: str) -> bool:
    """Return whether a name in a run folder belongs to the run, and so is mirrored with it."""
    return is_of_a_run(name) or name == LIST_NAME or name.startswith((f"{MODEL}/", f"{WANDB}/"))


def seed_folders(first_seed: int, count: int) -> dict[int, str]:
    """Return the subfolder of each further seed of a study. The first seed's run is in the study's own folder."""
    seeds = [(first_seed + offset) % 2**32 for offset in range(1, count)]
    return {seed: f"seeds/seed-{seed}" for seed in seeds}


def is_subrun_name(name: str) -> bool:
    """Return whether a subfolder of a run folder has the name of a fold, a seed or a trial."""
    return bool(_SUBRUN.fullmatch(name))


def is_checkpoint_name(name: str) -> bool:
    """Return whether a name in a run folder is that of a checkpoint, or of the compiler's cache beside them."""
    return name.startswith(("checkpoints/", f"{FORMER_CHECKPOINTS}/")) and is_listed_name(name)


def _is_run_record(path: Path) -> bool:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return False
    return isinstance(content, dict) and "id" in content and "format" in content


def is_run_folder(path: Path) -> bool:
    """Return whether a `fit` has used this folder, even if its config has been edited since."""
    if _is_run_record(path / RECORD):
        return True
    config = path / CONFIG
    return config.is_file() and config.read_bytes().startswith(_CONFIG_HEADER.encode())


class RunFolder:
    """A run's files on this machine. Messages call the folder by its `name`."""

    def __init__(self, path: Path, name: str | None = None) -> None:
        self.path = path
        self.name = name or str(path)
        self.files = FileList(path, without_list=self._files_of_unlisted_run)
        if path.exists() and not path.is_dir():
            raise UsageError(f"--run_dir {self.name} is a file. Give a folder.")

    def __truediv__(self, relative: str) -> Path:
        return self.path / relative

    def shown(self, relative: str) -> str:
        """Return the name of one of the run's files for a message. In a remote folder it is a URL."""
        return f"{self.name.rstrip('/')}/{relative}"

    def _busy_error(self) -> UsageError:
        return UsageError(f"Another run is live in {self.name}. Wait for it or stop it, or choose another --run_dir.")

    def unwritable(self, error: OSError) -> UsageError:
        """Return the error to raise for a folder that cannot be written to."""
        return UsageError(f"Cannot write to the run folder {self.path}: {error.strerror}. Choose another --run_dir.")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder for one `fit`. The system drops the lock when the process dies, however it dies."""
        is_new = not self.path.exists()
        lock = FileLock(self / LOCK)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except Timeout:
            raise self._busy_error() from None
        except OSError as error:
            raise self.unwritable(error) from None
        try:
            with self.listing():
                yield
        finally:
            if is_new and not self.own_files():  # A mistake leaves no empty folder behind.
                (self / LOCK).unlink(missing_ok=True)
                with suppress(OSError):
                    self.path.rmdir()
            lock.release()

    def visited(self) -> AbstractContextManager[None]:
        """Use the folder without training in it. A run may be live there."""
        return self.listing()

    def listing(self) -> AbstractContextManager[None]:
        """Put each of the run's files on the folder's list as it is written, and replace none of the user's."""
        return atomic.listing(self.files, is_covered=is_listed_name)

    def publish(self, step: int | None = None) -> None:
        """Save what has been written to its lasting place. A local folder is that place already."""

    def fetch_step_files(self) -> None:
        """Make the `step-N.ckpt` files available. A local folder has them already."""

    def own_files(self) -> list[str]:
        """Return the files here that have a run's names, whoever wrote them. Links are left out."""
        candidates = []
        for entry in self.path.glob("*"):
            if belongs_to_run(entry.name) or entry.name in SUBFOLDERS:
                candidates += [entry, *entry.rglob("*")]
        names = []
        for path in candidates:
            name = path.relative_to(self.path).as_posix()
            if path.is_file() and not path.is_symlink() and belongs_to_run(name):
                names.append(name)
        return sorted(names)

    def _files_of_unlisted_run(self) -> list[str]:
        """Return the files of a run that was stored before run folders had a list."""
        if not is_run_folder(self.path):
            return []
        return [name for name in self.own_files() if is_listed_name(name)]

    def has_foreign_metrics(self) -> bool:
        """Return whether another program has written the folder's `metrics.jsonl`."""
        if not (self / METRICS).is_file() or is_run_folder(self.path):
            return False
        # `validate` and `test` also write that file, in folders that no `fit` has used.
        with (self / METRICS).open("rb") as file:
            return not _START_OF_METRICS.match(file.readline(100))

    def add_to_list(self, name: str) -> None:
        """Add a file that is written bit by bit, such as a log, to the list of the run's own files."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self.files.add(name)
        except OSError as error:
            raise atomic.save_error(self.files.path, error) from error

    def list_new_files(self, subfolder: str, before: Collection[str]) -> None:
        """Put the files that a library has written into a subfolder on the list. `before` is an earlier `own_files`."""
        for name in self.own_files():
            if name.startswith(f"{subfolder}/") and name not in before and is_listed_name(name):
                self.add_to_list(name)

    def _run_id(self) -> str | None:
        if not _is_run_record(self / RECORD):
            return None
        return json.loads((self / RECORD).read_bytes())["id"]

    def _clear_wandb(self) -> None:
        """Delete W&B's files for this run's id. The folder may also hold the W&B runs of other programs."""
        run_id = glob.escape(str(self._run_id()))
        for wandb_run in (self / WANDB).glob(f"*run-*-{run_id}*"):
            shutil.rmtree(wandb_run, ignore_errors=True)
        for link in (self / WANDB).glob("*"):
            if link.is_symlink() and not link.exists():
                link.unlink()

    def subfolder(self, name: str) -> "RunFolder":
        """Return the folder of a subrun, such as "folds/fold-1"."""
        return RunFolder(self / name, self.shown(name))

    def _subrun_names(self) -> list[str]:
        names = [path.parent.relative_to(self.path).as_posix() for path in self.path.glob(f"*/*/{RECORD}")]
        return sorted(filter(is_subrun_name, names))

    def _clear_subruns(self) -> None:
        for name in self._subrun_names():
            subfolder = self.subfolder(name)
            with subfolder.claimed():
                record = subfolder.read_record()
                if record is None or record.subrun_of is None:  # It is a run of the user's own.
                    continue
                subfolder.clear()
                (subfolder / LOCK).unlink()
            self._remove_empty_folders([*(f"{name}/{inner}" for inner in SUBFOLDERS), name])
        self._remove_empty_folders(["folds", "seeds", "trials"])

    def _remove_empty_folders(self, names: list[str]) -> None:
        for name in names:
            with suppress(OSError):  # It holds something of the user's, or is a link.
                (self / name).rmdir()

    def remove_weights(self) -> None:
        """Delete the run's checkpoints and its model folder."""
        # last.ckpt goes first: were this interrupted, what is left must not look like a run to continue.
        self.files.remove([LAST, *filter(is_checkpoint_name, sorted(self.files.names()))])
        model_folder.file_list(self / MODEL).clear()
        shutil.rmtree(self / MODEL / "code" / "__pycache__", ignore_errors=True)
        self._remove_empty_folders([f"{MODEL}/code", MODEL])

    def clear(self) -> None:
        """Delete what lit-text has written here. What the user has added stays, and what they edited is moved aside."""
        self.remove_weights()
        self._clear_subruns()
        self._clear_wandb()
        self.files.clear()
        self._remove_empty_folders([WANDB, EVALUATIONS])

    def remove(self, relative: str) -> None:
        """Delete one of the run's files."""
        self.files.remove([relative])

    def read_settings(self) -> dict[str, Any]:
        """Return the nested settings in the run's config, or none if there is no such file to read."""
        try:
            settings = yaml.safe_load((self / CONFIG).read_bytes())
        except (OSError, yaml.YAMLError):
            return {}
        if not isinstance(settings, dict) or not is_run_folder(self.path):
            return {}
        return settings

    def read_record(self) -> RunRecord | None:
        """Return the content of `run.json`, or None if there is no such file."""
        if not (self / RECORD).exists():
            return None
        return RunRecord.parse((self / RECORD).read_bytes(), self.shown(RECORD))

    def write_record(self, record: RunRecord) -> None:
        atomic.write_text(self / RECORD, json.dumps(asdict(record), indent=2) + "\n")

    def write_config(self, settings: dict[str, Any]) -> None:
        text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
        atomic.write_text(self / CONFIG, _CONFIG_HEADER + text)
