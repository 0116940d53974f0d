"""The base class of scorers. A task's scores are written once, as a formula over a few numbers for each example."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from lit_models.handlers.records import Record


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide, and give 0 where the denominator is 0."""
    return numerator / np.where(denominator > 0, denominator, np.inf)


def references(record: Record) -> list[str]:
    """Return all the right texts of a record."""
    return record.get("targets") or [record["target"]]


@dataclass(frozen=True)
class Scorer:
    """Computes a task's scores, with their confidence intervals, their baseline and the paired test of two runs.

    A score goes through three steps:

    1. `numbers` keeps a few numbers of each example's record.
    2. `sums` turns those into what the example adds to the totals of a split.
    3. `scores` is the formula over the totals.

    An interval only has to weigh the examples differently in the totals, so it needs no code of its own.

    If each score is the mean of a number from 0 to 1, a subclass needs only `names` and `numbers`. Otherwise it also
    overrides `sums`, `scores` and `extremes`. Its fields are stored with the scored examples, so they must be plain
    values.
    """

    names: ClassVar[tuple[str, ...]] = ()
    """The names of the scores, which are logged after `eval_` or `test_`. Runs are compared by the first."""
    yes_or_no: ClassVar[tuple[str, ...]] = ()
    """The scores that are 0 or 1 for each example. They get an exact interval."""
    errors: ClassVar[tuple[str, ...]] = ()
    """The names of the scores for which lower is better."""
    shown_first: ClassVar[tuple[str, ...]] = ()
    """The scores that say more than the one that picks the best checkpoint, and are shown before it."""
    without_baseline: ClassVar[tuple[str, ...]] = ()
    """The scores for which the baseline means nothing."""
    copies_input: ClassVar[bool] = True
    """Whether the baseline is the score of copying each input as its prediction. Set it to False unless the
    predictions are texts. There is then no baseline, unless you override `baseline`."""
    baseline_name: ClassVar[str] = "copying the input"
    """The words by which reports describe the baseline."""
    point: ClassVar[float] = 0.01
    """The size of one point of a score: a hundredth of its scale, so 0.01 for scores from 0 to 1."""
    dtype: ClassVar[type] = np.float32
    """The type in which the numbers are kept."""

    # The three steps.

    def numbers(self, record: Record) -> Sequence[float]:
        """Return the numbers to keep for one example, from a record with its `"prediction"` and its `"target"`.

        Unless you override `sums` and `scores`, return one number from 0 to 1 for each of `names`. Each score is then
        the mean of its numbers.
        """
        raise NotImplementedError

    def sums(self, numbers: np.ndarray) -> Any:
        """Return what each example adds to the totals, as the rows of a dense or a sparse matrix."""
        counts = np.ones(len(numbers))
        return np.column_stack([numbers, counts])

    def scores(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        """Return each score for each row of totals. The examples in a row may have had any weights."""
        counts = totals[:, -1]
        return {name: totals[:, column] / counts for column, name in enumerate(self.names)}

    def totals(self, numbers: np.ndarray) -> dict[str, float]:
        """Return the overall scores of some examples, by applying `sums` and then `scores` to their numbers."""
        summed = np.asarray(self.sums(numbers).sum(axis=0), dtype=float).reshape(1, -1)
        return {name: float(values[0]) for name, values in self.scores(summed).items()}

    def numbers_of(self, records: Sequence[Record]) -> np.ndarray:
        """Return a row of `numbers` for each record."""
        return np.array([self.numbers(record) for record in records], dtype=self.dtype)

    # What else is logged.

    def ranking_scores(self, numbers: np.ndarray) -> dict[str, float]:
        """Return the scores that cannot be computed from sums, such as average precision. They get no interval."""
        return {}

    def settings(self) -> dict[str, float]:
        """Return the values that are logged beside the scores but are not scores, such as a threshold."""
        return {}

    def signature(self) -> str | None:
        """Return a text that says how the scores were computed, such as sacreBLEU's signature. It is printed once."""
        return None

    # For intervals, baselines and comparisons.

    def extremes(self, sums: Any) -> np.ndarray:
        """Return the sums of two made-up examples: one that is all wrong, and one that is all right."""
        all_wrong = [0] * len(self.names) + [1]
        all_right = [1] * len(self.names) + [1]
        return np.array([all_wrong, all_right])

    def hits(self, numbers: np.ndarray) -> dict[str, np.ndarray]:
        """Return for each score in `yes_or_no` whether each example is right."""
        return {name: numbers[:, self.names.index(name)] > 0 for name in self.yes_or_no}

    def baseline(self, numbers: np.ndarray) -> np.ndarray | None:
        """Return the numbers that a model would get without reading its input, or None for no baseline."""
        return None

    def by_example(self, numbers: np.ndarray) -> np.ndarray:
        """Return the first score of each example alone, or something that ranks the examples as it would."""
        return self.scores(self.sums(numbers))[self.names[0]]

    def compares_with(self, other: "Scorer") -> bool:
        """Return whether the sums of the two scorers mean the same."""
        return type(self) is type(other)

    # For the samples and the report.

    def example_score(self, record: Record) -> float:
        """Return how good one prediction is, usually from 0 to 1. Samples are shown worst first by it."""
        score = float(self.by_example(self.numbers_of([record]))[0])
        return -score if self.names[0] in self.errors else score

    def restated(self, record: Record) -> Record:
        """Return a record with any threshold applied that its validation has chosen since it was made."""
        return record

    def as_sample(self, record: Record) -> Record:
        """Return a record as it is shown among the samples, once its validation has ended."""
        return self.restated(record)

    def rated_parts(self, record: Record) -> list[tuple[float, bool]] | None:
        """Return the probability of each part of a prediction and whether it is right, if it has such parts."""
        return None

    def panel_rows(self, numbers: np.ndarray) -> dict[str, list[list[Any]]]:
        """Return, by the key of a panel, the rows that come from a whole split and not from single records."""
        return {}

    def rare_classes(self, numbers: np.ndarray) -> list[str]:
        """Return the classes that have only one to four examples. The report warns of them."""
        return []
