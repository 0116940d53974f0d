"""Joins a head's outputs for the windows of a long text into those of the text. `Handler.join` serves the same."""

from collections.abc import Iterator
from typing import Literal

import torch
from torch import Tensor

from datamodules.batch import Batch


def join_outputs(outputs: Tensor, owners: Tensor, count: int, by: Literal["max", "mean"]) -> Tensor:
    """Turn a row of outputs for each window into one for each of `count` examples. `owners` has a window's example."""
    joined = outputs.new_zeros(count, outputs.shape[1])
    rows = owners[:, None].expand_as(outputs)
    return joined.scatter_reduce(0, rows, outputs, "amax" if by == "max" else "mean", include_self=False)


def joined_with_overflow(parts: Iterator[tuple[Batch, Tensor]], by: Literal["max", "mean"]) -> Tensor:
    """Join the outputs that `run_windows` yields. The rows of a static batch's filler stay."""
    batch, first_outputs = next(parts)
    if not batch.overflow:
        return first_outputs
    # On the host, since XLA would compile a graph for each number of windows.
    outputs = [first_outputs.cpu(), *(rows.cpu()[: len(part.examples)] for part, rows in parts)]
    owners = list(range(len(first_outputs)))
    owners += [row for row, example in enumerate(batch.examples) for _ in example.overflow]
    return join_outputs(torch.cat(outputs), torch.tensor(owners), len(first_outputs), by).to(first_outputs.device)
