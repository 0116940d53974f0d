"""What a report reads from a run folder. The run may be live, and is not touched."""

import json
import logging
import os
import posixpath
import re
from dataclasses import dataclass, field
from typing import Any, Literal

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.json
import yaml

from callbacks.scored_file import ScoredFile
from datamodules.sources.remote import without_secrets
from lit_models.metrics.verdict import Verdict
from lit_runner.errors import UsageError
from lit_runner.runs.evaluations import EvaluationRecord
from lit_runner.runs.folder import CONFIG, EVALUATIONS, METRICS, RECORD, SAMPLES, SPECIALIZATION, RunRecord
from lit_runner.runs.settings import Settings

log = logging.getLogger(__name__)

_MOST_LATER_TESTS = 5

Curve = tuple[np.ndarray, np.ndarray]
"""Steps, and the values at them."""


def describe(record: EvaluationRecord) -> str:
    """Name the data of an evaluation, and the settings that were changed for it."""
    name = ", ".join(os.path.basename(source.rstrip("/")) for source in record.data.split(", "))
    return f"{name} ({'; '.join(record.changes)})" if record.changes and record.step else name


@dataclass
class Evaluation:
    """What `Samples` kept of a validation or a test. That of an older run has only its `samples`."""

    step: int
    samples: dict[str, Any]
    examples: ScoredFile | None
    split: Literal["validation", "test", "later test"] = "validation"
    record: EvaluationRecord | None = None

    @property
    def source(self) -> str:
        """The name of its data, where that is known, and the settings that were changed for it."""
        if self.record is not None:
            return describe(self.record)
        first = next(iter(self.examples.texts.values()), {}) if self.examples else {}
        return os.path.basename(first.get("place") or "").rpartition(", ")[0]

    @property
    def verdict(self) -> Verdict | None:
        return Verdict(**stored) if (stored := self.samples.get("verdict")) else None


@dataclass
class Run:
    """A run as far as it has come.

    Attributes:
        name: The folder's name, or as much of its path as tells it from the others.
        settings: By the name of the flag.
        curves: By the name of the metric.
        evaluations: The best checkpoint's test, its latest later tests, and the best validation or else the latest.
        later: The record of each `validate` and `test` command, the latest first.
        heads: That step, and what the `Specialization` callback kept of it.
    """

    name: str
    record: RunRecord
    settings: dict[str, Any]
    curves: dict[str, Curve]
    evaluations: list[Evaluation] = field(default_factory=list)
    later: list[EvaluationRecord] = field(default_factory=list)
    heads: tuple[int, dict[str, Any]] | None = None

    @property
    def step(self) -> int:
        """The latest step that was logged or saved."""
        return max([self.record.step, *(int(steps[-1]) for steps, _ in self.curves.values())])

    def values_at(self, step: int, prefix: str) -> dict[str, float]:
        """The metrics of one step whose names begin so, without those of single heads."""
        return {
            name: float(values[steps == step][-1])
            for name, (steps, values) in self.curves.items()
            if name.startswith(prefix) and "_head_" not in name and step in steps
        }


def _table(text: bytes, name: str) -> pa.Table:
    text = text[: text.rfind(b"\n") + 1]  # A live run may be in the middle of a line.
    try:
        return pyarrow.json.read_json(pa.BufferReader(text)) if text else pa.table({})
    except pa.ArrowInvalid:
        rows, lines = [], text.splitlines()
        for line in lines:
            try:
                row = json.loads(line)
                numbers = {} if "command" in row else row
                rows.append({key: float(value) for key, value in numbers.items() if value is not None})
            except (ValueError, TypeError, AttributeError):
                continue
        log.warning("%s has %d damaged line(s), which the report leaves out.", name, len(lines) - len(rows))
        return pa.table({key: [row.get(key) for row in rows] for key in dict.fromkeys(k for row in rows for k in row)})


def read_curves(text: bytes, name: str = METRICS) -> dict[str, Curve]:
    """Read each metric that the `fit` has logged, in order of step. Of two values at one step, the later counts."""
    table = _table(text, name)
    if "command" in table.column_names:  # The rows of validate and test may be of other data.
        table = table.filter(table["command"].is_null())
    if "step" not in table.column_names:
        return {}
    steps, curves = table["step"].to_numpy().astype(np.float64), {}
    for metric, column in zip(table.column_names, table.columns, strict=True):
        if metric in ("step", "time") or not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
            continue
        values = column.to_numpy().astype(np.float64)
        known = np.flatnonzero(np.isfinite(values + steps))[::-1]
        distinct, latest = np.unique(steps[known], return_index=True)
        if len(distinct):
            curves[metric] = distinct.astype(np.int64), values[known[latest]]
    return curves


