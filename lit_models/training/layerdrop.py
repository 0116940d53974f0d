"""LayerDrop that runs every layer, and discards the output of those that it drops.

transformers skips a dropped layer. Ranks then skip different ones, which hangs DDP and aborts FSDP2, and a
compiler meets another graph at every step.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


def _discard(rate: float, layer: nn.Module, args: tuple[Tensor, ...], output: Any) -> Any:
    if not layer.training:
        return output
    hidden = output if isinstance(output, Tensor) else output[0]
    hidden = torch.where(torch.rand((), device=hidden.device) < rate, args[0], hidden)
    return hidden if isinstance(output, Tensor) else (hidden, *output[1:])


def run_dropped_layers(model: nn.Module) -> None:
    """Replace each stack's LayerDrop with hooks that discard a layer's output. The config keeps its rates."""
    stacks: list[Any] = [part for part in model.modules() if getattr(part, "layerdrop", 0) and hasattr(part, "layers")]
    for stack in stacks:
        for layer in stack.layers:
            layer.register_forward_hook(partial(_discard, stack.layerdrop))
        stack.layerdrop = 0.0
