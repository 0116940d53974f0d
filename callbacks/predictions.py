"""Predictions as JSON Lines, in the order of the input, whatever the number of devices."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

from lightning import Callback, LightningModule, Trainer

from callbacks import atomic
from lit_models.training.ranks import from_all_ranks


class PredictionWriter(Callback):
    """Writes what `predict` or `test` gives, and keeps the `count` of rows. The file appears only when it is whole."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.count = 0
        self._closing = ExitStack()
        self._file: IO[bytes] | None = None
        self._waiting: dict[int, list[dict[str, Any]]] = {}
        self._next_index = 0

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.count, self._waiting, self._next_index = 0, {}, 0
        if trainer.is_global_zero:
            self._file = self._closing.enter_context(atomic.replacing(self.path))

    def on_predict_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any) -> None:
        """Write the records whose turn has come. Batches may be sorted by length, so the others wait."""
        for record in (record for share in from_all_ranks(outputs, trainer) for record in share):
            self._waiting.setdefault(record["index"], []).append(record)
        while self._next_index in self._waiting:
            self._write(self._waiting.pop(self._next_index))
            self._next_index += 1

    def _write(self, records: list[dict[str, Any]]) -> None:
        self.count += len(records)
        if self._file is None:
            return
        for record in records:
            line = json.dumps({name: value for name, value in record.items() if name != "index"}, ensure_ascii=False)
            try:
                self._file.write(one_line(line).encode() + b"\n")
            except OSError as error:
                raise atomic.save_error(self.path, error) from error

    def on_test_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any) -> None:
        self.on_predict_batch_end(trainer, pl_module, outputs["predictions"])

    def on_predict_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for index in sorted(self._waiting):  # A module of the user's own may skip an index, or come back to one.
            self._write(self._waiting.pop(index))
        self._file = None
        self._closing.close()

    on_test_start = on_predict_start
    on_test_end = on_predict_end

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        """Drop the partial file, and keep an older whole one."""
        self._file = None
        self._closing.__exit__(GeneratorExit, GeneratorExit(), None)


def one_line(json_text: str) -> str:
    """Escape the separators that JSON allows in a string and that many readers split lines at."""
    return json_text.translate({code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)})
