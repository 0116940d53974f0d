"""A few numbers for each example of an evaluation, and the verdict that they give."""

import hashlib
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch.distributed
from lightning import Trainer

from datamodules.batch import Batch, Example
from lit_models.metrics.scorer import LossScorer, Scorer
from lit_models.metrics.uncertainty import intervals
from lit_models.metrics.verdict import UNSEEN, Verdict
from lit_models.training.ranks import from_all_ranks

log = logging.getLogger(__name__)

_DOUBTFUL = 0.2


def is_doubtful(label_probability: float | None, record: Mapping[str, Any]) -> bool:
    """Whether a row's label is likely wrong: the model does not predict it, and gives it little probability."""
    return label_probability is not None and label_probability < _DOUBTFUL and record["target"] != record["prediction"]


@dataclass
class Scored:
    """The examples of one evaluation, in their order.

    Attributes:
        columns: Each one's "index", the "key" of its content, its "length" in tokens and the scorer's "numbers".
            Where known, its "loss" and "labels", its "confidence", the "label_probability" of its target, and
            whether it was "seen" in training.
    """

    scorer: Scorer
    columns: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.columns["index"])

    @property
    def numbers(self) -> np.ndarray:
        return self.columns["numbers"]

    def rows(self, chosen: np.ndarray) -> Self:
        return replace(self, columns={name: values[chosen] for name, values in self.columns.items()})

    @property
    def seen(self) -> np.ndarray:
        """Whether each example is also in the training data."""
        return self.columns.get("seen", np.zeros(len(self), dtype=bool))

    def unseen(self) -> Self:
        """Return the examples that are not in the training data; or all, where there is no such example."""
        return self if self.seen.all() else self.rows(~self.seen)


