"""The run folder: its files, its lock and its record."""

import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from callbacks import atomic
from lit_runner.errors import UsageError

CONFIG = "config.yaml"
METRICS = "metrics.jsonl"
RECORD = "run.json"
LAST = "checkpoints/last.ckpt"
BEST = "checkpoints/best.ckpt"
COMPILER_CACHE = "checkpoints/compiler-cache.bin"
MODEL = "model"
PREDICTIONS = "predictions.jsonl"
TEST_PREDICTIONS = "test_predictions.jsonl"
REPORT = "report.html"
SAMPLES = "samples"
LATER_TEST = "later-test"
"""In `SAMPLES`: what the `test` command found, beside the test that ended the `fit`."""
TENSORBOARD = "tensorboard"
PROFILE = "profile"

_CONFIG_HEADER = "# Written by lit-text fit. As --config, this file stands for the run folder that it is in.\n"
_OWN_FILES = re.compile(
    r"config\.yaml|metrics\.jsonl|run\.json|(test_)?predictions\.jsonl|report\.html"
    r"|checkpoints/(best|last|step-\d+)\.ckpt|(specialization|samples)/step-\d+\.(png|json)|(model|wandb)/.+"
    r"|tensorboard/events\.out\.tfevents\..+|checkpoints/compiler-cache\.bin|profile/\w+-profile.+"
    r"|samples/(step-\d+\.parquet|(later-)?test\.(json|parquet))"
)
_FORMAT = 1


def is_own(relative: str) -> bool:
    """Whether a run writes the file at this place in its folder."""
    return bool(_OWN_FILES.fullmatch(relative))


def is_run_config(path: Path) -> bool:
    """Whether `fit` wrote this config, even if it has been edited since."""
    return path.with_name(RECORD).exists() or path.read_bytes().startswith(_CONFIG_HEADER.encode())


@dataclass
class RunRecord:
    """What `run.json` holds.

    Attributes:
        id: Names the run in W&B, across restarts. A sweep's agent chooses it.
        origin: The other run and step that it was continued from, if any.
        step: The step of `last.ckpt`.
        finished: What the model folder and the test were made from, once they are done.
        total_steps: Where the run is to end, if that is known.
        best: The "step", "metric", "value" and 95% "interval" of `best.ckpt`.
        verdicts: For "val" and "test", the intervals and the baseline of all its scores.
        test_scores: Those of `best.ckpt`, once the run has finished.
        examples: The size of each split.
        warnings: What reading the data found.
        revision: The commit of the hub model that the run began with.
    """

    id: str = field(default_factory=lambda: os.environ.get("WANDB_RUN_ID") or secrets.token_hex(6))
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
    format: int = _FORMAT

    @classmethod
    def parse(cls, text: bytes, name: object) -> "RunRecord":
        """Read the record in the file called `name`."""
        try:
            fields = json.loads(text)
            if fields["format"] <= _FORMAT:
                # A field that a later version adds within one format can be done without.
                return cls(**{name: value for name, value in fields.items() if name in cls.__dataclass_fields__})
        except (ValueError, TypeError, KeyError):
            raise UsageError(
                f"{name} is damaged. Delete it: the run continues from its checkpoints without it."
            ) from None
        raise UsageError(f"{name} is from a later lit-text. Upgrade to use this run folder.")


class RunFolder:
    """A run's files on this machine. Messages call the folder by its `name`."""

    def __init__(self, path: Path, name: str | None = None) -> None:
        self.path = path
        self.name = name or str(path)
        if path.exists() and not path.is_dir():
            raise UsageError(f"--run_dir {self.name} is a file. Give a folder.")

    def __truediv__(self, relative: str) -> Path:
        return self.path / relative

    def shown(self, relative: str) -> str:
        return f"{self.name.rstrip('/')}/{relative}"

    def unwritable(self, error: OSError) -> UsageError:
        return UsageError(f"Cannot write to the run folder {self.path}: {error.strerror}. Choose another --run_dir.")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder for one `fit`. The system drops the lock when the process dies, however it dies."""
        is_new = not self.path.exists()
        lock = FileLock(self / ".lock")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except Timeout:
            raise UsageError(
                f"Another run is live in {self.name}. Wait for it or stop it, or choose another --run_dir."
            ) from None
        except OSError as error:
            raise self.unwritable(error) from None
        try:
            yield
        finally:
            if is_new and not self.own_files():  # A mistake leaves no empty folder behind.
                (self / ".lock").unlink(missing_ok=True)
                with suppress(OSError):
                    self.path.rmdir()
            lock.release()

    @contextmanager
    def visited(self) -> Iterator[None]:
        """Use the folder without training in it, also while a run is live."""
        yield

    def publish(self, step: int | None = None) -> None:
        """Make what has been written last. For a local folder it already does."""

    def fetch_step_files(self) -> None:
        """Make the `step-N.ckpt` files available. In a local folder they are."""

    def own_files(self) -> list[str]:
        """The files here that a run writes, relative to the folder."""
        folders = ("checkpoints", "specialization", SAMPLES, MODEL, "wandb", TENSORBOARD, PROFILE)
        tops = [path for path in self.path.glob("*") if is_own(path.name) or path.name in folders]
        paths = (path for top in tops for path in (top, *top.rglob("*")) if path.is_file() and not path.is_symlink())
        return sorted(relative for path in paths if is_own(relative := path.relative_to(self.path).as_posix()))

    def clear(self) -> None:
        """Delete what a run writes, and nothing else."""
        # last.ckpt goes first: were this interrupted, what is left must not look like a run to continue.
        for relative in sorted(self.own_files(), key=lambda relative: relative != LAST):
            (self / relative).unlink()
        for name in (MODEL, "wandb"):
            shutil.rmtree(self / name, ignore_errors=True)

    def remove(self, relative: str) -> None:
        """Delete one of its files."""
        (self / relative).unlink(missing_ok=True)

    def read_record(self) -> RunRecord | None:
        return RunRecord.parse((self / RECORD).read_bytes(), self.shown(RECORD)) if (self / RECORD).exists() else None

    def write_record(self, record: RunRecord) -> None:
        atomic.write_text(self / RECORD, json.dumps(asdict(record), indent=2) + "\n")

    def write_config(self, settings: dict[str, Any]) -> None:
        atomic.write_text(self / CONFIG, _CONFIG_HEADER + yaml.safe_dump(settings, sort_keys=False, allow_unicode=True))
