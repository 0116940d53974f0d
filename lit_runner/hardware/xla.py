"""Runs any PJRT device through Lightning's XLA classes, which on their own know only TPUs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import torch
from lightning.pytorch.accelerators import XLAAccelerator
from lightning.pytorch.plugins import XLAPrecision
from torch import Tensor, nn

from lit_models.loading import transformers_internals
from lit_runner import hardware
from lit_runner.errors import UsageError

_FULL_PRECISION_NAMES = {"32": "32-true", "bf16": "bf16-mixed"}


def _may_be_tpu() -> bool:
    device = os.environ.get("PJRT_DEVICE")
    if device:
        return device == "TPU"
    return bool(find_spec("libtpu")) or "TPU_LIBRARY_PATH" in os.environ


def keep_off_cloud_metadata() -> None:
    """On a machine without a TPU, stop torch-xla from calling Google's metadata service.

    Where torch-xla is installed, every `Trainer()` asks that service for the TPU's version, with no timeout and on
    any accelerator. Told to skip the call, torch-xla needs to be given some version instead.
    """
    if find_spec("torch_xla") and not _may_be_tpu():
        os.environ.setdefault("TPU_SKIP_MDS_QUERY", "1")
        os.environ.setdefault("TPU_ACCELERATOR_TYPE", "v4-8")


def pjrt_device(accelerator: str) -> str:
    """Return the kind of device that torch-xla will use, such as TPU, NEURON or CPU, without starting its runtime."""
    if not find_spec("torch_xla"):
        raise UsageError(
            f"--trainer.accelerator {accelerator} needs torch-xla, in the same version as torch: "
            "pip install torch==2.9.0 torch-xla==2.9.0, or 'torch-xla[tpu]==2.9.0' on a TPU."
        )
    try:
        from torch_xla import runtime
    except ImportError as error:
        raise UsageError(
            f"torch-xla does not load beside torch {torch.__version__} ({str(error)[:100]}). "
            "Install the same version of both."
        ) from None
    if not hardware.PJRT_DEVICE_IS_GIVEN and runtime.device_type() == "CPU":
        raise UsageError(
            "torch-xla found no device. For a TPU, pip install 'torch-xla[tpu]'; for Trainium, torch-neuronx. "
            "To run XLA on the CPU, set PJRT_DEVICE=CPU."
        )
    return runtime.device_type()


class PjrtAccelerator(XLAAccelerator):
    """Drives the device that `PJRT_DEVICE` names. Lightning's own class counts only Google's chips."""

    @staticmethod
    def name() -> str:
        return "xla"

    @staticmethod
    def is_available() -> bool:  # type: ignore[override]
        """Return whether a device is named. torch-xla sets the variable when it is imported."""
        return "PJRT_DEVICE" in os.environ

    @staticmethod
    def auto_device_count() -> int:  # type: ignore[override]
        """Return 1. More devices come from torchrun or from `--trainer.devices`."""
        return 1

    @staticmethod
    def parse_devices(devices: Any) -> int:
        if not str(devices).isdigit():
            raise UsageError(f"XLA takes a count, not {devices}.")
        return int(devices)

    @staticmethod
    def get_parallel_devices(devices: Any) -> list[torch.device]:
        return [torch.device("xla", index) for index in range(devices)]


def _recompute(function: Any, *args: Any) -> Any:
    """Call a layer under torch-xla's activation checkpointing."""
    from torch_xla.utils.checkpoint import checkpoint

    def call_without_anchor(_anchor: Tensor, *inputs: Any) -> Any:
        return function(*inputs)

    # `checkpoint` passes gradients only if an argument needs one, and in a LoRA run the real ones may all be frozen.
    anchor = torch.zeros((), requires_grad=True)
    return checkpoint(call_without_anchor, anchor, *args)


class GraphPrecision(XLAPrecision):
    """A precision plugin for XLA devices. It offers bf16, and keeps the number of compiled graphs small.

    Use it in place of Lightning's `XLAPrecision`. That plugin has no mixed precision, and gets bf16 from the deprecated
    `XLA_USE_BF16`, under which attention masks turn into NaN. It also ends a graph only at the optimiser's step, so
    that each sequence of accumulated batch shapes is compiled anew. This one ends a graph after each batch.

    Args:
        precision: `32-true` computes in float32. `bf16-mixed` computes in bf16 and keeps the weights in float32.
            `bf16-true` also casts the weights to bf16.
    """

    def __init__(self, precision: str = "32-true") -> None:
        super().__init__("32-true")
        self.precision: Any = _FULL_PRECISION_NAMES.get(precision, precision)
        if self.precision not in ("32-true", "bf16-mixed", "bf16-true"):
            raise UsageError(f"On XLA, --trainer.precision is bf16-mixed, bf16-true or 32-true, not {precision}.")

    def convert_module(self, module: nn.Module) -> nn.Module:
        """Cast the module, and have it recompute activations in torch-xla's way.

        With torch's own way, XLA optimises the recomputation away, and the second pass draws other dropout masks.
        """
        transformers_internals.recompute_with(module, _recompute)
        return module.to(torch.bfloat16) if self.precision == "bf16-true" else module

    def connect(self, model: nn.Module, optimizers: list[Any], lr_schedulers: list[Any]) -> Any:
        """Write to each weight once. Until then its views trace differently, so the first shape would compile twice."""
        with torch.no_grad():
            for optimizer in optimizers:
                for group in optimizer.param_groups:
                    for parameter in group["params"]:
                        parameter.mul_(1)
        return super().connect(model, optimizers, lr_schedulers)

    @contextmanager
    def forward_context(self) -> Iterator[None]:
        """Begin a graph, and give XLA the seed of dropout. The module has seeded torch, but that does not reach XLA."""
        import torch_xla

        torch_xla.sync()
        torch_xla.manual_seed(torch.initial_seed())
        with torch.autocast("xla", torch.bfloat16, enabled=self.precision == "bf16-mixed"):
            yield

    def post_backward(self, tensor: Tensor, module: Any) -> Tensor:
        """End the batch's graph. The optimiser's graph is then the same for all shapes."""
        import torch_xla

        tensor = super().post_backward(tensor, module)
        torch_xla.sync()
        return tensor
