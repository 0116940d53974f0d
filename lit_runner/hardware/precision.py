"""The default precision of each kind of hardware."""

import torch


def has_native_bf16(kind: str) -> bool:
    """Return whether the hardware computes in bf16. Where bf16 is emulated, it is slower than fp32.

    Args:
        kind: A torch device type, or "xla:" followed by PJRT's name for the device.
    """
    if kind == "cuda":
        return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    if kind == "cpu":
        return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    if kind == "npu":
        return torch.get_device_module("npu").is_bf16_supported()
    return kind in ("neuron", "xla:neuron", "xla:tpu")


def device_type_of(accelerator: object) -> str:
    """Return the torch device type that one of Lightning's own accelerators, or its name, leads to."""
    if accelerator in ("auto", "gpu"):
        if torch.cuda.is_available():
            return "cuda"
        return "mps" if torch.backends.mps.is_available() else "cpu"
    if isinstance(accelerator, str):
        return accelerator
    return accelerator.name() if hasattr(accelerator, "name") else ""


def default_precision(kind: str) -> str:
    """Return mixed bf16 where the hardware has it, and else fp32."""
    return "bf16-mixed" if has_native_bf16(kind) else "32-true"
