"""Puts back the state of the whole process that a run changes, for the script or the notebook that has called it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from lightning.pytorch.utilities.seed import isolate_rng

# `seed_everything` sets the first two, from which a later data module would take its seed.
# `--trainer.deterministic` sets the third.
_VARIABLES = ("PL_GLOBAL_SEED", "PL_SEED_WORKERS", "CUBLAS_WORKSPACE_CONFIG")


@contextmanager
def _restoring_variables() -> Iterator[None]:
    previous_values = {name: os.environ.get(name) for name in _VARIABLES}
    try:
        yield
    finally:
        for name, value in previous_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _determinism() -> tuple[bool, bool]:
    return torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()


@contextmanager
def _restoring_torch_flags() -> Iterator[None]:
    """Undo `--trainer.deterministic` and `--trainer.benchmark`, which Lightning sets for the whole process.

    A module turns off cuDNN's attention. It undoes that in `teardown`, which Lightning does not call after an error.
    """
    was_deterministic, was_warn_only = _determinism()
    had_benchmark = torch.backends.cudnn.benchmark
    had_cudnn_attention = torch.backends.cuda.cudnn_sdp_enabled()
    try:
        yield
    finally:
        if _determinism() != (was_deterministic, was_warn_only):  # The call imports the compiler, which is slow.
            torch.use_deterministic_algorithms(was_deterministic, warn_only=was_warn_only)
        torch.backends.cudnn.benchmark = had_benchmark
        torch.backends.cuda.enable_cudnn_sdp(had_cudnn_attention)


@contextmanager
def restoring_process_state() -> Iterator[None]:
    """At the end of the context, restore the random generators, torch's flags and the variables that go with them."""
    # Reading CUDA's random state would start CUDA, even for a run on the CPU.
    with _restoring_variables(), _restoring_torch_flags(), isolate_rng(include_cuda=False):
        yield
