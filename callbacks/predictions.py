"""Predictions in a file, whatever the number of devices: all in the order of the input, or the likely wrong labels."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer

from callbacks.label_review import LabelReview
from callbacks.record_files import RecordFile, is_workbook, require_written_format
from datamodules.errors import DataError
from lit_models import TextModule
from lit_models.metrics.gathering import from_all_ranks
from lit_models.metrics.scored import is_doubtful


def _without_index(record: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in record.items() if name != "index"}


def with_notes(record: dict[str, Any], notes: Mapping[str, Any]) -> dict[str, Any]:
    """Put notes before a record's fields. A kept column that has the name of a note stays, as `kept_` and that name."""
    fields = {f"kept_{name}" if name in notes else name: value for name, value in record.items()}
    return {**notes, **fields}


class PredictionWriter(Callback):
    """Writes the predictions of `trainer.predict` or `trainer.test` to one file, in the order of the input.

    The predictions of all devices are joined. The file appears only once it is complete.

    Args:
        path: The file. A name in `.xlsx`, `.csv`, `.tsv` or `.parquet` gives that format, and `.jsonl` gives JSON
            Lines. Add `.gz` to compress a text format.

    Attributes:
        count: How many rows have been written.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        require_written_format(self.path)
        self.count = 0
        self._file: RecordFile | None = None
        self._waiting: dict[int, list[dict[str, Any]]] = {}
        self._next_index = 0

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.count = 0
        self._waiting = {}
        self._next_index = 0
        if trainer.is_global_zero:
            self._file = RecordFile(self.path)

    def on_predict_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any) -> None:
        """Write the records whose turn has come. Batches may be sorted by length, so the others wait."""
        for device_records in from_all_ranks(outputs, trainer):
            for record in device_records:
                self._waiting.setdefault(record["index"], []).append(record)
        while self._next_index in self._waiting:
            self._write(self._waiting.pop(self._next_index))
            self._next_index += 1

    def _write(self, records: list[dict[str, Any]]) -> None:
        self.count += len(records)
        if self._file is not None:  # Only rank 0 has one.
            for record in records:
                self._file.add(_without_index(record))

    def on_test_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any) -> None:
        self.on_predict_batch_end(trainer, pl_module, outputs["predictions"])

    def on_predict_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for index in sorted(self._waiting):  # A module of the user's own may skip an index, or come back to one.
            self._write(self._waiting.pop(index))
        if self._file:
            self._file.finish()
        self._file = None

    on_test_start = on_predict_start
    on_test_end = on_predict_end

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if self._file:
            self._file.discard()
        self._file = None


def noted_records(module: TextModule, outputs: Any) -> list[dict[str, Any]]:
    """Return the records of an evaluation's latest batch, each with its place and the probability of its label."""
    notes = module.evaluation.notes
    return [with_notes(record, notes.get(record["index"], {})) for record in outputs["predictions"]]


def add_if_doubtful(file: RecordFile, record: dict[str, Any]) -> bool:
    """Add a noted record to a file of likely wrong labels, if it is one of them. Return whether it is."""
    probability = record.get("label_probability")
    if probability is None or not is_doubtful(probability, record):
        return False
    file.add(record | {"label_probability": float(f"{probability:.4g}")}, rank=probability)
    return True


class WrongLabelWriter(PredictionWriter):
    """Writes the rows of `trainer.test` or `trainer.validate` whose label is likely wrong, the most doubtful first.

    Each row has its file and line, and the probability that the model gives its label. An `.xlsx` file has all rows of
    the data module instead, in their order, with a mark on those.

    Args:
        path: The file. Its suffix decides the format, as for `PredictionWriter`.

    Attributes:
        count: How many rows have a label that is likely wrong.
    """

    _review: LabelReview | None = None

    def setup(self, trainer: Trainer, pl_module: TextModule, stage: str) -> None:
        if stage == "validate":
            pl_module.evaluation.shows_samples = True

    def on_test_start(self, trainer: Trainer, pl_module: TextModule) -> None:
        if not is_workbook(self.path):
            super().on_test_start(trainer, pl_module)
        elif trainer.datamodule is None:  # type: ignore[attr-defined]
            raise DataError(f"{self.path} would have all rows of a data module, and there is none. Write a .csv.")
        elif trainer.is_global_zero:
            self._review = LabelReview(self.path)

    def on_test_batch_end(self, trainer: Trainer, pl_module: TextModule, outputs: Any, *_: Any) -> None:
        for device_records in from_all_ranks(noted_records(pl_module, outputs), trainer):
            for record in device_records:
                if self._review is not None:
                    self._review.add(record)
                elif self._file is not None:
                    was_added = add_if_doubtful(self._file, _without_index(record))
                    if was_added:
                        self.count += 1

    def on_test_end(self, trainer: Trainer, pl_module: TextModule) -> None:
        super().on_test_end(trainer, pl_module)
        if self._review is not None:
            split = "test" if trainer.testing else "val"
            self.count = self._review.write(trainer.datamodule, split)  # type: ignore[attr-defined]
        self._review = None

    def on_validation_start(self, trainer: Trainer, pl_module: TextModule) -> None:
        if trainer.state.fn == "validate":
            self.on_test_start(trainer, pl_module)

    def on_validation_batch_end(self, trainer: Trainer, pl_module: TextModule, outputs: Any, *_: Any) -> None:
        if trainer.state.fn == "validate":
            self.on_test_batch_end(trainer, pl_module, outputs)

    def on_validation_end(self, trainer: Trainer, pl_module: TextModule) -> None:
        if trainer.state.fn == "validate":
            self.on_test_end(trainer, pl_module)
