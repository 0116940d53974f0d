"""The run folder: its files, its lock and its record."""

import glob
import json
import os
import re
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import yaml
from filelock import FileLock, Timeout

from callbacks import atomic
from datamodules.sources.run_files import RUN_FILE, is_of_a_run
from lit_models.loading import model_folder
from lit_models.loading.file_list import LIST_NAME, FileList
from lit_runner.errors import UsageError

CONFIG = "config.yaml"
METRICS = "metrics.jsonl"
RECORD = "run.json"
LOCK = ".lock"
LAST = "checkpoints/last.ckpt"
BEST = "checkpoints/best.ckpt"
COMPILER_CACHE = "checkpoints/compiler-cache.bin"
MODEL = "model"
PREDICTIONS = "predictions.jsonl"
TEST_PREDICTIONS = "test_predictions.jsonl"
REPORT = "report.html"
SAMPLES = "samples"
SPECIALIZATION = "specialization"
EVALUATIONS = "evaluations"
TRAINING_INPUTS = "training-inputs.npz"
WANDB = "wandb"
TENSORBOARD = "tensorboard"
PROFILE = "profile"
SUBFOLDERS = (
    "checkpoints",
    "checkpoints-former",
    SPECIALIZATION,
    SAMPLES,
    EVALUATIONS,
    MODEL,
    WANDB,
    TENSORBOARD,
    PROFILE,
)

_CONFIG_HEADER = "# Written by lit-text fit. As --config, this file stands for the run folder that it is in.\n"
_FORMAT = 1
# The keys of `RunRecord.finished` that are not options of the module.
_NOT_MODULE_OPTIONS = ("step", "test", "keep_columns")
# Matches the start of a `metrics.jsonl` that lit-text has written, which may be empty.
_START_OF_METRICS = re.compile(rb'{"step": \d+, "time": |$')


def is_listed_name(name: str) -> bool:
    """Return whether a name in a run folder is one that goes on its list. The model folder has a list of its own."""
    return bool(RUN_FILE.fullmatch(name))


def belongs_to_run(name: str) -> bool:
    """Return whether a name in a run folder belongs to the run, and so is mirrored with it."""
    return is_of_a_run(name) or name == LIST_NAME or name.startswith((f"{MODEL}/", f"{WANDB}/"))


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


def _new_run_id() -> str:
    return os.environ.get("WANDB_RUN_ID") or secrets.token_hex(6)


@dataclass(frozen=True)
class Baseline:
    """How TF-IDF with a linear model does on the rows that a model was scored on.

    Attributes:
        score: The name of the score, such as "acc".
        p_value: How often chance gives as large a gap between the two on these rows.
        rows: How many rows it was trained on.
    """

    score: str
    value: float
    model_is_behind: bool
    p_value: float
    rows: int

    @property
    def is_clear(self) -> bool:
        """Whether the gap is more than chance."""
        return self.p_value < 0.05

    def __str__(self) -> str:
        if not self.is_clear:
            finding = "The gap to the model may be chance"
        else:
            finding = f"The model does {'worse' if self.model_is_behind else 'better'} on these examples"
        chance = "p < 0.001" if self.p_value < 0.001 else f"p = {self.p_value:.3f}"
        return (
            f"TF-IDF with a linear model, from {self.rows:,} rows: {self.score} {self.value:.4f}. {finding} ({chance})."
        )


@dataclass
class RunRecord:
    """What `run.json` holds.

    Attributes:
        id: Names the run in W&B, across restarts. A sweep's agent chooses it.
        origin: The other run and step that it was continued from, if any.
        step: The step of `last.ckpt`.
        finished: What the model folder and the test were made from, once they are done.
        total_steps: Where the run is to end, if that is known.
        best: The "step", "metric", "value" and 95% "interval" of the score that `best.ckpt` was chosen by.
        verdicts: For "val" and "test", the fields of its `Verdict`: the scores with their intervals and baselines.
        test_scores: The test scores of `best.ckpt`, once the run has finished.
        examples: The size of each split.
        warnings: The warnings from reading the data.
        revision: The commit of the hub model that the run began with.
        best_weights: The `weights_id` of `best.ckpt`.
        test_evaluation: The name, in `evaluations/`, of the test that ended the run.
        model_hashes: The SHA-256 of each file of weights that the run wrote to `model/`.
        reasons: What was chosen for the run, and why. It is None in a run of a release that chose nothing.
        baselines: For "val" and "test", the fields of a `Baseline`, once the run has finished.
        diagnosis: What has gone wrong with the finished run, and what to try next. A good run has none.
    """

    id: str = field(default_factory=_new_run_id)
    origin: str | None = None
    step: int = 0
    finished: dict[str, Any] | None = None
    total_steps: int | None = None
    best: dict[str, Any] | None = None
    test_scores: dict[str, float] = field(default_factory=dict)
    examples: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    revision: str | None = None
    verdicts: dict[str, dict[str, Any]] = field(default_factory=dict)
    best_weights: str | None = None
    test_evaluation: str | None = None
    model_hashes: dict[str, str] = field(default_factory=dict)
    reasons: list[str] | None = None
    baselines: dict[str, dict[str, Any]] = field(default_factory=dict)
    diagnosis: list[str] = field(default_factory=list)
    format: int = _FORMAT

    def baseline(self, split: str) -> Baseline | None:
        """Return how TF-IDF has done on "val" or on "test", if it was tried."""
        return Baseline(**self.baselines[split]) if split in self.baselines else None

    @property
    def answering_options(self) -> dict[str, Any]:
        """The module's options, such as `num_beams`, that a finished run's model folder was made with."""
        made_from = self.finished or {}
        options = {name: value for name, value in made_from.items() if name not in _NOT_MODULE_OPTIONS}
        if self.model_hashes:
            return options
        # An older release, which stored no hashes, also noted the options of other tasks, as null.
        return {name: value for name, value in options.items() if value}

    @classmethod
    def parse(cls, text: bytes, name: object) -> Self:
        """Read the text of a `run.json`. Messages call the file by `name`."""
        try:
            stored = json.loads(text)
            is_from_later_release = stored["format"] > _FORMAT
        except (ValueError, TypeError, KeyError):
            raise UsageError(
                f"{name} is damaged. Delete it: the run continues from its checkpoints without it."
            ) from None
        if is_from_later_release:
            raise UsageError(f"{name} is from a later lit-text. Upgrade to use this run folder.")
        # A later release may add fields within one format. This one can do without them.
        known_keys = {known.name for known in fields(cls)}
        return cls(**{key: value for key, value in stored.items() if key in known_keys})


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

    def clear(self) -> None:
        """Delete what lit-text has written here. What the user has added stays, and what they edited is moved aside."""
        # last.ckpt goes first: were this interrupted, what is left must not look like a run to continue.
        self.files.remove([LAST])
        self._clear_wandb()
        model_folder.file_list(self / MODEL).clear()
        shutil.rmtree(self / MODEL / "code" / "__pycache__", ignore_errors=True)
        self.files.clear()
        for name in (f"{MODEL}/code", MODEL, WANDB, EVALUATIONS):
            with suppress(OSError):  # It holds something of the user's, or is a link.
                (self / name).rmdir()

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
