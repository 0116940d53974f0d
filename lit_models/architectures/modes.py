"""Runs a network without dropout for a while, in the middle of whatever it is doing."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn


@contextmanager
def in_eval_mode(network: nn.Module) -> Iterator[None]:
    """Put each layer back into its own mode afterwards, since a user may have frozen some in eval mode."""
    was_training = {layer: layer.training for layer in network.modules()}
    network.eval()
    try:
        yield
    finally:
        for layer, training in was_training.items():
            layer.training = training
