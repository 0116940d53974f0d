"""Finds the blocks of an attention mask that are not masked. This suits the CPU, where reading a mask costs no wait."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

# Attending block by block pays only where the rows are wide, and the blocks are few and leave much out.
_MIN_KEYS = 256
_MIN_MEAN_BLOCK_WIDTH = 64
_MAX_COVERED_SHARE = 0.8


class Block(NamedTuple):
    """A run of queries in one row, and the range of keys that they see."""

    row: int
    queries: slice
    keys: slice

    @property
    def area(self) -> int:
        return (self.queries.stop - self.queries.start) * (self.keys.stop - self.keys.start)


def example_blocks(mask: Tensor, query_shape: torch.Size) -> list[Block]:
    """Return the blocks of an additive mask, in order. Every query is in exactly one.

    The list is empty where attending block by block would not pay.
    """
    row_count, _, query_count, _ = query_shape
    key_count = mask.shape[-1]
    if key_count < _MIN_KEYS or mask.shape[:3] != (row_count, 1, query_count):
        return []
    allowed_by_row = (mask[:, 0] > torch.finfo(mask.dtype).min / 2).numpy()
    blocks = []
    for row, allowed in enumerate(allowed_by_row):
        # A new block begins at each query whose first visible key differs from that of the query before.
        first_keys = allowed.argmax(axis=1)
        boundaries = (np.flatnonzero(np.diff(first_keys)) + 1).tolist()
        if len(boundaries) > key_count // _MIN_MEAN_BLOCK_WIDTH:
            return []
        for start, end in pairwise([0, *boundaries, query_count]):
            is_seen = allowed[start:end].any(axis=0)
            unseen_at_end = int(is_seen[::-1].argmax())
            keys = slice(int(first_keys[start]), key_count - unseen_at_end)
            blocks.append(Block(row, slice(start, end), keys))
    covered = sum(block.area for block in blocks)
    if covered >= _MAX_COVERED_SHARE * row_count * query_count * key_count:
        return []
    return blocks


class Slices(torch.autograd.Function):
    """Takes several slices of one tensor. With plain slicing, autograd would make a full-size gradient for each."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, indices: list[Any]) -> tuple[Tensor, ...]:
        ctx.shape = values.shape
        ctx.indices = indices
        return tuple(values[index] for index in indices)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        total = gradients[0].new_zeros(ctx.shape)
        for index, gradient in zip(ctx.indices, gradients, strict=True):
            total[index] += gradient
        return total, None
