"""Reads a run folder for a report. The run may be live, and is not touched."""

import json
import posixpath
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import yaml

from callbacks.scored_file import ScoredFile, name_for_part
from datamodules.sources.remote import is_url, without_secrets
from lit_runner.errors import UsageError
from lit_runner.report.curves import read_curves, start_time
from lit_runner.report.reported_run import Evaluation, Run, Split, StepFile
from lit_runner.report.run_files import RunFiles, read_errors_as_usage
from lit_runner.runs.evaluations import EvaluationRecord
from lit_runner.runs.folder import CONFIG, EVALUATIONS, METRICS, RECORD, SAMPLES, SPECIALIZATION, seed_folders
from lit_runner.runs.record import RunRecord
from lit_runner.runs.settings import Settings

_MAX_LATER_TESTS = 5


def _read_step_file(files: RunFiles, subfolder: str, run: Run) -> StepFile | None:
    """Read a subfolder's file for the best step, or else for the latest."""
    matches = [re.fullmatch(r"step-(\d+)\.json", name) for name in files.names_in(subfolder)]
    steps = [int(match[1]) for match in matches if match]
    chosen_step: int | None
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
