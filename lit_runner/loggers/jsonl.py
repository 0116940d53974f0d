"""`metrics.jsonl`: one JSON object for each step that logs."""

import json
import math
import mmap
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from callbacks import atomic


def _lines_from_the_end(path: Path) -> Iterator[tuple[int, bytes]]:
    """Each line with its offset, last first."""
    if end := path.stat().st_size:
        with path.open("rb") as file, mmap.mmap(file.fileno(), end, access=mmap.ACCESS_READ) as text:
            while end:
                start = text.rfind(b"\n", 0, end - 1) + 1
                yield start, text[start:end]
                end = start


def _row(line: bytes) -> dict[str, Any] | None:
    """None for a line that a kill has torn."""
    try:
        return json.loads(line) if line.endswith(b"\n") else None
    except ValueError:
        return None


def rewind(path: Path, step: int) -> None:
    """Drop the rows after `step`, which a run that continues from there will log again.

    It reads back only as far as it must, so a long run continues as quickly as a short one.
    """
    if not path.exists():
        return
    with path.open("r+b") as file:
        atomic.take_turn(file)
        cut = 0
        kept: list[bytes] = []
        for offset, line in _lines_from_the_end(path):
            if (row := _row(line)) is None or row["step"] > step:
                continue
            if "train_loss" in row:
                cut = offset + len(line)
                break
            kept.insert(0, line)  # Rows of validate or test can stand after later training rows.
        file.truncate(cut)
        file.seek(cut)
        file.writelines(kept)


class JsonlLogger(Logger):
    """Writes what is logged for one step on one line. A `validate` or a `test` may write beside a live `fit`.

    Args:
        path: The file.
        continues: Whether the file's last line may be added to, since this logger goes on with its run.
        about: Fields that begin each line. They name the command, the weights and the data of a later evaluation.
    """

    def __init__(self, path: Path, continues: bool = False, about: Mapping[str, str] | None = None) -> None:
        super().__init__()
        self.path = path
        self._continues = continues
        self._about = dict(about or {})

    def _is_own(self, row: dict[str, Any]) -> bool:
        return all(row.get(name) == self._about.get(name) for name in {"command", *self._about})

    @property
    def name(self) -> str:
        return "metrics"

    @property
    def version(self) -> str:
        return ""

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """The settings are in `config.yaml`."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        row: dict[str, Any] = {"step": step or 0, "time": round(time.time(), 3), **self._about}
        row |= {name: value if math.isfinite(value) else None for name, value in metrics.items()}  # JSON has no NaN.
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch()
            with self.path.open("r+b") as file:
                atomic.take_turn(file)
                offset, line = next(_lines_from_the_end(self.path), (0, b""))
                last = _row(line)
                if self._continues and last and last["step"] == row["step"] and self._is_own(last):
                    row = last | row
                elif last:
                    offset += len(line)
                    line = b""
                file.seek(offset)
                # One write that covers the old line, so that a kill cannot fall between two.
                file.write(json.dumps(row).encode().ljust(len(line) - 1) + b"\n")
        except OSError as error:
            raise atomic.save_error(self.path, error) from error
        self._continues = True
