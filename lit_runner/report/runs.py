"""What a report reads from a run folder. The run may be live, and is not touched."""

import json
import os
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

import fsspec
import yaml

from callbacks.scored_file import ScoredFile, name_for_part
from datamodules.sources.remote import is_url, without_secrets
from lit_models.metrics.verdict import Verdict
from lit_runner.errors import UsageError
from lit_runner.report.curves import Curve, read_curves, start_time
from lit_runner.runs.evaluations import EvaluationRecord
from lit_runner.runs.folder import CONFIG, EVALUATIONS, METRICS, RECORD, SAMPLES, SPECIALIZATION, seed_folders
from lit_runner.runs.record import RunRecord
from lit_runner.runs.settings import Settings

_MAX_LATER_TESTS = 5

Split = Literal["validation", "test", "later test"]


def describe(record: EvaluationRecord) -> str:
    """Return the file names of an evaluation's data, and the settings that were changed for it."""
    file_names = [os.path.basename(source.rstrip("/")) for source in record.data.split(", ")]
    description = ", ".join(file_names)
    if record.changes and record.step:  # Without a checkpoint, the changes are all the settings.
        description += f" ({'; '.join(record.changes)})"
    return description


@dataclass
class StepFile:
    """The content of a `step-N.json` that a callback has written."""

    step: int
    content: dict[str, Any]


@dataclass
class Evaluation:
    """What the `Samples` callback has kept of a validation or a test. An older run has kept no `examples`.

    Attributes:
        part_examples: For data of several parts, the examples of each, as its own task has scored them.
    """

    step: int
    samples: dict[str, Any]
    examples: ScoredFile | None
    split: Split = "validation"
    record: EvaluationRecord | None = None
    part_examples: dict[str, ScoredFile] = field(default_factory=dict)

    @property
    def source(self) -> str:
        """The name of its data, where that is known, and the settings that were changed for it."""
        if self.record is not None:
            return describe(self.record)
        if self.examples is None or not self.examples.texts:
            return ""
        first_example = next(iter(self.examples.texts.values()))
        file_and_line = os.path.basename(first_example.get("place") or "")
        return file_and_line.rpartition(", ")[0]

    @property
    def verdict(self) -> Verdict | None:
        stored = self.samples.get("verdict")
        return Verdict(**stored) if stored else None


@dataclass
class Run:
    """A run as far as it has come.

    Attributes:
        name: The folder's name, or as much of its path as tells it from the others.
        location: The folder's path or URL. It may hold secrets, and is never shown.
        start_time: When it logged its first step, in seconds since 1970, or 0.
        settings: Its settings, by the name of the flag.
        curves: What it has logged, by the name of the metric.
        evaluations: The best checkpoint's test, its latest later tests, and the best validation or else the latest.
        later: The record of each `validate` and `test` command, the latest first.
        heads: What the `Specialization` callback has kept of the best validation, or else of the latest.
        repeats: The runs of its other `--seeds` that have finished.
    """

    name: str
    record: RunRecord
    settings: dict[str, Any]
    curves: dict[str, Curve]
    evaluations: list[Evaluation] = field(default_factory=list)
    later: list[EvaluationRecord] = field(default_factory=list)
    heads: StepFile | None = None
    repeats: list["Run"] = field(default_factory=list)
    location: str = field(default="", repr=False)
    start_time: float = 0.0

    @property
    def step(self) -> int:
        """The latest step that was logged or saved."""
        last_logged_steps = [int(curve.steps[-1]) for curve in self.curves.values()]
        return max([self.record.step, *last_logged_steps])

    @property
    def part_names(self) -> list[str]:
        """The names of the parts of its data that have been scored, if it has parts."""
        return sorted({name for evaluation in self.evaluations for name in evaluation.part_examples})

    @property
    def best_metric(self) -> str | None:
        """The metric that picked the best checkpoint, if there is one yet."""
        return self.record.best["metric"] if self.record.best else None

    @property
    def best_scores(self) -> dict[str, float]:
        """All the validation and test scores of the best checkpoint."""
        record = self.record
        scores = self.validation_scores_at(record.best["step"]) if record.best else {}
        # In an older run's curves, a later `validate` may have replaced the run's own validation. Its verdict is right.
        scores |= record.validation_scores
        return scores | record.test_scores

    def read_file(self, name: str) -> bytes | None:
        """Return the content of a file in the run's folder, or None if there is no such file."""
        with read_errors_as_usage(self.name):
            files = RunFiles(self.location)
            return files.read(name) if files.exists(name) else None

    def validation_scores_at(self, step: int) -> dict[str, float]:
        """Return the scores of the validation at a step, without those of single attention heads."""
        return {
            name: curve.value_at(step)
            for name, curve in self.curves.items()
            if name.startswith("eval_") and "_head_" not in name and step in curve.steps
        }


