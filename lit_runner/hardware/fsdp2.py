"""Sharded training whose checkpoints are the same single files as those of one device."""

from collections.abc import Mapping
from typing import Any

import torch
from lightning.pytorch.strategies import ModelParallelStrategy, Strategy
from torch import Tensor
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.optim import Optimizer


def _sliced_like(whole: Tensor, sharded: Tensor) -> Tensor:
    if isinstance(whole, DTensor) or not isinstance(sharded, DTensor) or getattr(whole, "shape", ()) != sharded.shape:
        return whole
    # Every rank has the file mapped, so each cuts its own slice and nothing is sent.
    return distribute_tensor(whole, sharded.device_mesh, sharded.placements, src_data_rank=None)


class FSDP2Strategy(ModelParallelStrategy):
    """Data-parallel over all devices.

    Lightning's own single-file path numbers the optimiser's state by the model's parameters, which
    is wrong with two weight-decay groups or frozen weights, and writes tied weights several times.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(tensor_parallel_size=1, save_distributed_checkpoint=False, **options)

    def setup_environment(self) -> None:
        """Keep the first mesh: the weights stay sharded over it from `fit` to `test`."""
        if self._device_mesh is None:
            self._data_parallel_size = self.num_nodes * self.num_processes
            super().setup_environment()

    @property
    def lightning_restore_optimizer(self) -> bool:
        """Have Lightning call `load_optimizer_state_dict`."""
        return True

    def _whole(self, value: Any) -> Any:
        """Gather one tensor at a time, and keep it on the host of rank 0 alone."""
        if not isinstance(value, DTensor):
            return value
        whole = value.full_tensor().detach()
        return whole.to("cpu", copy=True) if self.is_global_zero else None

    def lightning_module_state_dict(self) -> dict[str, Any]:
        assert self.lightning_module is not None
        state = self.lightning_module.state_dict(keep_vars=True)
        distinct = {id(value): value for value in state.values()}
        gathered = {key: self._whole(value) for key, value in distinct.items()}
        return {name: gathered[id(value)] for name, value in state.items()}

    def optimizer_state(self, optimizer: Optimizer) -> dict[str, Any]:
        state = optimizer.state_dict()
        whole = {
            index: {name: self._whole(value) for name, value in each.items()}
            for index, each in sorted(state["state"].items())
        }
        return state | {"state": whole}

    def load_checkpoint(self, checkpoint_path: Any, weights_only: bool | None = None) -> dict[str, Any]:
        """Map the file, so that the ranks of a node share one copy of it."""
        return torch.load(checkpoint_path, map_location="cpu", weights_only=True, mmap=True)

    def load_model_state_dict(self, checkpoint: Mapping[str, Any], strict: bool = True) -> None:
        """Load this rank's slice of each weight."""
        assert self.lightning_module is not None
        own = self.lightning_module.state_dict()
        sliced = {name: _sliced_like(value, own.get(name, value)) for name, value in checkpoint["state_dict"].items()}
        Strategy.load_model_state_dict(self, {"state_dict": sliced}, strict)

    def load_optimizer_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        """Load this rank's slice of each moment that has the shape of its weight."""
        for optimizer, saved in zip(self.optimizers, checkpoint["optimizer_states"], strict=True):
            parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
            sliced = {
                index: {name: _sliced_like(value, parameters[index]) for name, value in state.items()}
                for index, state in saved["state"].items()
            }
            optimizer.load_state_dict(saved | {"state": sliced})
