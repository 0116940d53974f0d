"""A file for each kind of score, and what all of them share: gathering, calibration and intervals."""

from lit_models.metrics.sums import Ratio

__all__ = ["Ratio"]
