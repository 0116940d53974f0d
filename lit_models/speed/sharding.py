"""FSDP2: each device keeps a slice of every weight, and gathers one block at a time."""

from collections.abc import Iterable
from typing import Any

from torch import nn


def is_sharded(model: nn.Module) -> bool:
    """Return whether `shard` has been applied."""
    return any(hasattr(module, "unshard") for module in model.modules())


def blocks(module: nn.Module) -> list[nn.Module]:
    """Return the members of the outermost lists of layers."""
    if isinstance(module, nn.ModuleList):
        return list(module)
    return [block for child in module.children() for block in blocks(child)]


def shard(root: nn.Module, mesh: Any, entry_points: Iterable[str]) -> None:
    """Shard each block, and then what is left in `root`.

    The root is the Lightning module and not the transformers model: packing calls the encoder on
    its own, which would pass by that model's hooks. `entry_points` are the methods of `root`
    beside `forward` that use the weights.
    """
    from torch.distributed.fsdp import fully_shard, register_fsdp_forward_method

    for block in blocks(root):
        fully_shard(block, mesh=mesh)
    # By default the root keeps its embeddings whole after a forward pass that has no backward one.
    fully_shard(root, mesh=mesh, reshard_after_forward=True)
    for name in entry_points:
        register_fsdp_forward_method(root, name)
