"""Several XLA devices, each in a process of its own."""

from datetime import timedelta
from functools import cache
from typing import Any

import torch
import torch.distributed
from lightning import Trainer
from lightning.pytorch.strategies import DDPStrategy, XLAStrategy
from torch import Tensor

from lit_models.training.ranks import host_vote
from lit_runner.errors import UsageError


@cache
def _join_devices(local_rank: int, process_count: int) -> None:
    """Do what torch-xla does under torchrun. A study has a strategy for each run, but a process joins only once."""
    from torch_xla._internal import pjrt

    pjrt.initialize_multiprocess(local_rank, process_count)


class XLAProcessStrategy(XLAStrategy):
    """A strategy for several XLA devices, with a process for each. The processes are started as for DDP.

    Either torchrun starts them, or the command is run again for each device. Lightning's `XLAStrategy` forks inside
    `fit` instead, which hides signals from the children. On Trainium, torchrun has started the processes already.

    Only gradients go between devices. Flags, counts and objects go between the hosts over gloo, because on the
    device each would cost a compile and a stall.

    Args:
        **options: Arguments for Lightning's `XLAStrategy`.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(sync_module_states=False, **options)
        self.cluster_environment = None  # Lightning then detects torchrun or SLURM.
        self._start_method = "popen"
        self._process_group_backend = "gloo"
        self._timeout = timedelta(hours=4)  # A host waits for as long as another one compiles.
        self._launched = True
        self._joined = False

    _configure_launcher = DDPStrategy._configure_launcher
    set_world_ranks = DDPStrategy.set_world_ranks
    broadcast = DDPStrategy.broadcast
    barrier = DDPStrategy.barrier
    teardown = DDPStrategy.teardown

    @property
    def root_device(self) -> torch.device:
        """The CPU, until this process has been given its device. A runtime that starts earlier takes all devices."""
        import torch_xla

        return torch_xla.device() if self._joined else torch.device("cpu")

    def setup_distributed(self) -> None:
        """Join the other hosts, and then the other devices."""
        from torch_xla import runtime

        if self._joined:
            return
        DDPStrategy.setup_distributed(self)
        _join_devices(self.local_rank, self.num_processes)
        if runtime.addressable_device_count() != 1 or runtime.world_size() != self.world_size:
            raise UsageError(
                f"{self.world_size} processes were started, but XLA joins {runtime.world_size()} device(s), "
                f"{runtime.addressable_device_count()} to a process. Start one process for each device of all "
                "hosts. The CPU device and TPUs before v4 run with --trainer.devices 1."
            )
        self._joined = True

    def setup(self, trainer: Trainer) -> None:
        """Start from rank 0's weights, while they are still on the host."""
        assert self.model is not None
        if trainer.state.fn == "fit":
            for parameter in self.model.parameters():
                torch.distributed.broadcast(parameter.detach(), 0)
        super().setup(trainer)

    def process_dataloader(self, dataloader: object) -> Any:
        """Leave the loader alone. torch-xla's wrapper would end graphs where it sees fit."""
        return dataloader

    def reduce(self, output: Any, group: Any = None, reduce_op: Any = "mean") -> Any:
        if not isinstance(output, Tensor):
            return output
        return DDPStrategy.reduce(self, output.cpu(), group, reduce_op).to(output.device)

    def all_gather(self, tensor: Tensor, group: Any = None, sync_grads: bool = False) -> Tensor:
        """Gather on the hosts, where the result stays."""
        return DDPStrategy.all_gather(self, tensor.cpu(), group)

    def reduce_boolean_decision(self, decision: bool, all: bool = True) -> bool:
        return host_vote(decision, all)
