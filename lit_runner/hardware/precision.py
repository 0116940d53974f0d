"""The default precision."""

import torch


def has_native_bf16(kind: str) -> bool:
    """Whether a device type, or "xla:" and PJRT's name for one, computes bf16. Emulated, it is slower than fp32."""
    if kind == "cuda":
        return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    if kind == "cpu":
        return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    if kind == "npu":
        return torch.get_device_module("npu").is_bf16_supported()
    return kind in ("neuron", "xla:neuron", "xla:tpu")


def device_type_of(accelerator: object) -> str:
    """The torch device type that one of Lightning's own accelerators leads to."""
    if accelerator in ("auto", "gpu"):
        return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    return accelerator if isinstance(accelerator, str) else getattr(accelerator, "name", str)()


def default_precision(kind: str) -> str:
    """Mixed bf16 where the hardware has it, else fp32."""
    return "bf16-mixed" if has_native_bf16(kind) else "32-true"
