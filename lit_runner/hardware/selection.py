"""Turns `--trainer.accelerator`, `.devices`, `.strategy` and `.precision` into the objects that Lightning needs."""

import logging
import os
from typing import Any

from lightning.pytorch.accelerators import XLAAccelerator
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.plugins.environments import TorchElasticEnvironment

from lit_runner.errors import UsageError
from lit_runner.hardware import cuda, neuron, precision, xla
from lit_runner.hardware.native import AscendAccelerator, NativeAccelerator
from lit_runner.hardware.xla_processes import XLAProcessStrategy
from lit_runner.runs.folder import RunFolder

log = logging.getLogger(__name__)

_UNSUPPORTED_STRATEGIES = ("fsdp", "deepspeed", "ddp_spawn", "ddp_fork", "ddp_notebook")
_FULL_PRECISION_NAMES = {"16": "16-mixed", "bf16": "bf16-mixed"}


def _devices_and_nodes(devices: Any, num_nodes: int) -> tuple[Any, int]:
    """Replace the defaults of the two numbers by torchrun's, which has been told both already."""
    if not TorchElasticEnvironment.detect():
        return devices, num_nodes
    processes_per_node = int(os.environ["LOCAL_WORLD_SIZE"])
    if num_nodes == 1:
        num_nodes = int(os.environ["WORLD_SIZE"]) // processes_per_node
    if devices == "auto":
        devices = processes_per_node
    return devices, num_nodes


def _xla_accelerator(name: str, folder: RunFolder) -> tuple[XLAAccelerator, str]:
    device = xla.pjrt_device(name).lower()
    if device == "neuron":
        neuron.keep_compiler_cache(folder)
    if name not in ("xla", device):
        raise UsageError(
            f"torch-xla runs on {device.upper()} here, not on a {name.upper()} device. "
            "Check PJRT_DEVICE, or use --trainer.accelerator xla."
        )
    accelerator = XLAAccelerator() if device == "tpu" else xla.PjrtAccelerator()
    return accelerator, f"xla:{device}"


def _accelerator(requested: Any, folder: RunFolder) -> tuple[Any, str]:
    """Return the accelerator, as a name or an object, and the kind of hardware as `has_native_bf16` takes it."""
    xla.keep_off_cloud_metadata()
    if requested == "auto" and XLAAccelerator.is_available():
        requested = "tpu"
    if requested == "neuron":
        neuron.require_device()
        neuron.keep_compiler_cache(folder)
        if neuron.is_native():
            return neuron.NeuronAccelerator(), "neuron"
    if requested in ("xla", "tpu", "neuron"):
        return _xla_accelerator(requested, folder)
    if requested == "npu":
        return AscendAccelerator(), "npu"
    if isinstance(requested, NativeAccelerator):
        return requested, requested.device_type
    if requested in ("auto", "gpu", "cuda"):
        cuda.require_usable()
    return requested, precision.device_type_of(requested)


def _xla_strategy(accelerator: XLAAccelerator, devices: Any, num_nodes: int) -> XLAProcessStrategy | str:
    try:
        if devices == "auto":
            devices = accelerator.auto_device_count()
        parsed_devices = accelerator.parse_devices(devices)
    except ValueError as error:
        raise UsageError(f"--trainer.devices: {error}") from None
    processes = len(accelerator.get_parallel_devices(parsed_devices)) * num_nodes
    return XLAProcessStrategy() if processes > 1 else "auto"


def _strategy(requested: Any, accelerator: Any, devices: Any, num_nodes: int) -> Any:
    """Return the strategy, as a name or an object. An object of the user's is left as it is."""
    if not isinstance(requested, str):
        return requested
    if isinstance(accelerator, XLAAccelerator | NativeAccelerator):
        if requested not in ("auto", "ddp", "xla"):
            raise UsageError(
                f"--trainer.strategy {requested} does not run on {accelerator.name()} devices. Leave it out."
            )
        if isinstance(accelerator, NativeAccelerator):
            return accelerator.strategy(devices, num_nodes)
        return _xla_strategy(accelerator, devices, num_nodes)
    if requested == "fsdp2":
        from lit_runner.hardware.fsdp2 import FSDP2Strategy

        return FSDP2Strategy()
    if requested.startswith(_UNSUPPORTED_STRATEGIES):
        raise UsageError(
            f"--trainer.strategy {requested} is not supported. Use ddp, or fsdp2 for a model that outgrows a device."
        )
    return requested


def _precision_plugin(name: str, accelerator: Any, kind: str) -> Any:
    """Return the plugin for a precision, or None where Lightning's own choice is right."""
    if isinstance(accelerator, XLAAccelerator):
        return xla.GraphPrecision(name)
    full_name: Any = _FULL_PRECISION_NAMES.get(name, name)
    if isinstance(accelerator, NativeAccelerator) and "mixed" in full_name:
        return MixedPrecision(full_name, kind)  # For a device that it does not know, Lightning would autocast CUDA.
    if full_name == "16-mixed" and kind == "cpu":
        return MixedPrecision(full_name, kind)  # Lightning would swap fp16 for bf16.
    return None


def device_options(given: Any, folder: RunFolder) -> dict[str, Any]:
    """Return the `Trainer`'s keyword arguments for the hardware, from the options that the user has `given` it.

    There is one more key, "plugin". Unless it is None, that precision plugin takes the place of "precision".
    """
    accelerator, kind = _accelerator(given.accelerator, folder)
    devices, num_nodes = _devices_and_nodes(given.devices, given.num_nodes)
    if kind.endswith("neuron"):
        devices = neuron.device_count(devices, num_nodes)
    precision_name = given.precision or precision.default_precision(kind)
    if str(precision_name).startswith("bf16") and not precision.has_native_bf16(kind):
        log.warning("This hardware emulates bf16, which is slow. Consider --trainer.precision 32-true.")
    return {
        "devices": devices,
        "num_nodes": num_nodes,
        "accelerator": accelerator,
        "strategy": _strategy(given.strategy, accelerator, devices=devices, num_nodes=num_nodes),
        "precision": precision_name,
        "plugin": _precision_plugin(str(precision_name), accelerator, kind),
    }
