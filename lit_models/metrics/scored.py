"""The table of an evaluation: a few numbers for each example, from which all its scores follow."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from datamodules.batch import Example
from lit_models.metrics.scorer import Scorer

_DOUBTFUL_BELOW = 0.2


def is_doubtful(label_probability: float | None, record: Mapping[str, Any]) -> bool:
    """Return whether a row's label is likely wrong: the model does not predict it, and gives it little probability."""
    if label_probability is None:
        return False
    return label_probability < _DOUBTFUL_BELOW and record["target"] != record["prediction"]


def _hash(content: Sequence[Any]) -> int:
    return int.from_bytes(hashlib.blake2b(ascii(content).encode(), digest_size=8).digest(), signed=True)


def key_of_record(record: Mapping[str, Any]) -> int:
    """Hash an example's input and target, so that it can be found again in another run's table."""
    target = record.get("target")
    if isinstance(target, list) and len(set(target)) == len(target):
        target = sorted(target)  # A set of labels comes in the model's order.
    return _hash([record.get("input"), record.get("pair"), target])


def key_of_tokens(example: Example) -> int:
    """Hash an example that has no record, for the same purpose."""
    return _hash(example.input_ids.tolist())


@dataclass
class Scored:
    """The examples of one evaluation, in the order of their split.

    Attributes:
        columns: Each has a row for every example. All tables have these:

            - "index": the example's position in its split.
            - "key": a hash of its content.
            - "length": its tokens.
            - "numbers": what the scorer keeps of it.

            These are there if the task knows them:

            - "seen": whether it, or its group, is also in the training data.
            - "group": the hash of its group, or 0 if it has none.
            - "loss" and "labels": its summed loss, and how many labels that is over.
            - "confidence": the probability of its prediction.
            - "bands": its entities, counted by their probability and by whether they are right.
            - "label_probability": the probability of its target.
        logits: For a classifier, the label and the logits of evenly spaced examples, by their index.
    """

    scorer: Scorer
    columns: dict[str, np.ndarray]
    logits: dict[int, tuple[int, np.ndarray]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.columns["index"])

    @property
    def numbers(self) -> np.ndarray:
        return self.columns["numbers"]

    @property
    def seen(self) -> np.ndarray:
        """Whether each example is also in the training data."""
        return self.columns.get("seen", np.zeros(len(self), dtype=bool))

    @property
    def groups(self) -> np.ndarray | None:
        """The number of each example's group, from 0. An example without one is a group of its own."""
        if "group" not in self.columns:
            return None
        hashes = self.columns["group"]
        own_hashes = np.arange(len(self), dtype=np.uint64)
        return np.unique(np.where(hashes == 0, own_hashes, hashes), return_inverse=True)[1]

    def rows(self, chosen: np.ndarray) -> Self:
        """Return the table of some examples, which `chosen` gives as positions or as a mask."""
        return replace(self, columns={name: values[chosen] for name, values in self.columns.items()})

    def unseen(self) -> Self:
        """Return the examples that are not in the training data; or all, where there is no such example."""
        return self if self.seen.all() else self.rows(~self.seen)
