"""Builds the table of an evaluation, batch by batch on each device, and then joins the devices' parts."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
from lightning import Trainer
from torch import Tensor

from datamodules.batch import Batch
from lit_models.errors import ModelError
from lit_models.handlers.records import Record
from lit_models.metrics.calibration import in_bands
from lit_models.metrics.gathering import EvenSample, from_all_ranks
from lit_models.metrics.loss import LossScorer
from lit_models.metrics.scored import Scored, key_of_record, key_of_tokens
from lit_models.metrics.scorer import Scorer

_MAX_LOGITS = 2**21
"""If a validation has more logits than this, only those of evenly spaced examples are kept."""

Values = Sequence[float] | Tensor | np.ndarray


@dataclass
class BatchOutputs:
    """What a module's `evaluate_batch` has found, on the host. Only the first two fields are needed.

    Attributes:
        loss_sum: The loss, summed over the batch's labels.
        outputs: What `score` and `predict` are given, such as the logits.
        example_losses: The summed loss of each example. With these, `eval_loss` gets an interval.
        label_counts: How many labels each of those losses is over. By default 1.
        label_probabilities: The probability of each example's own label, by which wrong labels are found. It is NaN
            for a label that the model does not know.
        class_logits: A row of logits for each example, from which a temperature is fitted.
        token_losses: For each example, the loss of each of its labels.
        numbers: For a scorer of losses that takes more than those, each example's numbers.
    """

    loss_sum: Tensor
    outputs: Tensor
    example_losses: Values | None = None
    label_counts: Values | None = None
    label_probabilities: Values | None = None
    class_logits: np.ndarray | None = None
    token_losses: Sequence[Any] | None = None
    numbers: Sequence[Sequence[float]] | None = None

    def with_token_losses(self, losses: Sequence[Any]) -> "BatchOutputs":
        """Fill in the examples' losses, from an array for each example that has the loss of each of its labels."""
        self.token_losses = losses
        self.example_losses = [float(token_losses.sum()) for token_losses in losses]
        self.label_counts = [len(token_losses) for token_losses in losses]
        return self


class ExampleNote(TypedDict):
    """What is known of an example beside its record: its file and line, and the probability of its label."""

    place: str
    label_probability: float | None


class TableBuilder:
    """Collects one device's part of an evaluation.

    Attributes:
        notes: The notes on each example of the latest batch, by its index.
        seen_indices: Those of its examples that are also in the training data.
        reads_records: Whether the scorer needs a record for each example. The loss scorer does not.
    """

    def __init__(self, scorer: Scorer, scores_copying: bool, keeps_all_logits: bool = False) -> None:
        """With `scores_copying`, a column "copied" has the numbers that each input would get as the prediction."""
        self.scorer = scorer
        self.reads_records = not isinstance(scorer, LossScorer)
        self.notes: dict[int, ExampleNote] = {}
        self.seen_indices: set[int] = set()
        self._scores_copying = scores_copying
        self._max_logits = sys.maxsize if keeps_all_logits else _MAX_LOGITS
        self._parts: list[dict[str, np.ndarray]] = []
        self._logits = EvenSample[tuple[int, np.ndarray]]()

    def add(self, batch: Batch, evaluated: BatchOutputs, records: Sequence[Record]) -> None:
        """Add a row for each example of a batch."""
        examples = batch.examples
        if not examples:
            return
        indices = batch.indices[: len(examples)]
        part = _columns_of_outputs(evaluated)
        part["index"] = np.array(indices)
        part["seen"] = np.array([example.seen for example in examples])
        part["group"] = np.array([example.group for example in examples], dtype=np.uint64)
        part["length"] = np.array([sum(len(window.input_ids) for window in example.windows) for example in examples])
        if self.reads_records:
            part |= self._columns_of_records(records)
        else:
            part["key"] = np.array([key_of_tokens(example) for example in examples])
        self._parts.append(part)
        self.seen_indices = set(part["index"][part["seen"]].tolist())

        if evaluated.class_logits is not None:
            self._logits.size = max(1, self._max_logits // evaluated.class_logits.shape[1])
            for index, example, logits in zip(indices, examples, evaluated.class_logits, strict=True):
                self._logits.add(index, (example.label, logits.copy()))

        probabilities = part.get("label_probability", np.full(len(examples), np.nan)).tolist()
        self.notes = {
            index: {"place": example.place, "label_probability": None if math.isnan(probability) else probability}
            for index, example, probability in zip(indices, examples, probabilities, strict=True)
        }

    def _columns_of_records(self, records: Sequence[Record]) -> dict[str, np.ndarray]:
        try:
            columns = {"numbers": self.scorer.numbers_of(records)}
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise ModelError(
                f"{type(self.scorer).__name__} cannot score the records that predict has returned ({error!r}). "
                'Keep the form of their "prediction", or return another scorer from example_scorer.'
            ) from error
        columns["key"] = np.array([key_of_record(record) for record in records])
        if self._scores_copying:
            copies: list[Record] = [record | {"prediction": record["input"]} for record in records]
            columns["copied"] = self.scorer.numbers_of(copies)
        confidence = [record.get("probability", record.get("confidence")) for record in records]
        if None not in confidence:
            columns["confidence"] = np.array(confidence)
        rated = [parts for parts in map(self.scorer.rated_parts, records) if parts is not None]
        if len(rated) == len(records):
            columns["bands"] = np.array([in_bands(parts) for parts in rated])
        return columns

    def gather(self, trainer: Trainer) -> Scored | None:
        """Return the table of all devices, which must all call this. It is None if there are no numbers to score."""
        parts = [part for device_parts in from_all_ranks(self._parts, trainer) for part in device_parts]
        logits = self._logits.gather(trainer)
        if not parts:
            return None
        shared_names = [name for name in parts[0] if all(name in part for part in parts)]
        columns = {name: np.concatenate([part[name] for part in parts]) for name in shared_names}
        if not columns["group"].any():
            del columns["group"]
        scorer = self.scorer
        if "numbers" not in columns:
            if "loss" not in columns:
                return None
            scorer = LossScorer()
            columns["numbers"] = np.column_stack([columns["loss"], columns["labels"]])
        order = columns["index"].argsort(kind="stable")
        return Scored(scorer, columns, logits).rows(order)


def _columns_of_outputs(evaluated: BatchOutputs) -> dict[str, np.ndarray]:
    columns: dict[str, Any] = {}
    if evaluated.example_losses is not None:
        columns["loss"] = evaluated.example_losses
        counts = evaluated.label_counts
        columns["labels"] = np.ones(len(evaluated.example_losses)) if counts is None else counts
    if evaluated.numbers is not None:
        columns["numbers"] = evaluated.numbers
    if evaluated.label_probabilities is not None:
        columns["label_probability"] = evaluated.label_probabilities
    return {name: np.asarray(values, dtype=np.float32) for name, values in columns.items()}
