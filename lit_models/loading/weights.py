"""A module's weights on their way to another device, into a checkpoint, and back."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning.fabric.utilities.apply_func import move_data_to_device
from torch import nn


def _first_names(module: nn.Module) -> dict[str, str]:
    """For each name of a parameter, the first of the names that it has."""
    first = {id(parameter): name for name, parameter in module.named_parameters()}
    return {name: first[id(parameter)] for name, parameter in module.named_parameters(remove_duplicate=False)}


@contextmanager
def staying_tied(module: nn.Module) -> Iterator[None]:
    """A move to XLA or back makes a copy of a tied weight for each of its names."""
    names = _first_names(module)
    yield
    for name, first in names.items():
        if module.get_parameter(name) is not module.get_parameter(first):
            owner, _, attribute = name.rpartition(".")
            setattr(module.get_submodule(owner), attribute, module.get_parameter(first))


def frozen_names(module: nn.Module) -> set[str]:
    """Those of the weights that do not train."""
    return {name for name, each in module.named_parameters(remove_duplicate=False) if not each.requires_grad}


def _parts(checkpoint: dict[str, Any]) -> list[str]:
    """With `WeightAveraging` the first is the average, and the second the weights that training goes on from."""
    return [part for part in ("state_dict", "current_model_state") if part in checkpoint]


def leave_out(checkpoint: dict[str, Any], names: set[str]) -> None:
    """Of a LoRA run's base, which the checkpoint only names."""
    for part in _parts(checkpoint):
        checkpoint[part] = {name: value for name, value in checkpoint[part].items() if name not in names}


def put_back(checkpoint: dict[str, Any], module: nn.Module, names: set[str]) -> None:
    """Take from `module` what `leave_out` has left out."""
    base = {name: value for name, value in module.state_dict().items() if name in names}
    for part in _parts(checkpoint):
        checkpoint[part] = base | checkpoint[part]


def are_finite(module: nn.Module) -> bool:
    """Of those that train, on this device."""
    shards = [getattr(each, "to_local", each.detach)() for each in module.parameters() if each.requires_grad]
    return bool(torch.stack([each.detach().sum(dtype=torch.float32) for each in shards]).isfinite().all())


def bring_to_host(checkpoint: dict[str, Any], module: nn.Module) -> None:
    """A checkpoint then opens on any machine. Tied weights are copied, and so written, once."""
    first = _first_names(module)
    for part in _parts(checkpoint):
        copies = {name: value.cpu() for name, value in checkpoint[part].items() if first.get(name, name) == name}
        checkpoint[part] = {name: copies[first.get(name, name)] for name in checkpoint[part]}
    for part in checkpoint.keys() & {"optimizer_states", "loops", "averaging_state"}:
        checkpoint[part] = move_data_to_device(checkpoint[part], "cpu")
