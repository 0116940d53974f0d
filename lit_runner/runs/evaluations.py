"""`evaluations/`: a record of each validation, test and prediction, which names its weights and its data."""

import hashlib
import json
import logging
import time
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from callbacks import atomic
from lit_models.loading.file_list import file_hash
from lit_runner.runs.folder import EVALUATIONS, PREDICTIONS, SAMPLES, TEST_PREDICTIONS, RunFolder

log = logging.getLogger(__name__)

_COMMAND_OF_FILE = {PREDICTIONS: "predict", TEST_PREDICTIONS: "test"}


@dataclass
class EvaluationRecord:
    """The weights and the data that one `validate`, `test` or `predict` used, and its results.

    Attributes:
        command: The command's name. The test that ends a `fit` is a `test` too.
        step: The step of the checkpoint, or 0 without one.
        weights: The checkpoint's `weights_id`, or the name of a model that was used without one.
        data: The source.
        fingerprint: The fingerprint of the source's rows.
        changes: The settings that bear on the result and differ from the checkpoint's, in words.
        verdict: The fields of its `Verdict`: the scores with their intervals and baselines.
        predictions_sha256: The hash of the file of predictions, if that was written to the run folder.
    """

    command: str
    step: int
    weights: str
    data: str
    fingerprint: str
    changes: list[str] = field(default_factory=list)
    scores: dict[str, float] = field(default_factory=dict)
    verdict: dict[str, Any] | None = None
    predictions_sha256: str | None = None
    time: float = field(default_factory=time.time)

    @property
    def name(self) -> str:
        """The name of its files. It is the same when the same weights meet the same rows under the same settings."""
        digest = hashlib.sha256(repr((self.weights, self.fingerprint, self.changes)).encode()).hexdigest()
        return f"{self.command}-step-{self.step}-{digest[:8]}"

    @classmethod
    def parse(cls, text: bytes) -> Self | None:
        """Read a record. A damaged one gives None."""
        known_keys = {known.name for known in fields(cls)}
        try:
            stored = json.loads(text)
            return cls(**{key: value for key, value in stored.items() if key in known_keys})
        except (ValueError, TypeError, AttributeError):
            return None


class Evaluations:
    """The records in one run folder, and the files of predictions that they describe.

    `predictions.jsonl` and `test_predictions.jsonl` hold the latest predictions. Earlier ones that are still of use
    lie beside their records.
    """

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder

    def add(self, record: EvaluationRecord, predictions: Path | None = None) -> None:
        """Store a record. `predictions` is the file that its command has written."""
        if predictions is not None and self._is_predictions_file(predictions):
            record.predictions_sha256 = file_hash(predictions)
        if record.predictions_sha256 is None:
            # The same evaluation may have left its predictions here before.
            record.predictions_sha256 = self._stored_hash(record.name)
        path = self._folder / EVALUATIONS / f"{record.name}.json"
        atomic.write_text(path, json.dumps(asdict(record), indent=2) + "\n")

    def _is_predictions_file(self, path: Path) -> bool:
        """Return whether a path is the folder's `predictions.jsonl` or `test_predictions.jsonl`."""
        folder_files = [(self._folder / name).resolve() for name in _COMMAND_OF_FILE]
        return path.is_file() and path.resolve() in folder_files

    def _records(self) -> list[EvaluationRecord]:
        """Return the records that are not damaged, the latest first."""
        records = []
        for path in (self._folder / EVALUATIONS).glob("*.json"):
            record = EvaluationRecord.parse(path.read_bytes())
            if record is not None:
                records.append(record)
        return sorted(records, key=lambda record: record.time, reverse=True)

    def _stored_hash(self, name: str) -> str | None:
        """Return the hash of the predictions that the record with this name has, if there is such a record."""
        for record in self._records():
            if record.name == name:
                return record.predictions_sha256
        return None

    def _records_of(self, file: str) -> list[EvaluationRecord]:
        """Return the records whose predictions a file holds."""
        if not (self._folder / file).is_file():
            return []
        digest = file_hash(self._folder / file)
        return [record for record in self._records() if record.predictions_sha256 == digest]

    def _copy_beside_records(self, file: str, records: list[EvaluationRecord]) -> str:
        """Copy a file of predictions into `evaluations/`, once for each record, and return the first copy's name."""
        stems = [record.name for record in records]
        if not stems:  # An older release wrote the file.
            stems = [f"{_COMMAND_OF_FILE[file]}-earlier"]
        for stem in stems:
            atomic.copy_file(self._folder / file, self._folder / EVALUATIONS / f"{stem}.jsonl")
        return f"{EVALUATIONS}/{stems[0]}.jsonl"

    def keep_test_predictions(self, coming: EvaluationRecord) -> None:
        """Before a test replaces `test_predictions.jsonl`, keep what another test has written there."""
        if not self._folder.files.is_unchanged(TEST_PREDICTIONS):
            return  # There is none, or it is the user's and will be moved aside.
        records = self._records_of(TEST_PREDICTIONS)
        if [record.name for record in records] != [coming.name]:
            self._copy_beside_records(TEST_PREDICTIONS, records)

    def retire_predictions(self, weights: str, have_weights_changed: bool) -> None:
        """Move the predictions that were not made with these weights into `evaluations/`, and say so.

        A file without a record is taken to be of the best checkpoint from before this `fit`.
        """
        for file in _COMMAND_OF_FILE:
            if not self._folder.files.is_unchanged(file):
                continue
            records = self._records_of(file)
            if any(record.weights == weights for record in records):
                continue
            if not records and not have_weights_changed:
                continue
            new_name = self._copy_beside_records(file, records)
            self._folder.remove(file)
            log.info(
                "%s was made with other weights than the best. It is now %s.",
                self._folder.shown(file),
                self._folder.shown(new_name),
            )

    def find_test_predictions(self, name: str | None) -> str | None:
        """Return where the predictions of the test with this name are, if they are still in the folder."""
        if name is None:
            return self._find_unrecorded_test_predictions()
        if any(record.name == name for record in self._records_of(TEST_PREDICTIONS)):
            return TEST_PREDICTIONS
        copy = f"{EVALUATIONS}/{name}.jsonl"
        return copy if (self._folder / copy).is_file() else None

    def _find_unrecorded_test_predictions(self) -> str | None:
        """Return where the predictions are of the test that an older release ended the run with."""
        if (self._folder / SAMPLES / "later-test.json").exists():
            return None  # A later test by that release has replaced them.
        for file in (f"{EVALUATIONS}/test-earlier.jsonl", TEST_PREDICTIONS):
            if (self._folder / file).is_file():
                return file
        return None
