"""Marks, in a workbook of predictions, the rows where the model only repeats a label that is likely wrong."""

import logging
from pathlib import Path
from typing import Any

from lightning import LightningModule, Trainer

from callbacks.predictions import PredictionWriter
from callbacks.record_files import parse_records
from callbacks.sheet_columns import DOUBTED
from lit_models.metrics.scored import is_doubtful

log = logging.getLogger(__name__)


def _texts(record: dict[str, Any]) -> tuple[str, str | None]:
    return record["input"], record.get("pair")


class DoubtingWriter(PredictionWriter):
    """Writes a workbook of predictions, and marks the training rows whose label the folds have doubted.

    A model mostly repeats the labels that it was trained on, so only a fold that has not seen a row can judge it.

    Attributes:
        fold_predictions: The `cv_predictions.jsonl` of the run whose weights predict. While it is None, no row is
            marked.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.fold_predictions: Path | None = None
        self._by_folds: dict[tuple[str, str | None], dict[str, Any]] = {}
        self._trained_count = 0
        self._doubted_count = 0

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_predict_start(trainer, pl_module)
        if trainer.is_global_zero and self.fold_predictions is not None:
            records = parse_records(self.fold_predictions.read_bytes(), self.fold_predictions)
            self._by_folds = {_texts(record): record for record in records}

    def _write(self, records: list[dict[str, Any]]) -> None:
        for record in records:
            by_fold = self._by_folds.get(_texts(record))
            if by_fold is None:
                continue
            self._trained_count += 1
            if is_doubtful(by_fold.get("label_probability"), by_fold) and record["prediction"] == by_fold["target"]:
                record[DOUBTED] = True
                self._doubted_count += 1
        super()._write(records)

    def on_predict_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_predict_end(trainer, pl_module)
        if self._trained_count:
            log.info(
                "The model was trained on %s of these rows, so it mostly repeats their labels.",
                f"{self._trained_count:,}",
            )
        if self._doubted_count:
            log.info("In %s of them the label is likely wrong, and the row is marked.", f"{self._doubted_count:,}")
