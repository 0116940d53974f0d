"""Devices that a vendor's package adds to PyTorch, and that Lightning does not know."""

import importlib
from typing import Any, ClassVar

import torch
import torch.distributed
from lightning.pytorch.accelerators import Accelerator
from lightning.pytorch.plugins.environments import TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy, Strategy
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from lit_runner.errors import UsageError


class NativeAccelerator(Accelerator):
    """Drives `torch.<device_type>`, which has the functions of `torch.cuda`."""

    device_type: ClassVar[str]
    package: ClassVar[str]
    backend: ClassVar[str]
    """The backend of the process group."""
    how_to_install: ClassVar[str]
    compiles_shapes = True
    """Whether the device compiles each shape that it meets. The data module then uses static shapes."""

    def __init__(self) -> None:
        try:
            importlib.import_module(self.package)
        except ImportError as error:
            raise UsageError(
                f"--trainer.accelerator {self.name()} needs {self.package} ({error}). {self.how_to_install}"
            ) from None
        self.prepare()
        if not self.is_available():
            raise UsageError(f"{self.package} finds no {self.name()} device. {self.how_to_install}")

    def prepare(self) -> None:
        """Do whatever has to come before the first call to `torch.<device_type>`."""

    @classmethod
    def name(cls) -> str:
        return cls.device_type

    @classmethod
    def is_available(cls) -> bool:
        return torch.get_device_module(cls.device_type).is_available()

    @classmethod
    def auto_device_count(cls) -> int:
        return torch.get_device_module(cls.device_type).device_count()

    @classmethod
    def parse_devices(cls, devices: Any) -> list[int]:
        """Return the indices of the devices, given a list of them, a count, or -1 for all."""
        present = cls.auto_device_count()
        if isinstance(devices, list):
            indices = devices
        elif str(devices).removeprefix("-").isdigit():
            count = present if int(devices) == -1 else int(devices)
            indices = list(range(count))
        else:
            raise UsageError(f"--trainer.devices takes a count or a list such as [0,2], not {devices}.")
        # Under torchrun a process may be shown only its own device.
        sees_all_devices = not TorchElasticEnvironment.detect()
        if not indices or (sees_all_devices and max(indices) >= present):
            raise UsageError(f"--trainer.devices asks for {indices}, and there are {present} {cls.name()} device(s).")
        return indices

    @classmethod
    def get_parallel_devices(cls, devices: list[int]) -> list[torch.device]:
        return [torch.device(cls.device_type, index) for index in devices]

    def setup_device(self, device: torch.device) -> None:
        """Select the device. Given an accelerator that it does not know, Lightning would pick the CPU."""
        if device.type != self.device_type:
            raise UsageError(f"This strategy runs on {device.type}, not {self.name()}. Leave out --trainer.strategy.")
        self.select(device)

    def select(self, device: torch.device) -> None:
        """Make `device` the current device of this process."""
        torch.get_device_module(self.device_type).set_device(device.index)

    def teardown(self) -> None:
        """Do nothing, because the accelerator holds nothing to release."""

    def strategy(self, devices: Any, num_nodes: int) -> Strategy:
        """Return the strategy for one device, or DDP for several."""
        indices = self.parse_devices(-1 if devices == "auto" else devices)
        parallel_devices = self.get_parallel_devices(indices)
        if len(parallel_devices) * num_nodes == 1:
            return SingleDeviceStrategy(parallel_devices[0])
        return NativeDDPStrategy(process_group_backend=self.backend)


class NativeDDPStrategy(DDPStrategy):
    """Runs DDP without the CUDA stream that Lightning opens for every device but the CPU."""

    def _setup_model(self, model: nn.Module) -> DistributedDataParallel:
        return DistributedDataParallel(model, **self._ddp_kwargs)


class AscendAccelerator(NativeAccelerator):
    """Drives Huawei's Ascend NPUs."""

    device_type = "npu"
    package = "torch_npu"
    backend = "hccl"
    how_to_install = (
        "Install Huawei's driver and CANN, source its set_env.sh, and pip install the torch-npu for your torch."
    )
