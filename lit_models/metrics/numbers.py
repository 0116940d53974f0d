"""Scores of predicted numbers: two errors and two correlations."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from lit_models.handlers.records import Record
from lit_models.metrics.scorer import Scorer, ratio


def _moments(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return for each example the five terms whose means give the correlation of x and y."""
    return np.column_stack([x, y, x**2, y**2, x * y])


def _standardised(values: np.ndarray) -> np.ndarray:
    """Scale values to a mean of 0 and a deviation of 1, so that their squares lose no precision."""
    if values.min() == values.max():
        return np.zeros_like(values)
    return (values - values.mean()) / values.std()


def _correlation(mean_moments: np.ndarray) -> np.ndarray:
    """Return Pearson's correlation for each row of mean moments. It is 0 where either side never varies."""
    x, y, xx, yy, xy = mean_moments.T
    variances = (xx - x**2) * (yy - y**2)
    return ratio(xy - x * y, np.sqrt(variances.clip(0))).clip(-1, 1)


@dataclass(frozen=True)
class NumberScorer(Scorer):
    """An example's numbers are its prediction and its target.

    Its sums are its squared error, its absolute error, the moments of the two numbers, those of their ranks, and 1.

    Attributes:
        target_std: The standard deviation of the training targets, which `example_score` measures an error by.
    """

    target_std: float = 1.0
    names = ("rmse", "mae", "pearson", "spearman")
    errors = ("rmse", "mae")
    dtype = np.float64
    copies_input = False
    baseline_name = "always the mean"

    def numbers(self, record: Record) -> Sequence[float]:
        return float(record["prediction"]), float(record["target"])

    def sums(self, numbers: np.ndarray) -> np.ndarray:
        predictions, targets = numbers.T
        errors = abs(predictions - targets)
        value_moments = _moments(_standardised(predictions), _standardised(targets))
        rank_moments = _moments(_standardised(stats.rankdata(predictions)), _standardised(stats.rankdata(targets)))
        return np.column_stack([errors**2, errors, value_moments, rank_moments, np.ones(len(errors))])

    def scores(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        means = totals / totals[:, -1:]
        return {
            "rmse": np.sqrt(means[:, 0].clip(0)),
            "mae": means[:, 1],
            "pearson": _correlation(means[:, 2:7]),
            "spearman": _correlation(means[:, 7:12]),
        }

    def extremes(self, sums: np.ndarray) -> np.ndarray:
        """Put both examples 1.5 standard deviations out. An error has no bound, so twice the worst stands for one."""
        error = 2 * sums[:, 1].max()
        far_out = np.array([1.5])
        (opposed,) = _moments(far_out, -far_out)
        (agreeing,) = _moments(far_out, far_out)
        all_wrong = [error**2, error, *opposed, *opposed, 1]
        all_right = [0, 0, *agreeing, *agreeing, 1]
        return np.array([all_wrong, all_right])

    def baseline(self, numbers: np.ndarray) -> np.ndarray:
        targets = numbers[:, 1]
        return np.column_stack([np.full_like(targets, targets.mean()), targets])

    def example_score(self, record: Record) -> float:
        """Return 1 for no error, and a half for an error of one standard deviation."""
        return 1 / (1 + abs(record["prediction"] - record["target"]) / self.target_std)
