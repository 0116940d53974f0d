"""Joins the folds' predictions, and makes them the validation of the run that trains on all rows."""

from dataclasses import asdict
from typing import Any, cast

import numpy as np
import torch
from lightning import Callback, Trainer

from callbacks import Samples
from callbacks.record_files import RecordFile
from callbacks.sample_records import RatedRecord
from lit_models import EncoderModule, TextModule
from lit_models.metrics import judging
from lit_models.metrics.scored import Scored
from lit_models.metrics.verdict import UNSEEN, Verdict
from lit_runner.fitting import word_baseline
from lit_runner.fitting.run import Fit
from lit_runner.runs.folder import CV_PREDICTIONS
from lit_runner.studies.fold_files import FoldResults

_NOT_IN_A_TABLE = ("label", "logits", "words", "word_rows")


def pool(folds: list[FoldResults], fold_of_row: np.ndarray) -> FoldResults:
    """Join the folds in the order of the training source. The scores are their means, weighted by their rows."""
    # The folds hold the rows that are in any fold, sorted by their fold. This undoes that sorting.
    order = fold_of_row[fold_of_row > 0].argsort(kind="stable").argsort()
    records = [record for fold in folds for record in fold.records]
    if len(order) != len(records):  # A user's encoder may make several examples of a row, or none.
        order = np.arange(len(records))

    columns = {}
    for name in dict.fromkeys(name for fold in folds for name in fold.columns):
        if name == "group":  # A fold in which no row has a group lacks the column.
            parts = [fold.columns.get(name, np.zeros(len(fold.records), np.uint64)) for fold in folds]
            columns[name] = np.concatenate(parts)[order]
        elif all(name in fold.columns for fold in folds):
            columns[name] = np.concatenate([fold.columns[name] for fold in folds])[order]
    columns["index"] = np.arange(len(records))

    sizes = [len(fold.records) for fold in folds]
    scores = {}
    for name in folds[0].scores:
        if all(name in fold.scores for fold in folds):
            scores[name] = float(np.average([fold.scores[name] for fold in folds], weights=sizes))
    marks = [fold.marked.get(index) for fold in folds for index in range(len(fold.records))]
    marked = {index: marks[position] for index, position in enumerate(order) if marks[position]}
    return FoldResults([records[position] for position in order], columns, scores, marked)


def _table(module: TextModule, pooled: FoldResults) -> Scored:
    columns = {name: values for name, values in pooled.columns.items() if name not in _NOT_IN_A_TABLE}
    logits = {}
    if "logits" in pooled.columns:
        logits = dict(enumerate(zip(pooled.columns["label"].tolist(), pooled.columns["logits"], strict=True)))
    return Scored(module.example_scorer(), columns, logits)


def _verdict(module: TextModule, scored: Scored, mean_scores: dict[str, float], step: int) -> Verdict:
    """Score the pooled table. What cannot be computed from it, such as a user's own metric, is the folds' mean."""
    own_metrics = [name for name in module.eval_metrics if name != "loss" and f"eval_{name}" in mean_scores]
    metric_scores = {name: mean_scores[f"eval_{name}"] for name in own_metrics}
    baselines = {suffix: judging.baseline_scores(part) for suffix, part in judging.parts_to_score(scored).items()}
    verdict = judging.judge(scored, "eval", step, metric_scores, baselines)
    for name, value in mean_scores.items():
        if not name.endswith(UNSEEN):
            verdict.scores.setdefault(name, value)
    return verdict


def _restated_records(module: TextModule, scored: Scored, pooled: FoldResults) -> list[dict[str, Any]]:
    """Return the folds' records with the temperature or the threshold that was chosen on all of them."""
    records: list[Any] = [dict(scored.scorer.restated(cast(Any, record))) for record in pooled.records]
    if "logits" in pooled.columns and isinstance(module, EncoderModule):
        handler = module.handler
        outputs = module.head.served_outputs(torch.from_numpy(pooled.columns["logits"]))
        for record, row, label_probability in zip(records, outputs, scored.columns["label_probability"], strict=True):
            answer = handler.record(row)
            record |= {name: value for name, value in answer.items() if name in ("probability", "probabilities")}
            record["label_probability"] = float(label_probability)
    return records


class PooledValidation(Callback):
    """At the end of training, calibrates the model by the folds' predictions, and saves it with their scores."""

    def __init__(self, fit: Fit, pooled: FoldResults) -> None:
        self._fit = fit
        self._pooled = pooled
        self._is_done = False

    def on_train_end(self, trainer: Trainer, pl_module: TextModule) -> None:
        self.apply_unless_done()

    def apply_unless_done(self) -> None:
        """Call this after training too: Lightning calls no hook in a run that is continued from its last step."""
        if self._is_done:
            return
        self._is_done = True
        fit = self._fit
        module = fit.parts.model
        step = fit.trainer.global_step
        scored = module.calibrate(_table(module, self._pooled))
        verdict = _verdict(module, scored, self._pooled.scores, step)
        verdict.folds = fit.parts.folds
        scored.columns.pop("copied", None)
        scored.logits = {}

        _, saved_verdict = module.evaluation.validation_at(step)
        module.evaluation.adopt_validation(scored, verdict)
        fit.ranks.first(lambda: self._note_in_record(scored, verdict))
        if verdict != saved_verdict:
            module.steps.report(fit.trainer, verdict.scores)
            fit.ranks.first(lambda: self._write_predictions(scored))
            fit.parts.checkpoint.rank_validation(fit.trainer)

    def _note_in_record(self, scored: Scored, verdict: Verdict) -> None:
        record = self._fit.record
        metric = verdict.headline(str(self._fit.parts.checkpoint.monitor))
        record.cross_validation = {
            "metric": metric,
            "value": verdict.scores[metric],
            "interval": verdict.intervals.get(metric),
            "folds": verdict.folds,
        }
        columns = self._pooled.columns
        if "words" in columns:
            comparison = word_baseline.compare(scored, columns["words"], rows=round(columns["word_rows"].mean()))
            if comparison is not None:
                record.baselines["val"] = asdict(comparison)

    def _write_predictions(self, scored: Scored) -> None:
        """Write each row's prediction, and the samples that the report shows."""
        trainer = self._fit.trainer
        module = self._fit.parts.model
        records = _restated_records(module, scored, self._pooled)
        file = RecordFile(self._fit.folder / CV_PREDICTIONS)
        for record in records:
            file.add(record)
        file.finish()

        rated = []
        for index, record in enumerate(records):
            score = scored.scorer.example_score(cast(RatedRecord, record))
            rated.append(cast(RatedRecord, record | {"index": index, "score": score}))
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(callback, Samples):
                kept = callback.new_records(module, len(rated))
                kept.add(rated, seen_indices=set(np.flatnonzero(scored.seen).tolist()))
                kept.marked = self._pooled.marked
                callback.show(trainer, module, kept)