def _step_file(files: Any, folder: str, record: RunRecord, latest: int) -> tuple[int, dict[str, Any]] | None:
    names = files.ls(folder, detail=False) if files.exists(folder) else []
    steps = [int(found[1]) for name in names if (found := re.search(r"/step-(\d+)\.json$", name))]
    best = record.best and record.best["step"]
    # Files past the latest step are left from before a rewind.
    step = best if best in steps else max((step for step in steps if step <= latest), default=None)
    return None if step is None else (step, json.loads(files.cat_file(f"{folder}/step-{step}.json")))


def _examples(files: Any, stem: str) -> ScoredFile | None:
    try:
        return ScoredFile.read(files.cat_file(f"{stem}.parquet"))
    except FileNotFoundError:  # The run is older than these files, or is live and has just found a better step.
        return None


def _records(files: Any, root: str) -> list[EvaluationRecord]:
    """Read the records of the validations and tests, the latest first."""
    folder = f"{root}/{EVALUATIONS}"
    names = files.ls(folder, detail=False) if files.exists(folder) else []
    records = (EvaluationRecord.parse(files.cat_file(name)) for name in names if name.endswith(".json"))
    scored = [record for record in records if record is not None and record.command != "predict"]
    return sorted(scored, key=lambda record: -record.time)


def _tests(files: Any, folder: str, run: Run, best_step: int) -> list[Evaluation]:
    """Read the tests of the best checkpoint: the one that ended the `fit`, and the latest of the others."""
    best_weights = run.record.best_weights
    # The record of an older release does not name its weights, so there the step has to do.
    later = [record for record in run.later if record.command == "test" and best_weights in (None, record.weights)]
    wanted: list[tuple[str, Any, EvaluationRecord | None]] = []
    if run.record.test_scores:
        wanted.append(("test", "test", None))
    wanted += [(record.name, "later test", record) for record in later[:_MOST_LATER_TESTS]]
    wanted.append(("later-test", "later test", None))  # Older releases kept only the latest, under this name.
    tests = []
    for name, split, record in wanted:
        if files.exists(f"{folder}/{name}.json"):
            samples = json.loads(files.cat_file(f"{folder}/{name}.json"))
            test = Evaluation(best_step, samples, _examples(files, f"{folder}/{name}"), split, record)
            if test.verdict and test.verdict.step == best_step:
                tests.append(test)
    return tests


def read_logs(folder: str, record: RunRecord, settings: dict[str, Any]) -> Run:
    """A run, with the metrics, samples and heat maps in its folder."""
    files, root = fsspec.url_to_fs(folder, use_listings_cache=False)
    logged = files.cat_file(f"{root}/{METRICS}") if files.exists(f"{root}/{METRICS}") else b""
    curves = read_curves(logged, f"{without_secrets(folder)}/{METRICS}")
    run = Run(without_secrets(posixpath.normpath(root)), record, settings, curves)
    run.heads = _step_file(files, f"{root}/{SPECIALIZATION}", record, run.step)
    run.later = [later for later in _records(files, root) if later.name != record.test_evaluation]
    if record.best:
        run.evaluations = _tests(files, f"{root}/{SAMPLES}", run, record.best["step"])
    if validation := _step_file(files, f"{root}/{SAMPLES}", record, run.step):
        step, samples = validation
        run.evaluations.append(Evaluation(step, samples, _examples(files, f"{root}/{SAMPLES}/step-{step}")))
    return run


def read_run(folder: str) -> Run:
    """Read a local folder or an fsspec URL."""
    name = without_secrets(folder)
    try:
        files, root = fsspec.url_to_fs(folder, use_listings_cache=False)
        if not files.exists(f"{root}/{CONFIG}") or not files.exists(f"{root}/{RECORD}"):
            raise UsageError(f"{name} is no run folder: it lacks {CONFIG} or {RECORD}. Give the --run_dir of a fit.")
        record = RunRecord.parse(files.cat_file(f"{root}/{RECORD}"), f"{name}/{RECORD}")
        settings = Settings(yaml.safe_load(files.cat_file(f"{root}/{CONFIG}"))).flat
        return read_logs(folder, record, settings)
    except UsageError:
        raise
    except Exception as error:  # Each file system raises its own client's errors, and YAML and JSON theirs.
        raise UsageError(
            f"Cannot read the run in {name} ({type(error).__name__}: {' '.join(str(error).split())[:200]})."
        ) from None
