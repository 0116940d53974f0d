"""Reads the training source again, for what a run has not kept about the rows that its model was trained on."""

import logging
from dataclasses import replace

import numpy as np

from datamodules.entries import Entries
from datamodules.errors import DataError
from datamodules.read_settings import ReadSettings
from datamodules.sources.splits import Sources
from datamodules.tokens.overlap import TrainingInputs
from datamodules.tokens.tokenizing import row_hash

log = logging.getLogger(__name__)


class TrainedRows:
    """Finds a trained model's inputs and groups in its training source, so that scores can leave them out.

    Args:
        entries: The tokenised sources.
        sources: The sources of all splits.
        read_settings: How they are read.
    """

    def __init__(self, entries: Entries, sources: Sources, read_settings: ReadSettings) -> None:
        self._entries = entries
        self._sources = sources
        self._read_settings = read_settings

    def with_groups(self, trained: TrainingInputs) -> TrainingInputs:
        """Add the groups of the trained rows, if their column has been named only after the training."""
        if self._read_settings.group_column is None or trained.has_groups or trained.is_empty:
            return trained
        try:
            rows = [(row_hash(str(row.input), row.pair), row.group or 0) for row in self._entries.read_rows("train")]
        except DataError as error:
            log.warning("The model's groups are not known, so these scores may count some of them. %s", error)
            rows = []
        hashes, groups = np.array(rows, dtype=np.uint64).reshape(-1, 2).T
        return trained.with_groups(groups[trained.holds(hashes)])

    def recover(self, fingerprint: str | None) -> TrainingInputs:
        """Read the training source, to find the inputs of a model whose run has not kept them.

        Args:
            fingerprint: The fingerprint of the rows that the model was trained on, if a checkpoint gave one.
        """
        unknown = TrainingInputs(fingerprint or "")
        if not self._entries.is_by_row("train") or not self._sources.given["train"]:
            return unknown
        # The source may be another file by now, so the other splits must not learn its columns.
        before = replace(self._read_settings)
        try:
            recovered = self._entries.training_inputs()
        except DataError:
            recovered = TrainingInputs()
        finally:
            self._read_settings.column_names = before.column_names
            self._read_settings.column_count = before.column_count
            self._read_settings.options = before.options
        if recovered.fingerprint and fingerprint in (None, recovered.fingerprint):
            return recovered
        log.warning(
            "--data.train does not have the rows that the model was trained on, so these scores may count some of "
            "them. Give that file as --data.train."
        )
        return unknown
