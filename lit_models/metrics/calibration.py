"""Whether probabilities mean what they say: the temperature that corrects them, and how to check them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from lit_models.metrics.uncertainty import interval_of_hits

_TEMPERATURE_RANGE = (0.02, 50.0)
_BINS = 15
_THRESHOLDS = (0, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
_BAND_STARTS = np.array([0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99])
"""Each threshold begins a band, so that counts by band give the table of thresholds exactly."""


class RatedPredictions(NamedTuple):
    """The confidence in each of some predictions, whether it is right, and its group if they have groups."""

    confidence: np.ndarray
    right: np.ndarray
    groups: np.ndarray | None


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """Return the divisor of the logits that gives the labels the highest likelihood (Guo et al., 2017).

    As in Platt's scaling, one label in n + 2 is taken to be wrong. A few right answers then give no certainty.
    """
    logits = logits.astype(float) - logits.max(axis=1, keepdims=True)
    example_count, class_count = logits.shape
    label_logits = logits[np.arange(example_count), labels]
    mean_of_others = (logits.sum(axis=1) - label_logits) / (class_count - 1)
    share_wrong = 1 / (example_count + 2)
    expected_logit = ((1 - share_wrong) * label_logits + share_wrong * mean_of_others).mean()

    def cross_entropy(log_temperature: float) -> float:
        scale = np.exp(-log_temperature)
        return special.logsumexp(scale * logits, axis=1).mean() - scale * expected_logit

    best = optimize.minimize_scalar(cross_entropy, bounds=np.log(_TEMPERATURE_RANGE))
    return float(f"{np.exp(best.x):.4g}")


def reliability(confidence: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return a row for each bin of confidence that has examples: their count, mean confidence and accuracy."""
    bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
    counts = np.bincount(bins)
    mean_confidence = np.bincount(bins, confidence) / counts.clip(1)
    accuracy = np.bincount(bins, right) / counts.clip(1)
    return np.column_stack([counts, mean_confidence, accuracy])[counts > 0]


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """Return the expected calibration error, which is the mean gap between confidence and accuracy."""
    counts, mean_confidence, accuracy = reliability(confidence, right).T
    return float(np.average(abs(mean_confidence - accuracy), weights=counts))


def threshold_table(
    confidence: np.ndarray, right: np.ndarray, groups: np.ndarray | None = None
) -> list[tuple[float, int, float, list[float]]]:
    """Return a row for each threshold that any example reaches: it, their count, their accuracy and its interval."""
    rows = []
    for threshold in _THRESHOLDS:
        is_reached = confidence >= threshold
        hits = right[is_reached]
        if len(hits) > 0:
            interval = interval_of_hits(hits, None if groups is None else groups[is_reached])
            rows.append((threshold, len(hits), float(hits.mean()), interval))
    return rows


def in_bands(predictions: Iterable[tuple[float, bool]]) -> np.ndarray:
    """Condense the predictions for one example, each a confidence and whether it is right, to a row of fixed length.

    For each band of confidence, and there for the wrong and the right ones, it has their count and summed confidence.
    """
    bands = np.zeros((len(_BAND_STARTS), 2, 2), dtype=np.float32)
    for confidence, is_right in predictions:
        if np.isfinite(confidence):
            bands[_BAND_STARTS.searchsorted(confidence, side="right") - 1, int(is_right)] += (1, confidence)
    return bands.ravel()


def from_bands(rows: np.ndarray, groups: np.ndarray | None) -> RatedPredictions:
    """Undo `in_bands` for a row of each example. The predictions for one example are of one group."""
    bands = rows.reshape(len(rows), len(_BAND_STARTS), 2, 2)
    example, band, is_right = np.nonzero(bands[..., 0])
    counts, sums = bands[example, band, is_right].astype(float).T
    confidence = np.maximum(sums / counts, _BAND_STARTS[band])  # Rounding must not put one below its threshold.
    group = example if groups is None else groups[example]
    group_numbers = np.unique(group, return_inverse=True)[1]
    repeats = counts.astype(int)
    return RatedPredictions(
        confidence.repeat(repeats), is_right.astype(bool).repeat(repeats), group_numbers.repeat(repeats)
    )
