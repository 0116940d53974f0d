"""`evaluations/`: a record of each validation, test and prediction, which names its weights and its data."""

import hashlib
import json
import logging
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from callbacks import atomic
from lit_models.loading.file_list import file_hash
from lit_runner.runs.folder import EVALUATIONS, PREDICTIONS, SAMPLES, TEST_PREDICTIONS, RunFolder

log = logging.getLogger(__name__)

_COMMAND_OF_FILE = {PREDICTIONS: "predict", TEST_PREDICTIONS: "test"}


@dataclass
class EvaluationRecord:
    """What one `validate`, `test` or `predict` was of, and what it found.

    Attributes:
        command: The test that ends a `fit` is a `test` too.
        step: That of the checkpoint, or 0.
        weights: The checkpoint's `weights_id`, or the name of a model that was used without one.
        data: The source.
        fingerprint: That of the source's rows.
        changes: The settings that bear on the result and differ from the checkpoint's, in words.
        verdict: The scores, with their intervals and baselines.
        predictions_sha256: That of the file of predictions, if it was written to the run folder.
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
    def parse(cls, text: bytes) -> "EvaluationRecord | None":
        """Read a record. A damaged one gives None."""
        try:
            return cls(**{name: value for name, value in json.loads(text).items() if name in cls.__dataclass_fields__})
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
        for name in _COMMAND_OF_FILE:
            own = self._folder / name
            if predictions is not None and own.is_file() and own.resolve() == predictions.resolve():
                record.predictions_sha256 = file_hash(own)
        path = self._folder / EVALUATIONS / f"{record.name}.json"
        if record.predictions_sha256 is None and (earlier := self._named(record.name)):
            record.predictions_sha256 = earlier.predictions_sha256
        atomic.write_text(path, json.dumps(asdict(record), indent=2) + "\n")

    def _all(self) -> list[EvaluationRecord]:
        """Return the records, the latest first."""
        parsed = (EvaluationRecord.parse(path.read_bytes()) for path in (self._folder / EVALUATIONS).glob("*.json"))
        return sorted(filter(None, parsed), key=lambda record: -record.time)

    def _named(self, name: str) -> EvaluationRecord | None:
        return next((record for record in self._all() if record.name == name), None)

    def _records_of(self, file: str) -> list[EvaluationRecord]:
        """Return the records whose predictions a file holds."""
        if not (self._folder / file).is_file():
            return []
        digest = file_hash(self._folder / file)
        return [record for record in self._all() if record.predictions_sha256 == digest]

    def _copy_beside_records(self, file: str, records: list[EvaluationRecord]) -> str:
        """Copy a file of predictions into `evaluations/`. One that an older release wrote has no record."""
        stems = [record.name for record in records] or [f"{_COMMAND_OF_FILE[file]}-earlier"]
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
        """Move the predictions of other weights than these out of their place, and say where they are.

        A file without a record is taken to be of the best checkpoint from before this `fit`.
        """
        for file in _COMMAND_OF_FILE:
            if not self._folder.files.is_unchanged(file):
                continue
            records = self._records_of(file)
            is_stale = all(record.weights != weights for record in records) if records else have_weights_changed
            if is_stale:
                kept = self._copy_beside_records(file, records)
                self._folder.remove(file)
                log.info(
                    "%s was made with other weights than the best. It is now %s.",
                    self._folder.shown(file),
                    self._folder.shown(kept),
                )

    def find_test_predictions(self, name: str | None) -> str | None:
        """Return where the predictions of the test with this name are, if they are still in the folder."""
        if name is None:  # An older release has tested the run. Any later test has replaced its predictions.
            if (self._folder / SAMPLES / "later-test.json").exists():
                return None
            kept = f"{EVALUATIONS}/test-earlier.jsonl"
            return next((file for file in (kept, TEST_PREDICTIONS) if (self._folder / file).is_file()), None)
        if name in [record.name for record in self._records_of(TEST_PREDICTIONS)]:
            return TEST_PREDICTIONS
        kept = f"{EVALUATIONS}/{name}.jsonl"
        return kept if (self._folder / kept).is_file() else None
