"""The default precision."""

import torch


def has_native_bf16(device_type: str) -> bool:
    """Whether bf16 is computed in hardware. Emulated, it is several times slower than fp32."""
    if device_type == "cuda":
        return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    if device_type == "cpu":
        return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return False


def device_type_of(accelerator: object) -> str:
    """The torch device type that `--trainer.accelerator` leads to."""
    if accelerator in ("auto", "gpu"):
        return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    return accelerator if isinstance(accelerator, str) else getattr(accelerator, "name", str)()


def default_precision(accelerator: object) -> str:
    """Mixed bf16 where the hardware has it, else fp32."""
    return "bf16-mixed" if has_native_bf16(device_type_of(accelerator)) else "32-true"
