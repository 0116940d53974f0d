"""One module's validations and tests. Each gathers a table, may calibrate the model by it, and scores it."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from lightning import Trainer
from torch import Tensor

from datamodules.batch import IGNORE, Batch
from lit_models.handlers.records import Record
from lit_models.metrics import judging
from lit_models.metrics.loss import LossScorer
from lit_models.metrics.scored import Scored
from lit_models.metrics.scorer import Scorer
from lit_models.metrics.sums import collect_scores
from lit_models.metrics.table import BatchOutputs, ExampleNote, TableBuilder
from lit_models.metrics.verdict import UNSEEN, Verdict

log = logging.getLogger(__name__)


def is_real_evaluation(trainer: Trainer) -> bool:
    """Return False during a sanity check, unless that covers the whole split, which makes it a validation."""
    return not trainer.sanity_checking or math.isinf(trainer.num_sanity_val_steps)


def is_fit_validation(trainer: Trainer) -> bool:
    """Return whether a `fit` is validating. Only then is a threshold or a temperature chosen."""
    return trainer.state.fn == "fit" and is_real_evaluation(trainer)


def _label_count(batch: Batch) -> Tensor:
    """Count the labels that a loss is summed over. An example's own `label` is one, whatever its shape."""
    assert batch.labels is not None
    labels = batch.labels.cpu()
    if batch.targets is None and batch.labelled is None:
        labels = labels.reshape(len(labels), -1)[:, 0]
    if labels.is_floating_point():
        return (~labels.isnan()).sum()
    return (labels != IGNORE).sum()


