"""What a fold leaves for its study: a record for each held-out row, and the table of their numbers."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from lightning import Callback, Trainer

from callbacks import atomic
from callbacks.predictions import noted_records, with_notes
from callbacks.record_files import RecordFile, parse_records
from datamodules import TextDataModule
from lit_models import TextModule
from lit_models.metrics.evaluation import is_fit_validation
from lit_models.metrics.gathering import from_all_ranks
from lit_runner.errors import UsageError
from lit_runner.fitting import word_baseline
from lit_runner.runs.folder import CV_PREDICTIONS, FOLD_TABLE, SAMPLES, RunFolder
from lit_runner.runs.record import RunRecord


@dataclass
class FoldResults:
    """The results of a fold, or of all folds together.

    Attributes:
        records: The prediction for each row.
        columns: The columns of a `Scored`, before any calibration. A classifier adds "logits" and "label". Where
            TF-IDF was tried, "words" has its numbers, and "word_rows" the rows that it was trained on.
        scores: The validation's scores, by their logged names.
        marked: For some of the worst records, by their position, the input with the words that led to the mistake.
    """

    records: list[dict[str, Any]]
    columns: dict[str, np.ndarray]
    scores: dict[str, float]
    marked: dict[int, Any] = field(default_factory=dict)


class FoldWriter(Callback):
    """Writes a fold's two files at each validation. The checkpoint of that step is saved after them."""

    def __init__(self, folder: RunFolder, number: int, data: TextDataModule) -> None:
        self._folder = folder
        self._number = number
        self._data = data
        self._records: list[dict[str, Any]] = []

    def setup(self, trainer: Trainer, pl_module: TextModule, stage: str) -> None:
        pl_module.evaluation.keeps_raw_table = True

    def on_validation_start(self, trainer: Trainer, pl_module: TextModule) -> None:
        self._records = []

    def on_validation_batch_end(self, trainer: Trainer, pl_module: TextModule, outputs: Any, *_: Any) -> None:
        self._records += noted_records(pl_module, outputs)

    def on_validation_end(self, trainer: Trainer, pl_module: TextModule) -> None:
        if not is_fit_validation(trainer):
            return
        records = [record for device_records in from_all_ranks(self._records, trainer) for record in device_records]
        if trainer.is_global_zero:
            self._write_records(records)
            with atomic.replacing(self._folder / FOLD_TABLE) as file:
                columns: dict[str, Any] = self._columns(pl_module, trainer.global_step)
                np.savez(file, **columns)  # Before NumPy 2.2, `allow_pickle` would be saved as one more column.

    def _write_records(self, records: list[dict[str, Any]]) -> None:
        file = RecordFile(self._folder / CV_PREDICTIONS)
        for record in records:
            index = record.pop("index")
            if record["label_probability"] is None:
                del record["label_probability"]
            file.add(with_notes(record, {"fold": self._number}), rank=index)
        file.finish()

    def _columns(self, module: TextModule, step: int) -> dict[str, np.ndarray]:
        table = module.evaluation.raw_table
        assert table is not None
        columns = dict(table.columns)
        if table.logits:
            rows = [table.logits[index] for index in columns["index"].tolist()]
            columns["label"] = np.array([label for label, _ in rows])
            columns["logits"] = np.array([logits for _, logits in rows])
        baseline = word_baseline.trained(module, self._data, step)
        if baseline is not None:
            columns["words"] = baseline.numbers(table, self._data.splits["val"].examples)
            columns["word_rows"] = np.full(len(table), baseline.rows)
        return columns


def _scores(record: RunRecord) -> dict[str, float]:
    """Return a fold's scores. The one that its checkpoint goes by may come from a callback of the user's."""
    scores = dict(record.validation_scores)
    if record.best is not None:
        scores.setdefault(record.best["metric"], record.best["value"])
    return scores


def _marked_mistakes(folder: RunFolder, step: int) -> dict[int, Any]:
    """Return the mistakes that a fold has explained. The run on all rows could not, since it has learnt those rows."""
    try:
        samples = json.loads((folder / SAMPLES / f"step-{step}.json").read_bytes())
    except (OSError, ValueError):  # A user's own `Samples` may write elsewhere.
        return {}
    return {int(index): mistake for index, mistake in samples.get("marked", {}).items()}


def read_fold(folder: RunFolder) -> FoldResults:
    """Read the results of a fold that has finished."""
    record = folder.read_record()
    assert record is not None
    try:
        records = parse_records((folder / CV_PREDICTIONS).read_bytes(), CV_PREDICTIONS)
        with np.load(folder / FOLD_TABLE, allow_pickle=False) as stored:
            columns = dict(stored)
        is_whole = len(records) == len(columns["index"])
    except Exception:  # JSON, zip files and numpy each raise their own errors.
        is_whole = False
    if not is_whole:
        raise UsageError(f"The results in {folder.name} are damaged. Delete that folder to train the fold again.")
    return FoldResults(records, columns, _scores(record), _marked_mistakes(folder, record.step))
