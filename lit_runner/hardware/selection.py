"""From `--trainer.accelerator`, `.devices`, `.strategy` and `.precision` to the objects that Lightning needs."""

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


def _counts(given: Any) -> dict[str, Any]:
    counts = {"devices": given.devices, "num_nodes": given.num_nodes}
    if TorchElasticEnvironment.detect():  # torchrun has already been told both numbers.
        per_node = int(os.environ["LOCAL_WORLD_SIZE"])
        if given.num_nodes == 1:
            counts["num_nodes"] = int(os.environ["WORLD_SIZE"]) // per_node
        if given.devices == "auto":
            counts["devices"] = per_node
    return counts


def _accelerator(name: Any, folder: RunFolder) -> tuple[Any, str]:
    """Lightning's name or an object of ours, and the kind of hardware behind it."""
    xla.keep_off_cloud_metadata()
    if name == "auto" and XLAAccelerator.is_available():
        name = "tpu"
    if name == "neuron":
        neuron.require_device()
        neuron.keep_compiler_cache(folder)
        if neuron.is_native():
            return neuron.NeuronAccelerator(), "neuron"
    if name in ("xla", "tpu", "neuron"):
        kind = xla.pjrt_device(name).lower()
        if kind == "neuron":
            neuron.keep_compiler_cache(folder)
        if name not in ("xla", kind):
            raise UsageError(
                f"torch-xla runs on {kind.upper()} here, not on a {name.upper()} device. "
                "Check PJRT_DEVICE, or use --trainer.accelerator xla."
            )
        return XLAAccelerator() if kind == "tpu" else xla.PjrtAccelerator(), f"xla:{kind}"
    if name in ("auto", "gpu", "cuda"):
        cuda.require_usable()
    if name == "npu":
        name = AscendAccelerator()
    return name, name.device_type if isinstance(name, NativeAccelerator) else precision.device_type_of(name)


def _strategy(given: Any, accelerator: Any, devices: Any, num_nodes: int) -> Any:
    if not isinstance(given, str):
        return given
    if isinstance(accelerator, XLAAccelerator | NativeAccelerator):
        if given not in ("auto", "ddp", "xla"):
            raise UsageError(f"--trainer.strategy {given} does not run on {accelerator.name()} devices. Leave it out.")
        if isinstance(accelerator, NativeAccelerator):
            return accelerator.strategy(devices, num_nodes)
        try:
            parsed = accelerator.parse_devices(accelerator.auto_device_count() if devices == "auto" else devices)
        except ValueError as error:
            raise UsageError(f"--trainer.devices: {error}") from None
        return XLAProcessStrategy() if len(accelerator.get_parallel_devices(parsed)) * num_nodes > 1 else "auto"
    if given == "fsdp2":
        from lit_runner.hardware.fsdp2 import FSDP2Strategy

        return FSDP2Strategy()
    if given.startswith(_UNSUPPORTED_STRATEGIES):
        raise UsageError(
            f"--trainer.strategy {given} is not supported. Use ddp, or fsdp2 for a model that outgrows a device."
        )
    return given


def _precision_plugin(chosen: str, accelerator: Any, kind: str) -> Any:
    """None where Lightning's own choice is right."""
    if isinstance(accelerator, XLAAccelerator):
        return xla.GraphPrecision(chosen)
    mixed: Any = {"16": "16-mixed", "bf16": "bf16-mixed"}.get(chosen, chosen)
    # Lightning would autocast CUDA for a device that it does not know, and swap fp16 for bf16 on the CPU.
    if (isinstance(accelerator, NativeAccelerator) and "mixed" in mixed) or (mixed, kind) == ("16-mixed", "cpu"):
        return MixedPrecision(mixed, kind)
    return None


def device_options(given: Any, folder: RunFolder) -> dict[str, Any]:
    """The trainer's options for the hardware, with a "plugin" if one takes the place of the "precision"."""
    accelerator, kind = _accelerator(given.accelerator, folder)
    counts = _counts(given)
    if kind.endswith("neuron"):
        counts["devices"] = neuron.device_count(**counts)
    chosen = given.precision or precision.default_precision(kind)
    if str(chosen).startswith("bf16") and not precision.has_native_bf16(kind):
        log.warning("This hardware emulates bf16, which is slow. Consider --trainer.precision 32-true.")
    return counts | {
        "accelerator": accelerator,
        "strategy": _strategy(given.strategy, accelerator, **counts),
        "precision": chosen,
        "plugin": _precision_plugin(str(chosen), accelerator, kind),
    }
