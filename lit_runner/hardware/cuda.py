"""Whether this build of torch can use this machine's NVIDIA GPU."""

import re

import torch

from lit_runner.errors import UsageError

_WAY_OUT = "install a build of torch that suits it (see docs/reference/hardware.md), or pass --trainer.accelerator cpu."


def _oldest_supported_capability() -> int:
    """Return the lowest compute capability that torch has kernels for, such as 75 for 7.5."""
    matches = [re.match(r"sm_(\d+)", name) for name in torch.cuda.get_arch_list()]
    return min((int(match[1]) for match in matches if match), default=0)


def require_usable() -> None:
    """Raise if there is a GPU that torch cannot use.

    Lightning counts GPUs without starting CUDA, so an old driver or GPU would end in a traceback.
    """
    if not torch.cuda.device_count():
        return
    try:
        torch.cuda.init()
    except RuntimeError as error:
        first_line = str(error).partition("\n")[0]
        first_sentence = first_line.partition(". ")[0]
        raise UsageError(
            f"torch {torch.__version__}, built for CUDA {torch.version.cuda}, cannot start the GPU: "
            f"{first_sentence}. Update the NVIDIA driver, {_WAY_OUT}"
        ) from None
    major, minor = torch.cuda.get_device_capability()
    if 10 * major + minor < _oldest_supported_capability():
        raise UsageError(
            f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name()} "
            f"(compute capability {major}.{minor}). Use a newer GPU, {_WAY_OUT}"
        )
