"""Whether probabilities mean what they say: the temperature that makes them, and what they are then good for."""

import numpy as np
from scipy import optimize, special

from lit_models.metrics.uncertainty import share_interval

_TEMPERATURES = 0.02, 50.0
_BINS = 15
_THRESHOLDS = 0, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The divisor of the logits that gives the labels the highest likelihood (Guo et al., 2017).

    As in Platt's scaling, one label in n + 2 is taken to be wrong. A few right answers then give no certainty.
    """
    logits = logits.astype(float) - logits.max(axis=1, keepdims=True)
    own, doubt = logits[np.arange(len(labels)), labels], 1 / (len(labels) + 2)
    expected = ((1 - doubt) * own + doubt * (logits.sum(axis=1) - own) / (logits.shape[1] - 1)).mean()

    def loss(log_temperature: float) -> float:
        scale = np.exp(-log_temperature)
        return special.logsumexp(scale * logits, axis=1).mean() - scale * expected

    return float(f"{np.exp(optimize.minimize_scalar(loss, bounds=np.log(_TEMPERATURES)).x):.4g}")


def reliability(confidence: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The examples, the mean confidence and the accuracy in each fifteenth of the scale that has any."""
    bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
    counts, stated, true = (np.bincount(bins, weights) for weights in (None, confidence, right))
    return np.column_stack([counts, stated / counts.clip(1), true / counts.clip(1)])[counts > 0]


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """The expected calibration error: the mean gap between confidence and accuracy."""
    counts, stated, true = reliability(confidence, right).T
    return float(np.average(abs(stated - true), weights=counts))


def threshold_table(confidence: np.ndarray, right: np.ndarray) -> list[tuple[float, int, float, list[float]]]:
    """Each threshold that any example reaches, how many do, their accuracy and its interval."""
    passed = ((threshold, right[confidence >= threshold]) for threshold in _THRESHOLDS)
    return [
        (threshold, len(hits), float(hits.mean()), share_interval(int(hits.sum()), len(hits)))
        for threshold, hits in passed
        if len(hits)
    ]
