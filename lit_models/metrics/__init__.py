"""A file for each kind of score. Each is exact over any batches and devices."""

from lit_models.metrics.answers import answer_scores
from lit_models.metrics.sums import HostMetrics, Ratio, take

__all__ = ["HostMetrics", "Ratio", "answer_scores", "take"]
