"""Compares what an export makes of a run's validation data with what its original does."""

import logging
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, cast

import numpy as np
import torch

from datamodules import TextDataModule
from datamodules.batching.loader import StepLoader
from datamodules.encoding.template import Filled
from datamodules.encoding.words import Worded
from datamodules.mixed_splits import parts_of
from lit_models import TextModule
from lit_models.handlers.parts import ForPart
from lit_models.handlers.predictor import Predictor
from lit_models.handlers.records import Record
from lit_models.metrics.loss import LossScorer
from lit_models.score_text import score_text
from lit_models.training.predicting import full_records


@dataclass
class Trial:
    """Holds one folder's predictions and scores on the data. `megabytes` is the size of its weights."""

    predictions: list[Any]
    scores: dict[str, float]
    texts_per_second: float
    megabytes: float


class ScoreDrop(NamedTuple):
    """How much of a score an export has lost. A point is 0.01, one of BLEU's 100, or 1% of an error."""

    points: float
    score: str


def _filled_templates(data: TextDataModule, loader: StepLoader) -> dict[str, str]:
    """Return the loader's long inputs with the fields that a template has built them from, by their plain text.

    Each window repeats the question and the template's words, so the handler has to know where those are. A run with
    folds is checked on its training rows, for which the cache does not have that. So the files are read again.
    """
    filled: dict[str, str] = {}
    for part in parts_of(data).values():
        has_long_inputs = "val" in part.splits and part.splits["val"].summary.long_inputs > 0
        if not has_long_inputs or not part.read_settings.options.template:
            continue
        texts = {example.text for batch in loader for example in batch.examples}
        for row in part.entries.read_rows("val" if part.sources.has("val") else "train"):
            if isinstance(row.input, Filled) and row.input in texts:
                filled[str(row.input)] = row.input
    return filled


@torch.no_grad()
def _labelled_records(module: TextModule, data: TextDataModule) -> list[Record]:
    """Return each validation example's input and target, in the form that its task's records have."""
    loader = data.val_dataloader()
    assert isinstance(loader, StepLoader)
    filled = _filled_templates(data, loader)
    labelled = []
    for batch in loader:
        if all(example.references for example in batch.examples):
            records = [cast(Record, example.as_text()) for example in batch.examples]
        else:  # Only the module can spell the targets.
            outputs = module.eval().evaluate_batch(batch).outputs
            records = full_records(batch, module.predict(batch, outputs))
        for example, record in zip(batch.examples, records, strict=True):
            if example.text in filled:
                record["input"] = filled[example.text]
            if example.word_spans is not None:  # The handler must not split the text into other words.
                record["input"] = Worded.of(example.text, example.word_spans.tolist())
            if example.part:
                record["input"] = ForPart.of(record["input"], example.part)
        labelled += records
    return labelled


@contextmanager
def _predictor_warnings(shown_if: Callable[[logging.LogRecord], bool]) -> Iterator[None]:
    """Filter what a predictor logs about its texts."""
    logger = logging.getLogger(Predictor.__module__)
    logger.addFilter(shown_if)
    try:
        yield
    finally:
        logger.removeFilter(shown_if)


