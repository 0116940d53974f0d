"""Sharded training whose checkpoints are the same single files as those of one device."""

from collections.abc import Mapping
from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.strategies import ModelParallelStrategy, Strategy
from torch import Tensor
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.optim import Optimizer

from lit_models.training import lightning_internals


def _sliced_like(whole: Tensor, sharded: Tensor) -> Tensor:
    """Return this rank's slice of a saved tensor, if it belongs to a sharded one of the same shape."""
    if isinstance(whole, DTensor) or not isinstance(sharded, DTensor):
        return whole
    if getattr(whole, "shape", ()) != sharded.shape:  # It may be a step count, for example.
        return whole
    # Every rank has the file mapped, so each cuts its own slice and nothing is sent.
    return distribute_tensor(whole, sharded.device_mesh, sharded.placements, src_data_rank=None)


class FSDP2Strategy(ModelParallelStrategy):
    """Shards the model over all devices, each of which trains on data of its own.

    Lightning's own single-file path numbers the optimiser's state by the model's parameters, which
    is wrong with two weight-decay groups or frozen weights, and writes tied weights several times.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(tensor_parallel_size=1, save_distributed_checkpoint=False, **options)

    def connect(self, model: LightningModule) -> None:
        """Give the mesh to a module that was built after it. Lightning gives it only to the module that it had then."""
        super().connect(model)
        lightning_internals.give_device_mesh(model, self._device_mesh)

    def setup_environment(self) -> None:
        """Build the device mesh only once, because the weights stay sharded over it from `fit` to `test`."""
        if self._device_mesh is None:
            self._data_parallel_size = self.num_nodes * self.num_processes
            super().setup_environment()

    @property
    def lightning_restore_optimizer(self) -> bool:
        """Have Lightning call `load_optimizer_state_dict`."""
        return True

    def _gather_on_first_host(self, value: Any) -> Any:
        """Return a sharded tensor whole, on the CPU of rank 0. The other ranks get None, and so keep no copy."""
        if not isinstance(value, DTensor):
            return value
        whole = value.full_tensor().detach()
        return whole.to("cpu", copy=True) if self.is_global_zero else None

    def lightning_module_state_dict(self) -> dict[str, Any]:
        assert self.lightning_module is not None
        state = self.lightning_module.state_dict(keep_vars=True)
        gathered_by_id: dict[int, Any] = {}  # Tied weights are gathered once, and stay one tensor.
        for value in state.values():
            if id(value) not in gathered_by_id:
                gathered_by_id[id(value)] = self._gather_on_first_host(value)
        return {name: gathered_by_id[id(value)] for name, value in state.items()}

    def optimizer_state(self, optimizer: Optimizer) -> dict[str, Any]:
        state = optimizer.state_dict()
        gathered = {}
        for index, parameter_state in sorted(state["state"].items()):
            gathered[index] = {name: self._gather_on_first_host(value) for name, value in parameter_state.items()}
        return state | {"state": gathered}

    def load_checkpoint(self, checkpoint_path: Any, weights_only: bool | None = None) -> dict[str, Any]:
        """Map the file, so that the ranks of a node share one copy of it."""
        return torch.load(checkpoint_path, map_location="cpu", weights_only=True, mmap=True)

    def load_model_state_dict(self, checkpoint: Mapping[str, Any], strict: bool = True) -> None:
        """Load this rank's slice of each weight."""
        assert self.lightning_module is not None
        sharded = self.lightning_module.state_dict()
        sliced = {}
        for name, value in checkpoint["state_dict"].items():
            sliced[name] = _sliced_like(value, sharded[name]) if name in sharded else value
        Strategy.load_model_state_dict(self, {"state_dict": sliced}, strict)

    def load_optimizer_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        """Load this rank's slice of each moment that has the shape of its weight."""
        for optimizer, saved in zip(self.optimizers, checkpoint["optimizer_states"], strict=True):
            parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
            sliced = {}
            for index, state in saved["state"].items():
                sliced[index] = {name: _sliced_like(value, parameters[index]) for name, value in state.items()}
            optimizer.load_state_dict(saved | {"state": sliced})
