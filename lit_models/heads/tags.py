"""The head of a tagger."""

from typing import Any

from torch import Tensor

from lit_models.heads.base import Head


class TagHead(Head):
    """The head for tagging. At every token, it gives a logit for each tag.

    Args:
        backbone: The module's `backbone`.
        label_names: The names of the tags, in the order of their ids. By default they come from the training data, or
            from the pretrained head.
        class_weights: The weights in the training loss: `"balanced"`, `"sqrt"`, or a dictionary by name. By default
            there are none.
    """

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
