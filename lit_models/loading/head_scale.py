"""Folding a scale into a head's last layer, so that a saved model needs no code of ours around it."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn


def rescaled(head: nn.Linear, factor: float, offset: float = 0.0) -> dict[str, Tensor]:
    """Return the weights of a head that gives `factor` times this one's output, plus `offset`."""
    # In half precision a large offset would swallow the differences.
    weights = {"weight": head.weight.detach().float() * factor}
    if head.bias is not None:
        weights["bias"] = head.bias.detach().float() * factor + offset
    return weights


@contextmanager
def temporarily_rescaled(head: nn.Linear, factor: float, offset: float = 0.0) -> Iterator[None]:
    """Give a head its `rescaled` weights for a while. It gets its own back bit for bit."""
    own = dict(head.named_parameters())
    try:
        for name, value in rescaled(head, factor, offset).items():
            setattr(head, name, nn.Parameter(value))
        yield
    finally:
        for name, parameter in own.items():
            setattr(head, name, parameter)
