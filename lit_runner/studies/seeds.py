"""Repeats a run with other seeds, to show how much of its score is luck."""

import math

import numpy as np

from lit_models.metrics.verdict import UNSEEN
from lit_models.score_text import score_text
from lit_runner.errors import UsageError
from lit_runner.fitting.run import Fit
from lit_runner.runs.folder import seed_folders
from lit_runner.runs.record import RunRecord
from lit_runner.studies import folds
from lit_runner.studies.subruns import Study, Subrun


def require_possible(fit: Fit) -> None:
    """Raise if the run's other seeds could not be trained as it is."""
    if fit.parts.seeds > 1 and fit.record.origin:
        raise UsageError(
            "--seeds repeats a run from its start, and this one goes on from another run's checkpoint. "
            "Leave it out, or train from that run's model folder with --model.pretrained."
        )


def are_complete(fit: Fit) -> bool:
    """Return whether a finished run has as many seeds as are asked for now."""
    finished = fit.record.seeds
    return fit.parts.seeds <= (len(finished["values"]) if finished else 1)


def _leading_score(record: RunRecord) -> tuple[str, float]:
    """Return the name and the value of a run's fairest score: that of the test, or else that of its best step."""
    if record.best is None:
        return "train_loss", math.nan
    test_metric = record.best["metric"].removesuffix(UNSEEN).replace("eval_", "test_", 1)
    for name in (test_metric + UNSEEN, test_metric):
        if name in record.test_scores:
            return name, record.test_scores[name]
    if "test_loss" in record.test_scores:
        return "test_loss", record.test_scores["test_loss"]
    return record.best["metric"], record.best["value"]


def train_others(study: Study) -> list[RunRecord]:
    """Train all seeds but the first, each with its own folds if the study has any. Return their records."""
    parts = study.fit.parts
    records = []
    for seed, name in seed_folders(parts.run_config.values.seed_everything, parts.seeds).items():
        config = study.settled_config().with_changes({"seed_everything": seed})
        subrun = Subrun(name, title=f"seed {seed}", config=config, tests=True)
        record = study.train(subrun, lambda fit: folds.train(Study(fit, study.progress)))
        metric, value = _leading_score(record)
        study.progress.note(f"Seed {seed}: {metric} {score_text(metric, value)}")
        records.append(record)
    return records


def summarise(first: RunRecord, others: list[RunRecord]) -> None:
    """Put the scores of all seeds into the first one's record."""
    metric, _ = _leading_score(first)
    values = [_leading_score(record)[1] for record in (first, *others)]
    mean = float(np.mean(values))
    deviation = float(np.std(values, ddof=1))
    first.seeds = {"metric": metric, "values": values, "mean": mean, "sd": deviation}
