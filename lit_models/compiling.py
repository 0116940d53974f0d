"""`torch.compile`, block by block: the blocks of a stack share their code, so each shape is compiled once or twice."""

from functools import partial
from typing import Any

import torch

from lit_models.sharding import blocks

# T5 has four kinds of block, and a split has four shapes. Past its limit torch would stop compiling.
_GRAPHS = 32


def _run(block: Any, compiled: Any, *args: Any, **kwargs: Any) -> Any:
    return (compiled if block.training else type(block).forward)(block, *args, **kwargs)


def compile_blocks(model: Any) -> None:
    """Compile each transformer block for training. Evaluation, whose shapes vary, runs as it is."""
    torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, _GRAPHS)
    backend = "neuron" if "neuron" in torch.compiler.list_backends() else "inductor"
    for block in blocks(model):
        block.forward = partial(_run, block, torch.compile(type(block).forward, dynamic=False, backend=backend))
