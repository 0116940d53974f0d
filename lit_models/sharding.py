"""FSDP2: each device keeps a slice of every weight, and gathers one block at a time."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn
from transformers.optimization import Adafactor


def is_sharded(model: nn.Module) -> bool:
    """Whether `shard` has been applied."""
    return any(hasattr(module, "unshard") for module in model.modules())


def _blocks(module: nn.Module) -> list[nn.Module]:
    """The members of the outermost lists of layers."""
    if isinstance(module, nn.ModuleList):
        return list(module)
    return [block for child in module.children() for block in _blocks(child)]


def shard(root: nn.Module, mesh: Any, entry_points: Iterable[str]) -> None:
    """Shard each block, and then what is left in `root`.

    The root is the Lightning module and not the transformers model: packing calls the encoder on
    its own, which would pass by that model's hooks. `entry_points` are the methods of `root`
    beside `forward` that use the weights.
    """
    from torch.distributed.fsdp import fully_shard, register_fsdp_forward_method

    for block in _blocks(root):
        fully_shard(block, mesh=mesh)
    # By default the root keeps its embeddings whole after a forward pass that has no backward one.
    fully_shard(root, mesh=mesh, reshard_after_forward=True)
    for name in entry_points:
        register_fsdp_forward_method(root, name)


class ShardedAdafactor(Adafactor):
    """transformers' Adafactor makes its factored moments as plain tensors, which shards do not mix with.

    Here they are whole on every device, as replicated tensors. They are only a row and a column.
    """

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take a step."""
        from torch.distributed.tensor import DTensor

        loss = None if closure is None else closure()
        for parameter in (parameter for group in self.param_groups for parameter in group["params"]):
            if parameter.dim() < 2 or parameter.grad is None:
                continue
            state = self.state[parameter]
            state.setdefault("step", 0)
            for name, size in (("exp_avg_sq_row", parameter.shape[0]), ("exp_avg_sq_col", parameter.shape[1])):
                if not isinstance(moment := state.get(name), DTensor):
                    moment = torch.zeros(size, device=parameter.device) if moment is None else moment
                    state[name] = DTensor.from_local(moment, parameter.device_mesh)
        super().step()
        return loss
