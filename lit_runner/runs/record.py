"""What `run.json` holds."""

import json
import os
import secrets
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, NotRequired, Self, TypedDict, cast

from lit_models.metrics.verdict import Verdict
from lit_models.score_text import score_text
from lit_runner.errors import UsageError

_FORMAT = 1
# The keys of `RunRecord.finished` that are not options of the module.
_NOT_MODULE_OPTIONS = ("step", "test", "keep_columns")


def new_run_id() -> str:
    """Return the id that a sweep's agent has chosen, or else a random one."""
    return os.environ.get("WANDB_RUN_ID") or secrets.token_hex(6)


@dataclass(frozen=True)
class Baseline:
    """How TF-IDF with a linear model does on the rows that a model was scored on.

    Attributes:
        score: The name of the score, such as `acc`.
        value: The value of that score for TF-IDF.
        model_is_behind: Whether the trained model does worse than TF-IDF.
        p_value: How often chance gives as large a gap between the two on these rows.
        rows: How many rows TF-IDF was trained on.
    """

    score: str
    value: float
    model_is_behind: bool
    p_value: float
    rows: int

    @property
    def is_clear(self) -> bool:
        """Whether the gap is more than chance."""
        return self.p_value < 0.05

    def __str__(self) -> str:
        if not self.is_clear:
            finding = "The gap to the model may be chance"
        else:
            finding = f"The model does {'worse' if self.model_is_behind else 'better'} on these examples"
        chance = "p < 0.001" if self.p_value < 0.001 else f"p = {self.p_value:.3f}"
        value = score_text(self.score, self.value)
        return f"TF-IDF with a linear model, from {self.rows:,} rows: {self.score} {value}. {finding} ({chance})."


class BestScore(TypedDict):
    """The score by which `best.ckpt` was chosen.

    Attributes:
        step: The step of that checkpoint.
        metric: The name of the score, such as `eval_acc`.
        value: The value of the score.
        interval: The low and the high end of its 95% interval, or null if it has none. The oldest runs lack this.
    """

    step: int
    metric: str
    value: float
    interval: NotRequired[list[float] | None]


class StoredVerdict(TypedDict, total=False):
    """The scores of one split, with their intervals and baselines. A run of an older release lacks some fields.

    Attributes:
        step: The step of the weights that were scored.
        examples: How many examples were scored.
        scores: The value of each score, by its logged name.
        intervals: The low and the high end of each score's 95% interval.
        baseline: A way to answer without a model, in words, such as always giving the most common class.
        baseline_scores: The scores that this way gets on the same examples.
        seen: How many of the examples are also in the training data, or belong to a group that is.
        groups: How many groups the examples belong to, or 0 if they have no groups.
        unseen_groups: How many groups there are among the examples that `seen` does not count.
        folds: How many folds have predicted the examples, or 0 if one model has.
        shown_first: The names of the scores that are shown before the one that picks the best checkpoint.
        parts: For data with several parts, these same fields for each part.
        unknown_labels: The labels in the split that the model has no output for.
    """

    step: int
    examples: int
    scores: dict[str, float]
    intervals: dict[str, list[float]]
    baseline: str | None
    baseline_scores: dict[str, float]
    seen: int
    groups: int
    unseen_groups: int
    folds: int
    shown_first: list[str]
    parts: dict[str, dict[str, Any]]
    unknown_labels: list[str]


class CrossValidation(TypedDict):
    """The score of all the folds' predictions together.

    Attributes:
        metric: The name of the score, such as `eval_acc`.
        value: The value of the score.
        interval: The low and the high end of its approximate 95% interval, or null if it has none.
        folds: The number of folds.
    """

    metric: str
    value: float
    interval: list[float] | None
    folds: int


class SeedScores(TypedDict):
    """The scores of a run that was repeated with several seeds.

    Attributes:
        metric: The name of the score. It is a test score if there is test data.
        values: The score of each seed, beginning with that of the saved model.
        mean: The mean of the values.
        sd: Their standard deviation.
    """

    metric: str
    values: list[float]
    mean: float
    sd: float


