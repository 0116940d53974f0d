"""Folds a scale into a head's last layer, so that a saved model needs no code of ours around it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn


def last_layer(model: Any) -> nn.Linear:
    """Return the last layer of a model's head. XLM-RoBERTa and CamemBERT list their head before their body."""
    has_body = model.base_model is not model
    body = set(model.base_model.modules()) if has_body else set()
    head_layers = [layer for layer in model.modules() if isinstance(layer, nn.Linear) and layer not in body]
    return head_layers[-1]


@dataclass(frozen=True)
class Scale:
    """Multiplies an output by `factor`, and then adds `offset`."""

    factor: float = 1.0
    offset: float = 0.0

    def apply(self, outputs: Tensor) -> Tensor:
        return outputs * self.factor + self.offset

    def weights_of(self, layer: nn.Linear) -> dict[str, Tensor]:
        """Return the weights of a layer that gives the scaled output of this one."""
        # They are in fp32, since in half precision a large offset would swallow the differences.
        weights = {"weight": layer.weight.detach().float() * self.factor}
        if layer.bias is not None:
            weights["bias"] = self.apply(layer.bias.detach().float())
        return weights

    def fold_into(self, layer: nn.Linear) -> None:
        """Change a layer for good, so that it gives the scaled output."""
        layer.load_state_dict(self.weights_of(layer))

    @contextmanager
    def folded_into(self, layer: nn.Linear) -> Iterator[None]:
        """Change a layer for a while, so that it gives the scaled output. It gets its weights back bit for bit."""
        if self == Scale():
            yield
            return
        original = dict(layer.named_parameters())
        try:
            for name, value in self.weights_of(layer).items():
                setattr(layer, name, nn.Parameter(value))
            yield
        finally:
            for name, parameter in original.items():
                setattr(layer, name, parameter)
