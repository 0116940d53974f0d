"""A task's scores as functions of sums over examples. Intervals, baselines and paired tests need nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """0 where the denominator is."""
    return numerator / np.where(denominator > 0, denominator, np.inf)


@dataclass(frozen=True)
class Scorer:
    """As it stands, each score is the mean of a number from 0 to 1. Its fields are plain values, to be stored."""

    names: ClassVar[tuple[str, ...]] = ()
    """Those of its scores. The first is the one that runs are compared by."""
    yes_or_no: ClassVar[tuple[str, ...]] = ()
    """Those that are 0 or 1 for each example."""
    errors: ClassVar[tuple[str, ...]] = ()
    """Those that are best when lowest."""
    baseline_name: ClassVar[str] = "copying the input"
    copies_input: ClassVar[bool] = True
    point: ClassVar[float] = 0.01
    """A hundredth of the scale of its scores."""
    dtype: ClassVar[type] = np.float32

    @classmethod
    def named(cls, name: str) -> type["Scorer"] | None:
        found = (cls if cls.__name__ == name else None, *(each.named(name) for each in cls.__subclasses__()))
        return next(filter(None, found), None)

    def numbers(self, record: dict[str, Any]) -> Sequence[float]:
        """What is kept of a record with its "prediction" and its "target"."""
        raise NotImplementedError

    def sums(self, numbers: np.ndarray) -> Any:
        """What each example adds to the totals: a row of a dense or a sparse matrix."""
        return np.column_stack([numbers, np.ones(len(numbers))])

    def scores(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        """For each row of totals, whose examples may have had any weights."""
        return {name: totals[:, at] / totals[:, -1] for at, name in enumerate(self.names)}

    def extremes(self, sums: Any) -> np.ndarray:
        """The sums of two made-up examples: one that is all wrong, and one that is all right."""
        return np.array([[0] * len(self.names) + [1], [1] * len(self.names) + [1]])

    def hits(self, numbers: np.ndarray) -> dict[str, np.ndarray]:
        """For each score in `yes_or_no`, whether each example is right."""
        return {name: numbers[:, self.names.index(name)] > 0 for name in self.yes_or_no}

    def baseline(self, numbers: np.ndarray) -> np.ndarray | None:
        """Unless it `copies_input`: the numbers of a model that never reads its input."""
        return None

    def by_example(self, numbers: np.ndarray) -> np.ndarray:
        """The first score of each example alone, or what stands for it."""
        return self.scores(self.sums(numbers))[self.names[0]]

    def ranking_scores(self, numbers: np.ndarray) -> dict[str, float]:
        """The scores that are no function of sums, such as average precision. They get no interval."""
        return {}

    def rare_classes(self, numbers: np.ndarray) -> list[str]:
        """Those that one to four of the examples have."""
        return []

    def compares_with(self, other: "Scorer") -> bool:
        """Whether their sums mean the same."""
        return type(self) is type(other)

    def totals(self, numbers: np.ndarray) -> dict[str, float]:
        """The scores of some examples."""
        summed = np.asarray(self.sums(numbers).sum(axis=0), dtype=float).reshape(1, -1)
        return {name: float(values[0]) for name, values in self.scores(summed).items()}


def references(record: dict[str, Any]) -> list[str]:
    """All the right texts of a record."""
    return record.get("targets") or [record["target"]]


class LossScorer(Scorer):
    """An example's numbers are its summed loss and the count of its labels. They come from the module."""

    names, errors, copies_input = ("loss",), ("loss",), False

    def sums(self, numbers: np.ndarray) -> np.ndarray:
        return numbers.astype(float)

    def extremes(self, sums: np.ndarray) -> np.ndarray:
        """A loss has no bound, so twice the worst stands for one."""
        labels = sums[:, 1].mean()
        return np.array([[2 * ratio(*sums.T).max() * labels, labels], [0, labels]])
