"""AWS Trainium. It runs as TorchNeuron's own device where that is installed, and else through XLA."""

import os
import shlex
from importlib.util import find_spec
from pathlib import Path

import fsspec
import torch
import torch.distributed
from lightning.pytorch.plugins.environments import TorchElasticEnvironment

from lit_runner.errors import UsageError
from lit_runner.hardware.native import NativeAccelerator
from lit_runner.runs.folder import RunFolder

_CACHE = "checkpoints/neuron-cache"
_DEVICE_FILES = Path("/dev")
_HOW_TO_INSTALL = (
    "Use a Trainium instance with AWS's Neuron driver, and install torch-neuronx from AWS's package index."
)


class NeuronAccelerator(NativeAccelerator):
    """Drives TorchNeuron's device, on Trn2 and later."""

    device_type = "neuron"
    package = "torch_neuronx"
    backend = "neuron"
    how_to_install = _HOW_TO_INSTALL

    def prepare(self) -> None:
        """Join the process group first. It gives each process its core, and refuses a runtime that has started."""
        if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not torch.distributed.is_initialized():
            torch.distributed.init_process_group(self.backend)

    def select(self, device: torch.device) -> None:
        """Select the core, unless the process group has chosen it already."""
        if not torch.distributed.is_initialized():
            super().select(device)


def is_native() -> bool:
    """Return whether TorchNeuron is installed, and not the older stack that runs through XLA.

    Both are called torch-neuronx. Only the newer one registers a device, which it does when torch is imported.
    """
    return hasattr(torch, "neuron")


def require_device() -> None:
    """Refuse a machine without Neuron's packages or its devices."""
    if not find_spec("torch_neuronx"):
        raise UsageError(f"--trainer.accelerator neuron needs torch-neuronx, which is missing. {_HOW_TO_INSTALL}")
    if not any(_DEVICE_FILES.glob("neuron[0-9]*")):
        raise UsageError(f"This machine has no Neuron device. {_HOW_TO_INSTALL}")


def device_count(devices: object, num_nodes: int) -> object:
    """Return the number of cores to use. It is 1, unless torchrun has started a process for each of several."""
    if TorchElasticEnvironment.detect():
        return devices
    if str(devices) not in ("auto", "1") or num_nodes > 1:
        raise UsageError("Several Neuron cores need torchrun: torchrun --nproc-per-node N run.py fit ...")
    return 1


def keep_compiler_cache(folder: RunFolder) -> None:
    """Keep the compiler's cache with the run's checkpoints, and not in a temporary folder. The user's choice stands."""
    local_cache = (folder / _CACHE).absolute()
    if is_native():
        os.environ.setdefault("TORCH_NEURONX_NEFF_CACHE_DIR", str(local_cache / "neff"))
        os.environ.setdefault("TORCH_NEURONX_HLO_CACHE_DIR", str(local_cache / "hlo"))
        return
    flags = os.environ.get("NEURON_CC_FLAGS", "")
    if "--cache_dir" not in flags:
        is_on_s3 = folder.name.startswith("s3://")  # S3 is the only remote storage that the compiler can use.
        cache_url = folder.shown(_CACHE) if is_on_s3 else str(local_cache)
        os.environ.setdefault("NEURON_COMPILE_CACHE_URL", cache_url)
    # A compile that a kill cut short is cached as a failure, and would fail every restart.
    if "--retry_failed_compilation" not in shlex.split(flags):
        os.environ["NEURON_CC_FLAGS"] = f"{flags} --retry_failed_compilation".strip()


def clear_stale_locks(folder: RunFolder) -> None:
    """Delete the locks in the compiler's cache. Call this only while holding the run folder.

    A kill during a compile leaves its lock behind, and the next start would wait for it.
    """
    for lock in (folder / _CACHE).rglob("*.lock"):
        lock.unlink(missing_ok=True)
    cache_url = folder.shown(_CACHE)
    if cache_url.startswith("s3://") and os.environ.get("NEURON_COMPILE_CACHE_URL") == cache_url:
        filesystem, root = fsspec.url_to_fs(cache_url, use_listings_cache=False)
        for name in filesystem.find(root):
            if name.endswith(".lock"):
                filesystem.rm_file(name)


def only_collects_graphs() -> bool:
    """Return whether `neuron_parallel_compile` started this run. It computes nothing, so all values are garbage."""
    return os.environ.get("NEURON_EXTRACT_GRAPHS_ONLY", "0") not in ("", "0")