def describe_seeds(seeds: SeedScores) -> str:
    """Return the scores of several seeds as a sentence."""
    metric = seeds["metric"]
    values = ", ".join(score_text(metric, value) for value in seeds["values"])
    return (
        f"Over {len(seeds['values'])} seeds, {metric} has a mean of {score_text(metric, seeds['mean'])} and a standard "
        f"deviation of {score_text(metric, seeds['sd'])} ({values}). The saved model is the first seed's."
    )


class Trial(TypedDict):
    """One trial of `tune`.

    Attributes:
        values: The values of the searched options, by the names of their flags.
        state: How the trial has ended, or `running`. A `pruned` one was stopped early, because it was behind.
        metric: The name of its score.
        score: Its validation score. It is null while the trial runs, and if it has diverged.
        loss: The validation loss that went with that score. It decides a tie.
        curve: For each validation, how many tenths of the run were done, and the score.
        seconds: How long the trial took.
    """

    values: dict[str, Any]
    state: Literal["running", "finished", "pruned", "diverged"]
    metric: str | None
    score: float | None
    loss: float | None
    curve: list[list[float]]
    seconds: float


class SearchStart(TypedDict):
    """What a search began with, for the options that its `config.yaml` has other values for.

    Attributes:
        values: Their values before anything was chosen or searched, by the names of their flags.
        given: Those of them that the user had set.
        plain: What a plain run takes for the others.
        written: Their values in each `config.yaml` that the search has written: the first, and each winner's.
    """

    values: dict[str, Any]
    given: list[str]
    plain: dict[str, Any]
    written: list[dict[str, Any]]


class Tuning(TypedDict):
    """The search that `tune` has made in a folder. Trial 0 has the defaults.

    Attributes:
        id: Names the search. Its trials' ids follow from it.
        digest: A hash of the settings and the data that it began with.
        space: The values to try, laid out as in the file of `--space`.
        metric: The name of the score by which the trials are compared.
        mode: Whether the `min` or the `max` of that score is best.
        trials: The trials, in the order in which they were trained.
        winner: The trial whose values the folder's own run has, once the search has ended.
        settled: The values that the folder's own run then has for the searched options and the open ones.
        finding: Whether the best trial is really better than the defaults, in words.
        best: The trial with the best score, which the finding is about. In older searches that is the winner.
        is_checked: Whether the finding rests on runs with fresh seeds.
        start: Lets the folder's own `config.yaml` continue the search. An older record lacks it.
    """

    id: str
    digest: str
    space: dict[str, Any]
    metric: str
    mode: str
    trials: list[Trial]
    winner: int | None
    settled: dict[str, Any]
    finding: str | None
    best: NotRequired[int]
    is_checked: bool
    start: NotRequired[SearchStart]


