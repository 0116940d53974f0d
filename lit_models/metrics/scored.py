"""A few numbers for each example of an evaluation, and the verdict that they give."""

import hashlib
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch.distributed
from lightning import Trainer

from datamodules.batch import Batch, Example
from lit_models.metrics.scorer import LossScorer, Scorer
from lit_models.metrics.uncertainty import intervals
from lit_models.training.ranks import from_all_ranks

log = logging.getLogger(__name__)

FLATTERS = "The best of several validations flatters, since it was chosen for its score."
_DOUBTFUL = 0.2


def is_doubtful(label_probability: float | None, record: Mapping[str, Any]) -> bool:
    """Whether a row's label is likely wrong: the model does not predict it, and gives it little probability."""
    return label_probability is not None and label_probability < _DOUBTFUL and record["target"] != record["prediction"]


@dataclass
class Verdict:
    """How far the scores of one evaluation can be believed. They go by their logged names.

    Attributes:
        intervals: The low and the high end, at 95%.
        baseline: A way to answer without a model, in words.
        baseline_scores: What that gets on the same examples.
    """

    step: int
    examples: int
    scores: dict[str, float]
    intervals: dict[str, list[float]] = field(default_factory=dict)
    baseline: str | None = None
    baseline_scores: dict[str, float] = field(default_factory=dict)

    def support(self, metric: str) -> str:
        """What has to be said beside a score."""
        interval = (
            "95% interval {:.4f} to {:.4f}, on".format(*ends)
            if (ends := self.intervals.get(metric))
            else "No interval, on"
        )
        text, baseline = f"{interval} {self.examples:,} examples.", self.baseline_scores.get(metric)
        return text if baseline is None else f"{text} Baseline, {self.baseline}: {baseline:.4f}."


@dataclass
class Scored:
    """The examples of one evaluation, in their order.

    Attributes:
        columns: Each one's "index", the "key" of its content, its "length" in tokens and the scorer's "numbers".
            Where known, its "loss" and "labels", its "confidence", and the "label_probability" of its target.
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
        part["index"] = np.array(batch.places[: len(examples)])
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
            for index, example, doubt in zip(batch.places, examples, doubts, strict=False)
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
        """For the logged `scores`. One that the examples do not add up to, as a subclass's own, gets no interval."""
        scorer, columns, verdict = scored.scorer, scored.columns, Verdict(step, len(scored), scores)
        ways = [(scorer, scored.numbers)]
        if "loss" in columns and not isinstance(scorer, LossScorer):
            ways.append((LossScorer(), np.column_stack([columns["loss"], columns["labels"]])))
        for each, numbers in (way for way in ways if np.isfinite(way[1]).all()):
            ours = each.totals(numbers)
            for name, ends in intervals(each, numbers).items():
                if math.isclose(
                    ours[name], value := scores.get(f"{stage}_{name}", math.nan), rel_tol=1e-3, abs_tol=1e-5
                ):
                    verdict.intervals[f"{stage}_{name}"] = [min(ends[0], value), max(ends[1], value)]
        trivial = columns.pop("copied") if "copied" in columns else scorer.baseline(scored.numbers)
        baseline = self._copying.get(stage, {}) if trivial is None else scorer.totals(trivial)
        if scorer.copies_input and whole:
            self._copying[stage] = baseline
        named = {f"{stage}_{name}": value for name, value in baseline.items()}
        verdict.baseline_scores = {name: value for name, value in named.items() if name in verdict.intervals}
        verdict.baseline = scorer.baseline_name if verdict.baseline_scores else None
        return verdict
