"""What an export makes of a run's validation data, beside what its original does."""

import time
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from datamodules import TextDataModule
from datamodules.batching.loader import StepLoader
from datamodules.encoding.words import Worded
from lit_models import TextModule
from lit_models.task import Prediction, records
from lit_runner.deploy.inference import Predictor


@dataclass
class Trial:
    """One folder's predictions and scores, its texts a second, and the size of its weights."""

    predictions: list[Any]
    scores: dict[str, float]
    speed: float
    megabytes: float


@torch.no_grad()
def _labelled(module: TextModule, loader: StepLoader) -> list[Prediction]:
    """Each example's input and target, as its task spells them."""
    found: list[Prediction] = []
    for batch in loader:
        if all(example.references for example in batch.examples):
            made = [example.as_text() for example in batch.examples]
        else:
            made = records(batch, module.eval().predict(batch, module.assess(batch)[1]), module.spec.blank)
        for example, record in zip(batch.examples, made, strict=True):
            words = (
                {} if example.word_spans is None else {"input": Worded.of(example.text, example.word_spans.tolist())}
            )
            found.append(record | words)
    return found


class Check:
    """Scores model folders of one module through their handlers, as an endpoint would answer."""

    def __init__(self, module: TextModule, data: TextDataModule) -> None:
        loader = data.val_dataloader()
        assert isinstance(loader, StepLoader)
        self._module, self._scorer, self._rows = module, module.example_scorer(), _labelled(module, loader)
        self.texts = [(row["input"], row.get("pair")) for row in self._rows]

    def _scores(self, rows: list[Prediction]) -> dict[str, float]:
        """A task whose score is its loss has no such score of its predictions, and goes by their closeness."""
        if (scorer := self._scorer) is None:
            return {"eval_closeness": fmean(map(self._module.closeness, rows))}
        totals = scorer.totals(np.array([scorer.numbers(row) for row in rows], dtype=scorer.dtype))
        return {f"eval_{name}": totals[name] for name in scorer.names}

    def trial(self, predictor: Predictor, weights: list[Path]) -> Trial:
        predictor.run(self.texts[:2])  # The first call pays for what an engine sets up.
        start = time.perf_counter()
        made = predictor.records(self.texts)
        speed = len(made) / (time.perf_counter() - start)
        scores = self._scores([row | record for row, record in zip(self._rows, made, strict=True)])
        size = sum(path.stat().st_size for path in weights) / 1e6
        return Trial([record["prediction"] for record in made], scores, speed, size)

    def worst_loss(self, before: Trial, after: Trial) -> tuple[float, str]:
        """The most points that a score has lost, and which. A point is 0.01, one of BLEU's 100, or 1% of an error."""
        scorer, losses = self._scorer, []
        for name, old in before.scores.items():
            change = after.scores[name] - old
            is_error = scorer is not None and name.removeprefix("eval_") in scorer.errors
            points = 100 * change / max(old, 1e-12) if is_error else -change / (scorer.point if scorer else 0.01)
            losses.append((points if np.isfinite(points) else np.inf, name))
        return max(losses)


def summary(before: Trial, after: Trial) -> dict[str, Any]:
    """For `lit_text.json`. Numbers that are predicted count as the same to three digits."""
    pairs = zip(before.predictions, after.predictions, strict=True)
    same = sum(np.isclose(old, new, rtol=1e-3) if isinstance(old, float) else old == new for old, new in pairs)
    sides = {"before": before, "after": after}
    return {name: side.scores for name, side in sides.items()} | {
        "examples": len(before.predictions),
        "same_predictions": int(same),
        "texts_per_second": {name: float(f"{side.speed:.3g}") for name, side in sides.items()},
        "megabytes": {name: float(f"{side.megabytes:.3g}") for name, side in sides.items()},
    }


def table(check: dict[str, Any]) -> str:
    """A `summary`, to be read."""
    rows = [(name, f"{old:.4f}", f"{check['after'][name]:.4f}") for name, old in check["before"].items()]
    for name in ("texts_per_second", "megabytes"):
        rows.append((name.replace("_", " "), *(f"{value:,g}" for value in check[name].values())))  # type: ignore[arg-type]
    lines = ["{:<24}{:>10}{:>10}".format(*row) for row in [("", "original", "export"), *rows]]
    return "\n".join([*lines, f"{check['same_predictions']:,} of {check['examples']:,} predictions are the same."])
