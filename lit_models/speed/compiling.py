"""`torch.compile`, block by block: the blocks of a stack share their code, so each shape is compiled once or twice."""

from functools import cache, partial
from typing import Any

import torch

from lit_models.sharding import blocks

# T5 has four kinds of block, and a split has four shapes. Past its limit torch would stop compiling.
_GRAPHS = 32


@cache
def _compiled(forward: Any, device_type: str) -> Any:
    if device_type == "xla":  # It compiles whole graphs by itself.
        return forward
    torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, _GRAPHS)
    return torch.compile(forward, dynamic=False, backend="neuron" if device_type == "neuron" else "inductor")


def _run(block: Any, *args: Any, **kwargs: Any) -> Any:
    forward = type(block).forward
    return (_compiled(forward, next(block.parameters()).device.type) if block.training else forward)(
        block, *args, **kwargs
    )


def compile_blocks(model: Any) -> None:
    """Compile each transformer block for training. Evaluation, whose shapes vary, runs as it is."""
    for block in blocks(model):
        block.forward = partial(_run, block)