class RunFiles:
    """The files in a local or remote run folder, by their names within it."""

    def __init__(self, folder: str) -> None:
        self._file_system, self.root = fsspec.url_to_fs(folder, use_listings_cache=False)

    def exists(self, name: str) -> bool:
        return self._file_system.exists(f"{self.root}/{name}")

    def read(self, name: str) -> bytes:
        return self._file_system.cat_file(f"{self.root}/{name}")

    def names_in(self, subfolder: str) -> list[str]:
        if not self.exists(subfolder):
            return []
        paths = self._file_system.ls(f"{self.root}/{subfolder}", detail=False)
        return [posixpath.basename(path) for path in paths]

    def file_names_in(self, subfolder: str) -> list[str]:
        """Return the names of a subfolder's own files, without the folders in it."""
        return [
            name for name in self.names_in(subfolder) if self._file_system.isfile(f"{self.root}/{subfolder}/{name}")
        ]

    def download(self, name: str, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file_system.get_file(f"{self.root}/{name}", str(path))


def _read_step_file(files: RunFiles, subfolder: str, run: Run) -> StepFile | None:
    """Read a subfolder's file for the best step, or else for the latest."""
    matches = [re.fullmatch(r"step-(\d+)\.json", name) for name in files.names_in(subfolder)]
    steps = [int(match[1]) for match in matches if match]
    if run.record.best and run.record.best["step"] in steps:
        chosen_step = run.record.best["step"]
    else:
        latest_step = run.step  # Files past it are left from before a rewind.
        chosen_step = max((step for step in steps if step <= latest_step), default=None)
    if chosen_step is None:
        return None
    return StepFile(chosen_step, json.loads(files.read(f"{subfolder}/step-{chosen_step}.json")))


def _read_examples(files: RunFiles, name: str) -> ScoredFile | None:
    try:
        return ScoredFile.read(files.read(f"{SAMPLES}/{name}.parquet"))
    except FileNotFoundError:  # The run is older than these files, or is live and has just found a better step.
        return None


def _read_part_examples(files: RunFiles, name: str, samples: dict[str, Any]) -> dict[str, ScoredFile]:
    part_names = (samples.get("verdict") or {}).get("parts", {})
    by_part = {part: _read_examples(files, name_for_part(name, part)) for part in part_names}
    return {part: examples for part, examples in by_part.items() if examples is not None}


def _read_later_records(files: RunFiles, run_record: RunRecord) -> list[EvaluationRecord]:
    """Read the records of the `validate` and `test` commands, the latest first."""
    records = []
    for name in files.names_in(EVALUATIONS):
        if not name.endswith(".json"):
            continue
        record = EvaluationRecord.parse(files.read(f"{EVALUATIONS}/{name}"))
        if record is not None and record.command != "predict" and record.name != run_record.test_evaluation:
            records.append(record)
    return sorted(records, key=lambda record: -record.time)


def _read_test(
    files: RunFiles, name: str, split: Split, best_step: int, record: EvaluationRecord | None = None
) -> Evaluation | None:
    """Read the samples of a test, if they exist and are of the best checkpoint."""
    if not files.exists(f"{SAMPLES}/{name}.json"):
        return None
    samples = json.loads(files.read(f"{SAMPLES}/{name}.json"))
    test = Evaluation(
        step=best_step,
        samples=samples,
        examples=_read_examples(files, name),
        split=split,
        record=record,
        part_examples=_read_part_examples(files, name, samples),
    )
    if test.verdict is None:
        return None
    # The test that ends a `fit` is always of the best checkpoint, though older runs have given it their last step.
    is_of_best_step = split == "test" or test.verdict.step == best_step
    return test if is_of_best_step else None


def _read_tests(files: RunFiles, run: Run, best_step: int) -> list[Evaluation]:
    """Read the tests of the best checkpoint: the one that ended the `fit`, and the latest of the others."""
    tests = []
    if run.record.test_scores:
        tests.append(_read_test(files, name="test", split="test", best_step=best_step))
    later_records = [record for record in run.later if record.command == "test"]
    # The record of an older release does not name its weights, so there the step has to do.
    if run.record.best_weights is not None:
        later_records = [record for record in later_records if record.weights == run.record.best_weights]
    for record in later_records[:_MAX_LATER_TESTS]:
        tests.append(_read_test(files, name=record.name, split="later test", best_step=best_step, record=record))
    # Older releases kept only the latest, under this name.
    tests.append(_read_test(files, name="later-test", split="later test", best_step=best_step))
    return [test for test in tests if test is not None]


def read_logs(folder: str, record: RunRecord, settings: dict[str, Any]) -> Run:
    """Read the metrics, samples and heat maps in a folder, for a run whose record and settings are known."""
    files = RunFiles(folder)
    metrics = files.read(METRICS) if files.exists(METRICS) else b""
    run = Run(
        name=without_secrets(posixpath.normpath(files.root)),
        record=record,
        settings=settings,
        curves=read_curves(metrics, f"{without_secrets(folder)}/{METRICS}"),
        location=folder,
        start_time=start_time(metrics),
    )
    run.heads = _read_step_file(files, SPECIALIZATION, run)
    run.later = _read_later_records(files, record)
    if record.best:
        run.evaluations = _read_tests(files, run, record.best["step"])
    validation = _read_step_file(files, SAMPLES, run)
    if validation is not None:
        name = f"step-{validation.step}"
        examples = _read_examples(files, name)
        part_examples = _read_part_examples(files, name, validation.content)
        run.evaluations.append(Evaluation(validation.step, validation.content, examples, part_examples=part_examples))
    return run


def _read_repeats(run: Run, locate: Callable[[str], str]) -> list[Run]:
    repeats = []
    for name in seed_folders(run.settings.get("seed_everything") or 0, run.settings.get("seeds") or 1).values():
        location = locate(name)
        if RunFiles(location).exists(RECORD) and RunFiles(location).exists(CONFIG):
            repeat = read_run(location)
            if repeat.record.finished and repeat.record.subrun_of == run.record.id:
                repeats.append(repeat)
    return repeats


def _inside(folder: str, name: str) -> str:
    """Return the path or the URL of a subfolder. A URL keeps its query at the end."""
    location, mark, query = folder.partition("?") if is_url(folder) else (folder, "", "")
    return f"{location.rstrip('/')}/{name}{mark}{query}"


@contextmanager
def read_errors_as_usage(name: str) -> Iterator[None]:
    """Turn whatever goes wrong in reading a run's files into one line."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:  # Each file system raises its own client's errors, and YAML and JSON theirs.
        reason = " ".join(str(error).split())
        raise UsageError(f"Cannot read the run in {name} ({type(error).__name__}: {reason[:200]}).") from None


def read_run(folder: str, locate: Callable[[str], str] | None = None) -> Run:
    """Read the run in a local folder or behind an fsspec URL. `locate` finds subfolders that are kept elsewhere."""
    name = without_secrets(folder)
    with read_errors_as_usage(name):
        files = RunFiles(folder)
        if not files.exists(CONFIG) or not files.exists(RECORD):
            raise UsageError(f"{name} is no run folder: it lacks {CONFIG} or {RECORD}. Give the --run_dir of a fit.")
        record = RunRecord.parse(files.read(RECORD), f"{name}/{RECORD}")
        settings = Settings(yaml.safe_load(files.read(CONFIG)))
        run = read_logs(folder, record, settings.flat)
        run.repeats = _read_repeats(run, locate or partial(_inside, folder))
        return run
