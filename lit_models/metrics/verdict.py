"""How far the scores of one evaluation can be believed."""

from dataclasses import dataclass, field
from typing import Any

from lit_models.score_text import score_text

_OF_BEST_CHECKPOINT = "This score is optimistic, because the checkpoint was chosen by it."
_OF_TUNED_SETTINGS = "This score is optimistic, because the settings were chosen on some of these rows."

UNSEEN = "_unseen"
"""Ends the name of a score's twin, which leaves out the examples that are also in the training data."""
PASSES = "_passes"
"""Ends the name of the number that says how often training has gone over a part of a mixture."""


@dataclass
class Verdict:
    """The scores of one evaluation, each with its interval and baseline. They go by their logged names.

    Attributes:
        intervals: The low and the high end, at 95%.
        baseline: A way to answer without a model, in words.
        baseline_scores: What that gets on the same examples.
        seen: How many of the examples are also in the training data, or of a group that is.
        groups: How many groups the examples make, or 0 if they have none.
        unseen_groups: The same for the examples that are not `seen`.
        folds: How many folds have predicted the examples, or 0 if one model has.
        shown_first: The scores to show before the one that picks the best checkpoint.
        parts: For a mixture, the fields of each part's own verdict. Their scores are among `scores` too.
        unknown_labels: The labels of the examples that the model has no output for.
    """

    step: int
    examples: int
    scores: dict[str, float]
    intervals: dict[str, list[float]] = field(default_factory=dict)
    baseline: str | None = None
    baseline_scores: dict[str, float] = field(default_factory=dict)
    seen: int = 0
    groups: int = 0
    unseen_groups: int = 0
    folds: int = 0
    shown_first: list[str] = field(default_factory=list)
    parts: dict[str, dict[str, Any]] = field(default_factory=dict)
    unknown_labels: list[str] = field(default_factory=list)

    @property
    def is_of_training_set(self) -> bool:
        """Whether every example, or its group, is also in the training data."""
        return self.seen > 0 and self.seen == self.examples

    def headline(self, metric: str) -> str:
        """Return the name of the score to lead with: the metric's unseen twin, where it has one."""
        whole = metric.removesuffix(UNSEEN)
        return whole + UNSEEN if whole + UNSEEN in self.scores else whole

    def group_count(self, metric: str) -> int:
        """Return how many groups a score is over, or 0 if its examples have none."""
        return self.unseen_groups if metric.endswith(UNSEEN) else self.groups

    def _grouped_examples_of(self, metric: str) -> str:
        group_count = self.group_count(metric)
        groups = "one group" if group_count == 1 else f"{group_count:,} groups"
        if metric.endswith(UNSEEN):
            return f"the {self.examples - self.seen:,} examples that are new to the model, in {groups}."
        examples = f"{self.examples:,} examples in {groups}"
        if self.seen:
            return f"{examples}. For {self.seen:,} of the examples, the input or the group is in the training data."
        return f"{examples}."

    def _examples_of(self, metric: str) -> str:
        if self.groups:
            return self._grouped_examples_of(metric)
        if metric.endswith(UNSEEN):
            return f"the {self.examples - self.seen:,} examples that are not in the training data."
        if self.is_of_training_set:
            return f"{self.examples:,} examples. All are in the training data, so this is a score of the training set."
        if self.seen:
            return f"{self.examples:,} examples, of which {self.seen:,} are also in the training data."
        return f"{self.examples:,} examples."

    def caveat(self, is_tuned: bool = False) -> str:
        """Return why a validation's score is not quite that of the saved model on new rows."""
        if not self.folds:
            return f"{_OF_BEST_CHECKPOINT} So were the settings." if is_tuned else _OF_BEST_CHECKPOINT
        caveat = (
            f"Each row was predicted by one of {self.folds} models that did not train on it, and the saved model then "
            "trained on all rows. So the interval is approximate."
        )
        if self.seen:
            caveat = (
                f"Each row was held out by one of {self.folds} folds, but {self.seen:,} had been trained on all the "
                "same, by the base model or as a repeat. The interval is approximate."
            )
        return f"{caveat} {_OF_TUNED_SETTINGS}" if is_tuned else caveat

    def support(self, metric: str) -> str:
        """Return what has to be said beside a score: its interval, its examples and its baseline."""
        for part in self.parts.values():
            if metric in part["scores"]:
                return Verdict(**part).support(metric)
        interval = "No interval"
        if metric in self.intervals:
            low, high = self.intervals[metric]
            interval = f"95% interval {score_text(metric, low)} to {score_text(metric, high)}"
        text = f"{interval}, on {self._examples_of(metric)}"
        if self.unknown_labels:
            text += " Labels that the model does not know count as wrong."
        if metric in self.baseline_scores:
            text += f" Baseline, {self.baseline}: {score_text(metric, self.baseline_scores[metric])}."
        for name, passes in self.scores.items():
            if name.endswith(PASSES) and not self.parts:
                text += f" Training has passed over this part {passes:.2f} times."
        return text