class Evaluation:
    """Keeps the state of the evaluation under way, and the results of the latest one.

    Args:
        metrics: The module's `eval_metrics`.
        modes: For each score of the task, whether its "min" or its "max" is best.

    Attributes:
        shows_samples: Whether a callback wants the predictions of each validation.
        keeps_raw_table: Whether a callback wants `raw_table`.
        raw_table: The table of the latest evaluation before it was calibrated, with all logits. Folds pool these.
        scorer: The scorer of the evaluation under way, or of the latest one.
        scored: The table of the latest evaluation.
        verdict: Its scores, with their intervals and baselines.
        scored_parts: If its examples are of several parts, the table of each by its own task's scorer.
    """

    def __init__(self, metrics: Any, modes: Mapping[str, str]) -> None:
        self.shows_samples = False
        self.keeps_raw_table = False
        self.raw_table: Scored | None = None
        self.scorer: Scorer = LossScorer()
        self.scored: Scored | None = None
        self.verdict: Verdict | None = None
        self.scored_parts: dict[str, Scored] = {}
        self._metrics = metrics
        self._modes = modes
        self._stage = "eval"
        self._table = TableBuilder(self.scorer, scores_copying=False)
        self._copying_baselines: dict[str, dict[str, dict[str, float]]] = {}
        self._has_shown_signature = False
        self._validated_step = -1
        self._validation: tuple[dict[str, float], Verdict | None] = ({}, None)

    def score_modes(self) -> Mapping[str, str]:
        """Return for each score of the task whether its "min" or its "max" is best."""
        return self._modes

    def mode_of(self, metric: str) -> str | None:
        """Return whether the "min" or the "max" of a logged score is best, if the task or the metric's class says."""
        name = metric.removesuffix(UNSEEN).partition("_")[2]
        if name in ("loss", "epoch_loss") or name.startswith("specialization_"):
            return "min"
        if name in self.score_modes():
            return self.score_modes()[name]
        if name not in self._metrics or self._metrics[name].higher_is_better is None:
            return None
        return "max" if self._metrics[name].higher_is_better else "min"

    def forget_data(self) -> None:
        """Drop the baselines that are remembered, since the next evaluation may be of other data."""
        self._copying_baselines = {}

    def forget_run(self) -> None:
        """Drop all results, before a new run."""
        self.scored = None
        self.verdict = None
        self._validated_step = -1

    # One evaluation.

    def begin(self, stage: str, scorer: Scorer) -> None:
        """Start an evaluation whose scores will be named after `stage`. The one before may have been interrupted."""
        self._stage = stage
        self.scorer = scorer
        self.scored = None
        self.verdict = None
        # Copying the input scores the same at each validation, so it is scored once.
        needs_copying = stage not in self._copying_baselines or self.keeps_raw_table
        scores_copying = scorer.copies_input and needs_copying
        self._table = TableBuilder(scorer, scores_copying, keeps_all_logits=self.keeps_raw_table)
        for metric in self._metrics.values():
            metric.reset()

    @property
    def needs_records(self) -> bool:
        """Whether `add` must be given the records of each batch."""
        return self._table.reads_records

    @property
    def notes(self) -> dict[int, ExampleNote]:
        """What is known of each example of the latest batch beside its record, by its index."""
        return self._table.notes

    @property
    def seen_indices(self) -> set[int]:
        """The examples of the latest batch that are also in the training data."""
        return self._table.seen_indices

    def add(self, batch: Batch, evaluated: BatchOutputs, records: Sequence[Record]) -> None:
        """Add a batch to the loss and to the table."""
        parts = (batch, *batch.overflow)
        label_count = sum(_label_count(part) for part in parts if part.labels is not None)
        self._metrics["loss"].update(evaluated.loss_sum, label_count)
        self._table.add(batch, evaluated, records)

    def end(self, trainer: Trainer, step: int, calibrate: Callable[[Scored], Scored]) -> dict[str, float] | None:
        """Return the scores over all devices, by their logged names.

        It returns None if nothing was added, as when a user's own step has logged its own scores.
        """
        if not any(metric.update_called for metric in self._metrics.values()):
            return None
        metric_scores = collect_scores(self._metrics, trainer.strategy)
        scored = self._table.gather(trainer)
        self._table = TableBuilder(self.scorer, scores_copying=False)
        if scored is None:
            scores = {f"{self._stage}_{name}": value for name, value in metric_scores.items()}
        else:
            self._show_signature(trainer)
            if self.keeps_raw_table:
                self.raw_table = replace(scored, columns=dict(scored.columns))
            if is_fit_validation(trainer):
                scored = calibrate(scored)
            baselines = self._baselines(scored, is_whole_split=is_real_evaluation(trainer))
            self.verdict = judging.judge(scored, self._stage, step, metric_scores, baselines)
            scored.columns.pop("copied", None)
            scored.logits = {}
            self.scorer = scored.scorer
            self.scored = scored
            scores = dict(self.verdict.scores)
        if is_fit_validation(trainer):
            self.remember_validation(trainer.global_step, scores, self.verdict)
        return scores

    def _baselines(self, scored: Scored, is_whole_split: bool) -> dict[str, dict[str, float]]:
        remembered = self._copying_baselines.get(self._stage, {})
        baselines = {}
        for suffix, part in judging.parts_to_score(scored).items():
            baselines[suffix] = judging.baseline_scores(part) or remembered.get(suffix, {})
        if scored.scorer.copies_input and is_whole_split:
            self._copying_baselines[self._stage] = baselines
        return baselines

    def _show_signature(self, trainer: Trainer) -> None:
        signature = self.scorer.signature()
        if signature and trainer.is_global_zero and not self._has_shown_signature:
            log.info("%s", signature)
            self._has_shown_signature = True

    # What a checkpoint keeps.

    def remember_validation(self, step: int, scores: dict[str, float], verdict: Verdict | None) -> None:
        """Keep the results of a `fit`'s validation after `step`."""
        self._validated_step = step
        self._validation = (scores, verdict)

    def adopt_validation(self, scored: Scored, verdict: Verdict) -> None:
        """Take results that were found elsewhere, as by folds, for those of a `fit`'s validation."""
        self.scorer = scored.scorer
        self.scored = scored
        self.verdict = verdict
        self.remember_validation(verdict.step, dict(verdict.scores), verdict)

    def validation_at(self, step: int) -> tuple[dict[str, float], Verdict | None]:
        """Return the scores and the verdict of a `fit`'s validation after `step`. They are empty if it has had none."""
        if step == self._validated_step:
            return self._validation
        return {}, None
