"""Puts torch's fused operations in the place of two layers that `transformers` writes out step by step.

They are T5's norm, and the GELU of T5 v1.1. A GPU's host pays for each step, and its memory is read for each.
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


def fuse_layers(model: Any, device_type: str) -> None:
    """Have a model's layers run fused, where the device has the kernel. Their classes and weights stay as they are."""
    for layer in model.modules():
        if type(layer).__name__ in _RMS_NORMS and device_type == "cuda":
            vars(layer)["forward"] = partial(_rms_norm, layer)
        elif type(layer) is NewGELUActivation and device_type in ("cpu", "cuda"):
            vars(layer)["forward"] = _tanh_gelu