class Check:
    """Scores model folders of one module through their handlers, as an endpoint would answer.

    Args:
        module: Gives the scorer and the targets.
        data: Its validation rows are the ones to score on.
        cross_validated: For a model that has trained on those rows, the scores of its folds. It knows the rows' labels
            by heart, so the predictions of the first folder that is tried take the labels' place.
    """

    def __init__(
        self, module: TextModule, data: TextDataModule, cross_validated: dict[str, float] | None = None
    ) -> None:
        self._cross_validated = cross_validated
        self._needs_targets = cross_validated is not None
        self._scorer = module.example_scorer() or LossScorer()
        self._labelled = _labelled_records(module, data)
        self.texts = [(record["input"], record.get("pair")) for record in self._labelled]
        self._shown_warnings: set[str] = set()

    def _is_new_warning(self, record: logging.LogRecord) -> bool:
        """Let each warning through once. Every folder is given the same texts, and would say the same of them."""
        is_new = record.getMessage() not in self._shown_warnings
        self._shown_warnings.add(record.getMessage())
        return is_new

    def _scores(self, records: list[Record]) -> dict[str, float]:
        if isinstance(self._scorer, LossScorer):  # A folder gives predictions, and no loss.
            return {"eval_closeness": fmean(map(self._scorer.example_score, records))}
        totals = self._scorer.totals(self._scorer.numbers_of(records))
        scores = {f"eval_{name}": totals[name] for name in self._scorer.names}
        for name, own_error in (self._cross_validated or {}).items():
            if name in scores and name.removeprefix("eval_") in self._scorer.errors:
                # The export's deviation comes on top of the model's own error, and is independent of it.
                scores[name] = math.hypot(own_error, scores[name])
        return scores

    def _take_for_targets(self, predicted: list[Record]) -> None:
        for labelled, record in zip(self._labelled, predicted, strict=True):
            labelled.pop("targets", None)
            labelled["target"] = record["prediction"]
            if "entities" in record:
                labelled["target_entities"] = record["entities"]
        self._needs_targets = False

    def trial(self, predictor: Predictor, weights: list[Path]) -> Trial:
        """Predict for the data with one folder. `weights` are its files that count for its size."""
        with _predictor_warnings(shown_if=lambda record: False):
            predictor.run(self.texts[:2])  # The first call pays for what an engine sets up.
        start = time.perf_counter()
        with _predictor_warnings(shown_if=self._is_new_warning):
            predicted = predictor.records(self.texts)
        seconds = time.perf_counter() - start
        if self._needs_targets:
            self._take_for_targets(predicted)
        records = [labelled | record for labelled, record in zip(self._labelled, predicted, strict=True)]
        return Trial(
            predictions=[record["prediction"] for record in predicted],
            scores=self._scores(records),
            texts_per_second=len(predicted) / seconds,
            megabytes=sum(path.stat().st_size for path in weights) / 1e6,
        )

    def worst_drop(self, before: Trial, after: Trial) -> ScoreDrop:
        """Return the score that has lost the most points."""
        drops = []
        for name, old in before.scores.items():
            new = after.scores[name]
            if name.removeprefix("eval_") in self._scorer.errors:
                points = 100 * (new - old) / max(old, sys.float_info.min)
            else:
                points = (old - new) / self._scorer.point
            drops.append(ScoreDrop(points if np.isfinite(points) else np.inf, name))
        return max(drops)


def _is_same(old: Any, new: Any) -> bool:
    """Return whether two predictions agree. Numbers count as the same if they do to three digits."""
    if isinstance(old, float):
        return bool(np.isclose(old, new, rtol=1e-3, atol=0))
    return old == new


def _three_digits(value: float) -> float:
    return float(f"{value:.3g}")


def summary(before: Trial, after: Trial) -> dict[str, Any]:
    """Return the "check" of an engine's `lit_text.json`."""
    return {
        "before": before.scores,
        "after": after.scores,
        "examples": len(before.predictions),
        "same_predictions": sum(map(_is_same, before.predictions, after.predictions)),
        "texts_per_second": {
            "before": _three_digits(before.texts_per_second),
            "after": _three_digits(after.texts_per_second),
        },
        "megabytes": {"before": _three_digits(before.megabytes), "after": _three_digits(after.megabytes)},
    }


def table(check: dict[str, Any]) -> str:
    """Lay a `summary` out for people to read."""
    rows = [("", "original", "export")]
    for name, old in check["before"].items():
        rows.append((name, score_text(name, old), score_text(name, check["after"][name])))
    for name in ("texts_per_second", "megabytes"):
        rows.append((name.replace("_", " "), f"{check[name]['before']:,g}", f"{check[name]['after']:,g}"))
    lines = [f"{name:<24}{original:>10}{export:>10}" for name, original, export in rows]
    lines.append(f"{check['same_predictions']:,} of {check['examples']:,} predictions are the same.")
    return "\n".join(lines)
