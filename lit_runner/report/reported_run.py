"""A run as a report knows it: its record, its curves and its evaluations."""

import os
from dataclasses import dataclass, field
from typing import Any, Literal

from callbacks.scored_file import ScoredFile
from lit_models.metrics.verdict import Verdict
from lit_runner.report.curves import Curve
from lit_runner.report.run_files import RunFiles, read_errors_as_usage
from lit_runner.runs.evaluations import EvaluationRecord
from lit_runner.runs.record import RunRecord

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
