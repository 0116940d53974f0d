"""Runs some layers of T5 in fewer operations than `transformers` does: its norm, its GELU and its position bias.

A GPU's host pays for each operation, and its memory is read for each.
"""

from functools import partial
from typing import Any

from torch import Tensor, nn
from transformers.activations import NewGELUActivation

_RMS_NORMS = ("T5LayerNorm", "MT5LayerNorm", "UMT5LayerNorm")


def _rms_norm(layer: Any, hidden: Tensor) -> Tensor:
    if hidden.dtype != layer.weight.dtype:  # The fused kernel takes one type only.
        return type(layer).forward(layer, hidden)
    return nn.functional.rms_norm(hidden, layer.weight.shape, layer.weight, layer.variance_epsilon)


def _tanh_gelu(hidden: Tensor) -> Tensor:
    return nn.functional.gelu(hidden, approximate="tanh")


def _look_up_by_head(table: nn.Embedding, buckets: Tensor) -> Tensor:
    """Return T5's position bias. On the CPU, an embedding's backward pass makes a call for each pair of positions."""
    by_head = table.weight.T.index_select(1, buckets.flatten())
    return by_head.view(-1, *buckets.shape).movedim(0, -1)


def fuse_layers(model: Any, device_type: str) -> None:
    """Have a model's layers run fused, where the device has the kernel. Their classes and weights stay as they are."""
    for name, layer in model.named_modules():
        if type(layer).__name__ in _RMS_NORMS and device_type in ("cpu", "cuda"):
            vars(layer)["forward"] = partial(_rms_norm, layer)
        elif type(layer) is NewGELUActivation and device_type in ("cpu", "cuda"):
            vars(layer)["forward"] = _tanh_gelu
        elif name.endswith(".relative_attention_bias") and type(layer) is nn.Embedding and device_type == "cpu":
            vars(layer)["forward"] = partial(_look_up_by_head, layer)
