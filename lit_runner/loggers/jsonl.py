"""`metrics.jsonl`, which has one JSON object for each step that logs."""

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
    """Yield the offset and the bytes of each line, beginning with the last."""
    end = path.stat().st_size
    if end == 0:  # An empty file cannot be mapped.
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), end, access=mmap.ACCESS_READ) as content:
        while end > 0:
            start = content.rfind(b"\n", 0, end - 1) + 1
            yield start, content[start:end]
            end = start


def _parse(line: bytes) -> dict[str, Any] | None:
    """Return the line's row, or None if a kill has left the line incomplete."""
    if not line.endswith(b"\n"):
        return None
    try:
        return json.loads(line)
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
        unchanged_bytes = 0
        kept_lines: list[bytes] = []
        for offset, line in _lines_from_the_end(path):
            row = _parse(line)
            if row is None or row["step"] > step:
                continue
            if "train_loss" in row:
                unchanged_bytes = offset + len(line)
                break
            kept_lines.insert(0, line)  # A row of `validate` or `test` can come after the training rows of later steps.
        file.truncate(unchanged_bytes)
        file.seek(unchanged_bytes)
        file.writelines(kept_lines)


class JsonlLogger(Logger):
    """Writes what is logged for one step on one line. A `validate` or a `test` may write beside a live `fit`.

    Args:
        path: The file.
        continues: Whether this logger goes on with the file's run, and so may add to the file's last line.
        about: Fields that begin each line. They name the command, the weights and the data of a later evaluation.
    """

    def __init__(self, path: Path, continues: bool = False, about: Mapping[str, str] | None = None) -> None:
        super().__init__()
        self.path = path
        self._continues = continues
        self._about = dict(about or {})

    @property
    def name(self) -> str:
        return "metrics"

    @property
    def version(self) -> str:
        return ""

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """Do nothing, because the settings are in `config.yaml`."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        row: dict[str, Any] = {"step": step or 0, "time": round(time.time(), 3), **self._about}
        for name, value in metrics.items():
            row[name] = value if math.isfinite(value) else None  # JSON has no NaN.
        try:
            self._write(row)
        except OSError as error:
            raise atomic.save_error(self.path, error) from error
        self._continues = True

    def _may_add_to(self, last_row: dict[str, Any], step: int) -> bool:
        """Return whether the file's last row is of this step, and of the same command, weights and data."""
        if not self._continues or last_row["step"] != step:
            return False
        return all(last_row.get(name) == self._about.get(name) for name in ["command", *self._about])

    def _write(self, row: dict[str, Any]) -> None:
        """Append the row, or merge it into the last line. A last line that is incomplete is overwritten."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch()
        with self.path.open("r+b") as file:
            atomic.take_turn(file)
            offset, last_line = next(_lines_from_the_end(self.path), (0, b""))
            last_row = _parse(last_line)
            replaced_bytes = len(last_line)
            if last_row and self._may_add_to(last_row, row["step"]):
                row = last_row | row
            elif last_row:
                offset += len(last_line)
                replaced_bytes = 0
            # Spaces make the new line cover the old one. With a write and a truncation, a kill could fall in between.
            line = json.dumps(row).encode().ljust(replaced_bytes - 1) + b"\n"
            file.seek(offset)
            file.write(line)