class EvenSample(dict[int, Any]):
    """Values by the index of their example: all, or of more than `size` an evenly spaced part."""

    def __init__(self, size: int = 1) -> None:
        self.size, self._stride = max(1, size), 1

    def add(self, index: int, value: Any) -> None:
        if (stride := 1 << (index // self.size).bit_length()) > self._stride:
            self._stride = stride
            for each in [each for each in self if each % stride]:
                del self[each]
        if not index % self._stride:
            self[index] = value

    def gather(self, trainer: Trainer) -> dict[int, Any]:
        """Those of all devices, which must all call this."""
        shares = _from_all((self._stride, dict(self)), trainer)
        stride = max((each for each, _ in shares), default=1)
        return dict(sorted(item for _, share in shares for item in share.items() if not item[0] % stride))


def loss_columns(losses: Sequence[Any]) -> dict[str, Any]:
    """From the losses of each example's labels."""
    return {"loss": [float(each.sum()) for each in losses], "labels": list(map(len, losses))}


def _from_all(value: Any, trainer: Trainer) -> list[Any]:
    """Nothing under Lightning's own XLA strategy, which gathers only tensors of one shape."""
    return from_all_ranks(value, trainer) if trainer.world_size == 1 or torch.distributed.is_initialized() else []


def _key(example: Example, record: Mapping[str, Any] | None) -> int:
    """The same for the same example in another run."""
    content = [record.get(name) for name in ("input", "pair", "target")] if record else example.input_ids.tolist()
    if record and isinstance(content[-1], list) and len(set(content[-1])) == len(content[-1]):
        content[-1] = sorted(content[-1])  # A set of labels comes in the model's order.
    return int.from_bytes(hashlib.blake2b(ascii(content).encode(), digest_size=8).digest(), signed=True)


class Scorekeeper:
    """Collects one device's part of an evaluation.

    Attributes:
        latest: By index, the "place" and the "label_probability" of each example of the last batch.
    """

    def __init__(self) -> None:
        self.latest: dict[int, dict[str, Any]] = {}
        self._parts: list[dict[str, np.ndarray]] = []
        self._copying: dict[str, dict[str, float]] = {}
        self._misfit = False

    def reset(self) -> None:
        self._parts, self.latest = [], {}

    def add(
        self, stage: str, scorer: Scorer | None, batch: Batch, records: Sequence[Any], known: Mapping[str, Any]
    ) -> None:
        """Add a batch, with its records if the task has a scorer, and the columns that the module knows."""
        if not (examples := batch.examples):
            return
        part = {name: np.asarray(values, dtype=np.float32)[: len(examples)] for name, values in known.items()}
        by_example = zip(examples, records if scorer else [None] * len(examples), strict=False)
        part["index"] = np.array(batch.indices[: len(examples)])
        part["seen"] = np.array([example.seen for example in examples])
        part["key"] = np.array([_key(*each) for each in by_example])
        part["length"] = np.array([sum(len(each.input_ids) for each in (one, *one.overflow)) for one in examples])
        try:
            part |= self._numbers(scorer, records, stage) if scorer and not self._misfit else {}
        except (LookupError, TypeError, ValueError, AttributeError) as error:  # A subclass may predict otherwise.
            log.warning("The scores have no intervals: the records are not those of the task (%r).", error)
            self._misfit = True
        self._parts.append(part)
        doubts = part["label_probability"].tolist() if "label_probability" in part else [None] * len(examples)
        self.latest = {
            index: {"place": example.place, "label_probability": doubt}
            for index, example, doubt in zip(batch.indices, examples, doubts, strict=False)
        }

    def _numbers(self, scorer: Scorer, records: Sequence[Any], stage: str) -> dict[str, np.ndarray]:
        found: dict[str, np.ndarray] = {
            "numbers": np.array([scorer.numbers(each) for each in records], dtype=scorer.dtype)
        }
        if scorer.copies_input and stage not in self._copying:  # It is the same at each validation.
            found["copied"] = np.array([scorer.numbers(each | {"prediction": each["input"]}) for each in records])
        confidence = [each.get("probability", each.get("confidence")) for each in records]
        return found | ({} if None in confidence else {"confidence": np.array(confidence)})

    def gather(self, scorer: Scorer | None, trainer: Trainer) -> Scored | None:
        """The examples of all devices, which must all call this. Without a scorer, the loss is their score."""
        parts = [part for share in _from_all(self._parts, trainer) for part in share]
        self.reset()
        names = [name for name in (parts[0] if parts else ()) if all(name in part for part in parts)]
        columns = {name: np.concatenate([part[name] for part in parts]) for name in names}
        if scorer is None or "numbers" not in columns:
            if "loss" not in columns:
                return None
            scorer, columns["numbers"] = LossScorer(), np.column_stack([columns["loss"], columns["labels"]])
        return Scored(scorer, columns).rows(columns["index"].argsort(kind="stable"))

    def verdict(self, stage: str, scored: Scored, scores: dict[str, float], step: int, whole: bool) -> Verdict:
        """Give the logged `scores` their intervals and baselines, and twins where some examples were trained on.

        A score that the examples do not add up to, such as a subclass's own, gets none of these.
        """
        verdict = Verdict(step, len(scored), dict(scores), seen=int(scored.seen.sum()))
        reproduced = [
            name
            for name, value in _scores_of(scored).items()
            if math.isclose(value, scores.get(f"{stage}_{name}", math.nan), rel_tol=1e-3, abs_tol=1e-5)
        ]
        parts = {"": scored}
        if verdict.seen and not verdict.is_of_training_set:
            parts[UNSEEN] = scored.unseen()
            twins = _scores_of(parts[UNSEEN])
            verdict.scores |= {f"{stage}_{name}{UNSEEN}": twins[name] for name in reproduced if name in twins}
        for suffix, part in parts.items():
            baseline = self._baseline(stage + suffix, part, whole)
            for name, (low, high) in _intervals_of(part).items():
                logged = f"{stage}_{name}{suffix}"
                if name in reproduced:
                    value = verdict.scores[logged]
                    verdict.intervals[logged] = [min(low, value), max(high, value)]
                    if name in baseline:
                        verdict.baseline_scores[logged] = baseline[name]
        scored.columns.pop("copied", None)
        verdict.baseline = scored.scorer.baseline_name if verdict.baseline_scores else None
        return verdict

    def _baseline(self, key: str, scored: Scored, whole: bool) -> dict[str, float]:
        """Score the trivial answer. Copying the input is scored once for a whole split, and remembered by `key`."""
        scorer = scored.scorer
        numbers = scored.columns["copied"] if "copied" in scored.columns else scorer.baseline(scored.numbers)
        baseline = self._copying.get(key, {}) if numbers is None else scorer.totals(numbers)
        if scorer.copies_input and whole:
            self._copying[key] = baseline
        return baseline


def _with_loss(scored: Scored) -> list[tuple[Scorer, np.ndarray]]:
    """Return the task's scorer and that of the loss, each with its numbers, unless those are not finite."""
    scorers = [(scored.scorer, scored.numbers)]
    if "loss" in scored.columns and not isinstance(scored.scorer, LossScorer):
        scorers.append((LossScorer(), np.column_stack([scored.columns["loss"], scored.columns["labels"]])))
    return [(scorer, numbers) for scorer, numbers in scorers if np.isfinite(numbers).all()]


def _scores_of(scored: Scored) -> dict[str, float]:
    scores: dict[str, float] = {}
    for scorer, numbers in _with_loss(scored):
        scores |= scorer.totals(numbers) | scorer.ranking_scores(numbers)
    return scores


def _intervals_of(scored: Scored) -> dict[str, list[float]]:
    found: dict[str, list[float]] = {}
    for scorer, numbers in _with_loss(scored):
        found |= intervals(scorer, numbers)
    return found
