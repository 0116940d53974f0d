"""`torch.compile`: a training step's forward pass and loss as one graph, and its backward pass as another."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from datamodules.batch import Batch
from lit_models.speed.sharding import blocks

# T5 has four kinds of block, and a split has four shapes. Past its limit torch would stop compiling.
_GRAPHS = 32
_HAVE_CUDA_GRAPHS = ("cuda",)


@cache
def _compiled(function: Any, device_type: str, static: bool = True, replays: bool = False) -> Any:
    if device_type == "xla":  # It compiles whole graphs by itself.
        return function
    torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, _GRAPHS)
    # By default torch takes a graph that it traced without hooks for a layer that has one, and so skips a head mask.
    torch._dynamo.config.skip_nnmodule_hook_guards = False
    if device_type == "neuron":
        return torch.compile(function, dynamic=False, backend="neuron")
    # With inductor's generator for the CPU, no two layers have the same kernel, and each is compiled apart.
    options: dict[str, Any] = {"triton.cudagraphs": replays, "fallback_random": device_type == "cpu"}
    return torch.compile(function, dynamic=False if static else None, options=options)


def replays_graphs(batch: Batch) -> bool:
    """Return whether a compiled step on this batch runs as a CUDA graph."""
    # DDP splits the step into several graphs, and replaying those has crashed in several releases of torch.
    has_peers = torch.distributed.is_available() and torch.distributed.is_initialized()
    return batch.static and batch.inputs.ids.device.type in _HAVE_CUDA_GRAPHS and not has_peers


def compiled_loss(
    function: Callable[[Any, Batch], Tensor], module: nn.Module, batch: Batch, index_in_step: int
) -> Tensor:
    """Return `function(module, batch)`, compiled. On one GPU a static shape runs as a CUDA graph."""
    device_type = batch.inputs.ids.device.type
    if not replays_graphs(batch):
        return _compiled(function, device_type, batch.static)(module, batch)
    # A replay writes over all that the one before gave: its loss, and the gradients that later batches add to.
    if index_in_step == 1:
        for parameter in module.parameters():
            if parameter.grad is not None:
                parameter.grad = parameter.grad.clone()
    torch.compiler.cudagraph_mark_step_begin()
    return _compiled(function, device_type, replays=True)(module, batch).clone()


def _run(block: Any, *args: Any, **kwargs: Any) -> Any:
    forward = type(block).forward
    if block.training:
        forward = _compiled(forward, next(block.parameters()).device.type)
    return forward(block, *args, **kwargs)


def compile_blocks(model: Any) -> None:
    """Compile each transformer block alone, for training. FSDP2 gathers weights between them, outside any graph."""
    for block in blocks(model):
        block.forward = partial(_run, block)
