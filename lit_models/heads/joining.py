"""Joins a head's outputs for the windows of a long text into those of the text. `Handler.join` serves the same."""

from collections.abc import Iterator
from typing import Literal

import torch
from torch import Tensor

from datamodules.batch import Batch


def join_outputs(outputs: Tensor, owners: Tensor, count: int, by: Literal["max", "mean"]) -> Tensor:
    """Turn a row of outputs for each window into one for each of `count` examples. `owners` has a window's example.

    An example without a window, which is filler, gets zeros. XLA would compute `scatter_reduce` on the host if it were
    given "mean" or `include_self=False`, so those are spelled out.
    """
    shape = (count, outputs.shape[1])
    rows = owners[:, None].expand_as(outputs)
    window_counts = owners.new_zeros(count).scatter_add(0, owners, torch.ones_like(owners))[:, None]
    if by == "max":
        highest = outputs.new_full(shape, -torch.inf).scatter_reduce(0, rows, outputs, "amax")
        return highest.masked_fill(window_counts == 0, 0)
    sums = outputs.new_zeros(shape, dtype=torch.float32).scatter_add(0, rows, outputs.float())
    return (sums / window_counts.clamp(min=1)).to(outputs.dtype)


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
