"""Whether probabilities mean what they say: the temperature that corrects them, and how to check them."""

import numpy as np
from scipy import optimize, special

from lit_models.metrics.uncertainty import interval_of_hits

_TEMPERATURE_RANGE = (0.02, 50.0)
_BINS = 15
_THRESHOLDS = (0, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)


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
