"""Whether this build of torch can use this machine's NVIDIA GPU."""

import re

import torch

from lit_runner.errors import UsageError

_WAY_OUT = "install a build of torch that suits it (see docs/hardware.md), or pass --trainer.accelerator cpu."


def require_usable() -> None:
    """Lightning counts GPUs without starting CUDA, so an old driver or GPU would end in a traceback."""
    if not torch.cuda.device_count():
        return
    try:
        torch.cuda.init()
    except RuntimeError as error:
        cause = str(error).partition(". ")[0].partition("\n")[0]
        raise UsageError(
            f"torch {torch.__version__}, built for CUDA {torch.version.cuda}, cannot start the GPU: {cause}. "
            f"Update the NVIDIA driver, {_WAY_OUT}"
        ) from None
    built_for = [int(found[1]) for name in torch.cuda.get_arch_list() if (found := re.match(r"sm_(\d+)", name))]
    major, minor = torch.cuda.get_device_capability()
    if 10 * major + minor < min(built_for, default=0):
        raise UsageError(
            f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name()} "
            f"(compute capability {major}.{minor}). Use a newer GPU, {_WAY_OUT}"
        )
