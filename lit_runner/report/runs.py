"""What a report reads from a run folder. The run may be live, and is not touched."""

import json
import logging
import os
import posixpath
import re
from dataclasses import dataclass, field
from typing import Any

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.json
import yaml

from callbacks.scored_file import ScoredFile
from datamodules.sources.remote import without_secrets
from lit_models.metrics.scored import Verdict
from lit_runner.errors import UsageError
from lit_runner.runs.folder import CONFIG, LATER_TEST, METRICS, RECORD, SAMPLES, RunRecord
from lit_runner.runs.settings import Settings

log = logging.getLogger(__name__)

Curve = tuple[np.ndarray, np.ndarray]
"""Steps, and the values at them."""


@dataclass
class Evaluation:
    """What `Samples` kept of a validation or a test. That of an older run has only its `samples`."""

    step: int
    samples: dict[str, Any]
    examples: ScoredFile | None

    @property
    def source(self) -> str:
        """The name of its first example's file, where that is known."""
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
        evaluations: The best checkpoint's "test" and "later test"; and the best "validation", or else the latest.
        heads: That step, and what the `Specialization` callback kept of it.
    """

    name: str
    record: RunRecord
    settings: dict[str, Any]
    curves: dict[str, Curve]
    evaluations: dict[str, Evaluation] = field(default_factory=dict)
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
                rows.append({key: float(value) for key, value in json.loads(line).items() if value is not None})
            except (ValueError, TypeError, AttributeError):
                continue
        log.warning("%s has %d damaged line(s), which the report leaves out.", name, len(lines) - len(rows))
        return pa.table({key: [row.get(key) for row in rows] for key in dict.fromkeys(k for row in rows for k in row)})


def read_curves(text: bytes, name: str = METRICS) -> dict[str, Curve]:
    """Each metric of a `metrics.jsonl`, in order of step. Of a step that was logged twice, the later value counts."""
    table = _table(text, name)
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


def read_logs(folder: str, record: RunRecord, settings: dict[str, Any]) -> Run:
    """A run, with the metrics, samples and heat maps in its folder."""
    files, root = fsspec.url_to_fs(folder, use_listings_cache=False)
    logged = files.cat_file(f"{root}/{METRICS}") if files.exists(f"{root}/{METRICS}") else b""
    curves = read_curves(logged, f"{without_secrets(folder)}/{METRICS}")
    run = Run(without_secrets(posixpath.normpath(root)), record, settings, curves)
    samples, run.heads = (_step_file(files, f"{root}/{part}", record, run.step) for part in (SAMPLES, "specialization"))
    for split, file in (("test", "test"), ("later test", LATER_TEST)):
        if record.best and files.exists(f"{(stem := f'{root}/{SAMPLES}/{file}')}.json"):
            test = Evaluation(record.best["step"], json.loads(files.cat_file(f"{stem}.json")), _examples(files, stem))
            run.evaluations |= {split: test} if test.verdict and test.verdict.step == test.step else {}
    if samples:
        run.evaluations["validation"] = Evaluation(*samples, _examples(files, f"{root}/{SAMPLES}/step-{samples[0]}"))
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
