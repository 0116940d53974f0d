"""The head of a tagger."""

from typing import Any

from torch import Tensor

from lit_models.heads.base import Head


class TagHead(Head):
    """Gives a logit for each tag, at every token."""

    class_suffix = "ForTokenClassification"

    def fits(self, config: Any) -> bool:
        return True

    @property
    def penalty(self) -> float:
        """Hold the weights back less than for whole texts, since most words have the same tag and teach little."""
        return 1 / 20

    def starting_bias(self, counts: Tensor, rows: int) -> Tensor:
        """Return the log of each tag's share of the words, as the loss weighs them."""
        if self.label_weights is not None:
            counts = counts * self.label_weights
        return counts.log().log_softmax(dim=0)
