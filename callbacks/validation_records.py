"""Keeps the records of a `fit`'s validations, so that another model can later be set against them."""

from pathlib import Path
from typing import Any

from lightning import Callback, Trainer

from callbacks.record_files import RecordFile
from lit_models import TextModule
from lit_models.metrics.evaluation import is_fit_validation
from lit_models.metrics.gathering import from_all_ranks


class ValidationWriter(Callback):
    """Writes each validation's records to `step-N.jsonl` in a folder, in the order of the split.

    They are as the model gave them, before that validation chose a temperature or a threshold.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._is_writing = False
        self._file: RecordFile | None = None

    def on_validation_start(self, trainer: Trainer, pl_module: TextModule) -> None:
        self._is_writing = is_fit_validation(trainer) and pl_module.evaluation.needs_records
        if self._is_writing and trainer.is_global_zero:
            self._file = RecordFile(self._folder / f"step-{pl_module.steps.done(trainer)}.jsonl")

    def on_validation_batch_end(self, trainer: Trainer, pl_module: TextModule, outputs: Any, *_: Any) -> None:
        if not self._is_writing:
            return
        records = outputs.get("predictions") if isinstance(outputs, dict) else None  # The step may be a user's own.
        for device_records in from_all_ranks(records or [], trainer):
            for record in device_records:
                if self._file is not None:  # Only rank 0 has one.
                    self._file.add(record, rank=record["index"])

    def on_validation_end(self, trainer: Trainer, pl_module: TextModule) -> None:
        if self._file is not None:
            self._file.finish()
        self._file = None

    def on_exception(self, trainer: Trainer, pl_module: TextModule, exception: BaseException) -> None:
        if self._file is not None:
            self._file.discard()
        self._file = None