@dataclass
class RunRecord:
    """The state and the results of a run, as its `run.json` holds them.

    Attributes:
        id: The run's id, which stays the same when the run continues. W&B knows the run by it. In a W&B sweep, the
            sweep's agent chooses it.
        origin: For a run that began from another run's checkpoint, that run's id and step, as `ID@STEP`. Otherwise it
            is null.
        step: The number of optimiser steps that `last.ckpt` has done.
        finished: It is null until the run has finished. Then it has the last `step`, and what the model folder and the
            test were made with: a hash of the `test` rows, `keep_columns`, and options such as `num_beams`.
        total_steps: The step at which the run is to end. It is null if only a time limit ends the run.
        best: The score by which `best.ckpt` was chosen: its `step`, `metric`, `value` and 95% `interval`. It is null
            until there is such a score.
        test_scores: The scores of `best.ckpt` on the test data, by name. It is empty until the run has finished, and
            in a run without test data.
        examples: The number of examples in each split.
        warnings: The warnings from reading the data.
        revision: The commit of the base model on the Hugging Face hub. It is null for a base model in a local folder.
        verdicts: All the scores of `best.ckpt`, with their 95% intervals and the scores of a trivial baseline. Those
            of the validation are under `val`, and those of the test under `test`.
        best_weights: A short hash of the weights in `best.ckpt`. The records in `evaluations/` name their weights by
            the same hash.
        test_evaluation: The name of the record in `evaluations/` that describes the test at the end of the run.
        model_hashes: The SHA-256 of each file of weights that the run has written to `model/`.
        reasons: The settings that `fit` has chosen for the run, each in a sentence with its reason. It is null in a
            run of an older release, which chose nothing.
        baselines: How TF-IDF with a linear model does on the same rows, under `val` and `test`. It is empty until the
            run has finished, and for a task that has no such baseline.
        diagnosis: Sentences on what has gone wrong with the finished run, and what to try next. It is empty for a
            good run.
        cross_validation: The score of all the folds' predictions together: its `metric`, `value` and 95% `interval`,
            and the number of `folds`. It is null in a run without folds.
        seeds: The score of each seed: the `metric`, its `values`, their `mean` and their standard deviation `sd`. It
            is null in a run with one seed.
        tuning: The search that `tune` has made in this folder, with its `trials`, its `winner` and its `finding`. It
            is null if there was no search.
        subrun_of: For a fold, a further seed or a trial, the id of the run or the search that it belongs to.
            Otherwise it is null.
        study_data: A hash of the rows that the run's folds or further seeds train on, by which a change of the data is
            noticed. It is null until one of them has saved a step.
        format: The version of the run folder's format.
    """

    id: str = field(default_factory=new_run_id)
    origin: str | None = None
    step: int = 0
    finished: dict[str, Any] | None = None
    total_steps: int | None = None
    best: BestScore | None = None
    test_scores: dict[str, float] = field(default_factory=dict)
    examples: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    revision: str | None = None
    verdicts: dict[str, StoredVerdict] = field(default_factory=dict)
    best_weights: str | None = None
    test_evaluation: str | None = None
    model_hashes: dict[str, str] = field(default_factory=dict)
    reasons: list[str] | None = None
    baselines: dict[str, dict[str, Any]] = field(default_factory=dict)
    diagnosis: list[str] = field(default_factory=list)
    cross_validation: CrossValidation | None = None
    seeds: SeedScores | None = None
    tuning: Tuning | None = None
    subrun_of: str | None = None
    study_data: str | None = None
    format: int = _FORMAT

    @property
    def is_tuned(self) -> bool:
        """Whether a search has chosen other settings than the defaults."""
        return self.tuning is not None and bool(self.tuning["winner"])

    @property
    def progress(self) -> tuple[int, int]:
        """How far the folder has come: the trials that its search has begun, and then the step of its own run."""
        return len(self.tuning["trials"]) if self.tuning else 0, self.step

    def verdict(self, split: str) -> Verdict | None:
        """Return the scores of "val" or of "test" with their intervals, if that split was scored."""
        return Verdict(**self.verdicts[split]) if split in self.verdicts else None

    def set_verdict(self, split: str, verdict: Verdict | None) -> None:
        """Store the verdict of "val" or of "test". None removes it."""
        self.verdicts.pop(split, None)
        if verdict is not None:
            self.verdicts[split] = cast(StoredVerdict, asdict(verdict))

    @property
    def validation_scores(self) -> dict[str, float]:
        """All the scores of the best validation, by their logged names."""
        verdict = self.verdict("val")
        return {} if verdict is None else verdict.scores

    def baseline(self, split: str) -> Baseline | None:
        """Return how TF-IDF has done on "val" or on "test", if it was tried."""
        return Baseline(**self.baselines[split]) if split in self.baselines else None

    @property
    def answering_options(self) -> dict[str, Any]:
        """The module's options, such as `num_beams`, that a finished run's model folder was made with."""
        made_from = self.finished or {}
        options = {name: value for name, value in made_from.items() if name not in _NOT_MODULE_OPTIONS}
        if self.model_hashes:
            return options
        # An older release, which stored no hashes, also noted the options of other tasks, as null.
        return {name: value for name, value in options.items() if value}

    @classmethod
    def parse(cls, text: bytes, name: object) -> Self:
        """Read the text of a `run.json`. Messages call the file by `name`."""
        try:
            stored = json.loads(text)
            is_from_later_release = stored["format"] > _FORMAT
        except (ValueError, TypeError, KeyError):
            raise UsageError(
                f"{name} is damaged. Delete it: the run continues from its checkpoints without it."
            ) from None
        if is_from_later_release:
            raise UsageError(f"{name} is from a later lit-text. Upgrade to use this run folder.")
        # A later release may add fields within one format. This one can do without them.
        known_keys = {known.name for known in fields(cls)}
        return cls(**{key: value for key, value in stored.items() if key in known_keys})
