"""A module's weights on their way to another device, into a checkpoint, and back."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning.fabric.utilities.apply_func import move_data_to_device
from torch import nn


def _first_names(module: nn.Module) -> dict[str, str]:
    """Map each name of a parameter to the first of its names. A tied weight has several."""
    first = {id(parameter): name for name, parameter in module.named_parameters()}
    return {name: first[id(parameter)] for name, parameter in module.named_parameters(remove_duplicate=False)}


@contextmanager
def staying_tied(module: nn.Module) -> Iterator[None]:
    """Tie weights again after a move to XLA or back, which makes a copy of a tied weight for each of its names."""
    first_names = _first_names(module)
    yield
    for name, first in first_names.items():
        if module.get_parameter(name) is not module.get_parameter(first):
            owner, _, attribute = name.rpartition(".")
            setattr(module.get_submodule(owner), attribute, module.get_parameter(first))


def frozen_names(module: nn.Module) -> set[str]:
    """Return the names of the weights that do not train."""
    return {name for name, weight in module.named_parameters(remove_duplicate=False) if not weight.requires_grad}


def _entries_with_weights(checkpoint: dict[str, Any]) -> list[str]:
    """Return the keys that hold weights. With `WeightAveraging` the second has those that training goes on from."""
    return [key for key in ("state_dict", "current_model_state") if key in checkpoint]


def leave_out(checkpoint: dict[str, Any], names: set[str]) -> None:
    """Take some weights out of a checkpoint. That of a LoRA run only names its frozen base."""
    for key in _entries_with_weights(checkpoint):
        checkpoint[key] = {name: weight for name, weight in checkpoint[key].items() if name not in names}


def put_back(checkpoint: dict[str, Any], module: nn.Module, names: set[str]) -> None:
    """Take from `module` what `leave_out` has left out."""
    base = {name: weight for name, weight in module.state_dict().items() if name in names}
    for key in _entries_with_weights(checkpoint):
        checkpoint[key] = base | checkpoint[key]


def are_finite(module: nn.Module) -> bool:
    """Return whether this device's part of the weights that train has no NaN and no infinity."""
    sums = []
    for weight in module.parameters():
        if weight.requires_grad:
            local_part = weight.to_local() if hasattr(weight, "to_local") else weight
            sums.append(local_part.detach().sum(dtype=torch.float32))
    return bool(torch.stack(sums).isfinite().all())


def bring_to_host(checkpoint: dict[str, Any], module: nn.Module) -> None:
    """Move a checkpoint's tensors to the host, so that it opens on any machine. A tied weight is copied once."""
    first_names = _first_names(module)
    for key in _entries_with_weights(checkpoint):
        on_host: dict[str, torch.Tensor] = {}
        for name, weight in checkpoint[key].items():
            first = first_names.get(name, name)
            on_host[name] = on_host[first] if first in on_host else weight.cpu()
        checkpoint[key] = on_host
    for key in checkpoint.keys() & {"optimizer_states", "loops", "averaging_state"}:
        checkpoint[key] = move_data_to_device(checkpoint[key], "cpu")
