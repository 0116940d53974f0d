"""The score by which checkpoints are ranked."""

import math
from dataclasses import dataclass
from typing import Any

from lit_models.loading.checkpoint_content import Checkpoint

STATE_KEY = "BestCheckpoint"
"""Where `BestCheckpoint` keeps its state, among the callbacks of a checkpoint."""

WITHOUT_VALIDATION = "train_epoch_loss"
"""The metric that ranks the checkpoints of a run that has no validation data."""

# Stored runs hold scores in float32. The same score in float64 differs from those in about the eighth digit.
_TIE_TOLERANCE = 1e-6


def is_better_lower(metric: str) -> bool:
    """Guess the direction of a metric that nobody has declared: only losses and specialization are better lower."""
    return "loss" in metric or "specialization" in metric


@dataclass(frozen=True)
class Score:
    """The result of one validation, or of one epoch where there is no validation data."""

    step: int
    metric: str
    value: float
    loss: float

    def beats(self, other: "Score | None", mode: str | None = None) -> bool:
        """Return whether this is the better score. NaN beats no number.

        Values that differ only by rounding are a tie, which goes to the lower loss.
        """
        if other is None or math.isnan(other.value):
            return True
        if self.metric != other.metric:  # Their values cannot be compared, and any validation says more.
            return other.metric == WITHOUT_VALIDATION
        if math.isclose(self.value, other.value, rel_tol=_TIE_TOLERANCE):
            return self.loss < other.loss
        is_lower_better = mode == "min" or (mode is None and is_better_lower(self.metric))
        return self.value < other.value if is_lower_better else self.value > other.value

    def is_same(self, other: "Score | None") -> bool:
        """Return whether two scores are equal, taking NaN to equal NaN."""
        return repr(self) == repr(other)


def best_in_state(state: dict[str, Any]) -> Score | None:
    """Return the best score in a saved state of `BestCheckpoint`, if it has one."""
    best = state.get("best")
    return Score(**best) if best else None


def best_score(checkpoint: Checkpoint) -> Score | None:
    """Return the best score that a run had reached when it wrote `checkpoint`."""
    return best_in_state(checkpoint.callback_state(STATE_KEY))
