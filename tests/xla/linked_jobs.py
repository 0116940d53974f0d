"""`tests.jobs`, with gloo standing in for the link between devices, which XLA's CPU device lacks."""

import os
import runpy

import torch.distributed
from torch_xla import runtime
from torch_xla.core import xla_model


def all_reduce(kind, tensors, scale=1.0, **_):
    for tensor in tensors:
        total = tensor.cpu()
        torch.distributed.all_reduce(total)
        tensor.copy_((total * scale).to(tensor.device))


if __name__ == "__main__":
    runtime.world_size = lambda: int(os.environ["WORLD_SIZE"])
    xla_model.all_reduce = all_reduce
    runpy.run_module("tests.jobs", run_name="__main__")
