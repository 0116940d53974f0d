"""The evaluations of a mixture: each part is scored as its own task is, and the loss is the mean of theirs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean
from typing import Any, Protocol, cast, runtime_checkable

import numpy as np
import torch
from lightning import Trainer

from datamodules.batch import Batch
from lit_models.handlers.records import Record
from lit_models.metrics.evaluation import Evaluation, is_fit_validation
from lit_models.metrics.loss import LossScorer
from lit_models.metrics.scored import Scored
from lit_models.metrics.scorer import Scorer, ratio
from lit_models.metrics.sums import HostMetrics, Ratio
from lit_models.metrics.table import BatchOutputs
from lit_models.metrics.verdict import PASSES, Verdict


@dataclass(frozen=True)
class MixtureScorer(LossScorer):
    """An example's numbers are its summed loss, the count of its labels, and the number of its part."""

    part_count: int = 1

    def sums(self, numbers: np.ndarray) -> np.ndarray:
        """Give each part a column of losses, and then each a column of counts."""
        is_of_part = numbers[:, 2:] == np.arange(self.part_count)
        return np.hstack([numbers[:, :1] * is_of_part, numbers[:, 1:2] * is_of_part]).astype(float)

    def scores(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        losses, label_counts = np.hsplit(totals, 2)
        return {"loss": ratio(ratio(losses, label_counts).sum(axis=1), (label_counts > 0).sum(axis=1))}

    def extremes(self, sums: np.ndarray) -> np.ndarray:
        losses, label_counts = np.hsplit(sums, 2)
        worst = ratio(losses, label_counts).max(axis=0)
        mean_counts = label_counts.mean(axis=0)
        return np.array([[*(2 * worst * mean_counts), *mean_counts], [*(0 * mean_counts), *mean_counts]])

    def compares_with(self, other: Scorer) -> bool:
        return self == other


@dataclass(frozen=True)
class PartScoring:
    """How one part is scored: by its task's `scorer`, each of whose scores is best at its "min" or its "max"."""

    scorer: Scorer
    modes: Mapping[str, str]


@runtime_checkable
class CountsPasses(Protocol):
    """A data module that draws from parts. Models import no data module, so they know it only by this."""

    def passes(self, step: int) -> dict[str, float]:
        """Return how often training has gone over each part by `step`."""


def _passes(trainer: Trainer, step: int) -> dict[str, float]:
    """Return the passes over each part in a `fit`. There are none outside one, or with a user's own loaders."""
    data = getattr(trainer, "datamodule", None)
    if trainer.state.fn == "fit" and isinstance(data, CountsPasses):
        return data.passes(step)
    return {}


def _uncalibrated(scored: Scored) -> Scored:
    return scored


class MixtureEvaluation(Evaluation):
    """Holds an `Evaluation` for each part, beside its own of the loss.

    Args:
        metrics: The module's `eval_metrics`.
        scoring: Returns how each part is scored, by its name.
    """

    def __init__(self, metrics: Any, scoring: Callable[[], dict[str, PartScoring]]) -> None:
        super().__init__(metrics, modes={})
        self._scoring = scoring
        self._parts: dict[str, Evaluation] = {}

    def score_modes(self) -> dict[str, str]:
        modes: dict[str, str] = {}
        for part, scoring in self._scoring().items():
            modes |= {f"{part}_{name}": mode for name, mode in {"loss": "min", **scoring.modes}.items()}
        return modes

    def forget_data(self) -> None:
        super().forget_data()
        self._parts = {}

    def begin(self, stage: str, scorer: Scorer) -> None:
        super().begin(stage, scorer)
        for part, scoring in self._scoring().items():
            if part not in self._parts:
                self._parts[part] = Evaluation(HostMetrics({"loss": Ratio()}), scoring.modes)
            self._parts[part].begin(f"{stage}_{part}", scoring.scorer)

    def add(self, batch: Batch, evaluated: BatchOutputs, records: Sequence[Record]) -> None:
        """Add each example to its part. `evaluated.numbers` are those for the part's scorer, if that takes any."""
        losses = cast(list[float], evaluated.example_losses)
        counts = cast(list[int], evaluated.label_counts)
        part_numbers = [list(self._parts).index(example.part) for example in batch.examples]
        super().add(batch, replace(evaluated, numbers=list(zip(losses, counts, part_numbers, strict=True))), [])
        by_index = {record["index"]: record for record in records}
        for number, evaluation in enumerate(self._parts.values()):
            rows = [row for row, part_number in enumerate(part_numbers) if part_number == number]
            indices = [batch.indices[row] for row in rows]
            label_count = sum(counts[row] for row in rows)
            of_part = replace(
                batch,
                examples=[batch.examples[row] for row in rows],
                indices=indices,
                labels=torch.zeros(label_count, dtype=torch.long),  # They are only counted.
            )
            outputs = BatchOutputs(
                loss_sum=torch.tensor(sum(losses[row] for row in rows)),
                outputs=evaluated.outputs,
                example_losses=[losses[row] for row in rows],
                label_counts=[counts[row] for row in rows],
            )
            if evaluated.numbers is not None and all(evaluated.numbers[row] for row in rows):
                outputs.numbers = [evaluated.numbers[row] for row in rows]
            evaluation.add(of_part, outputs, [by_index[index] for index in indices if index in by_index])

    def end(self, trainer: Trainer, step: int, calibrate: Callable[[Scored], Scored]) -> dict[str, float] | None:
        for evaluation in self._parts.values():
            evaluation.end(trainer, step, _uncalibrated)
        verdicts = {part: evaluation.verdict for part, evaluation in self._parts.items() if evaluation.verdict}
        self.scored_parts = {part: evaluation.scored for part, evaluation in self._parts.items() if evaluation.scored}
        if verdicts:
            losses = [verdict.scores[f"{self._stage}_{part}_loss"] for part, verdict in verdicts.items()]
            self._metrics["loss"].reset()
            self._metrics["loss"].update(fmean(losses), 1)
        scores = super().end(trainer, step, calibrate)
        if self.verdict is None:
            return scores
        passes = _passes(trainer, step)
        for part, verdict in verdicts.items():
            if part in passes:
                verdict.scores[f"{self._stage}_{part}{PASSES}"] = passes[part]
            self._include(self.verdict, part, verdict)
        if is_fit_validation(trainer):
            self.remember_validation(trainer.global_step, dict(self.verdict.scores), self.verdict)
        return dict(self.verdict.scores)

    def _include(self, whole: Verdict, part: str, verdict: Verdict) -> None:
        whole.parts[part] = asdict(verdict)
        whole.scores |= verdict.scores
        whole.intervals |= verdict.intervals
        whole.shown_first.append(f"{self._stage}_{part}_{self._parts[part].scorer.names[0]}")
