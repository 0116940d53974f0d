"""The blocks of an attention mask that are not masked, for the CPU, where reading a mask costs no wait."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

Block = tuple[int, slice, slice]
"""A row, some of its queries, and all keys that they see."""

_WIDE_ROW, _SMALLEST_MEAN_BLOCK, _LARGEST_SHARE = 256, 64, 0.8


def example_blocks(mask: Tensor, query_shape: torch.Size) -> list[Block]:
    """Of an additive mask, in order and with every query in one. None unless they are few, and save much."""
    (rows, _, queries, _), keys = query_shape, mask.shape[-1]
    if keys < _WIDE_ROW or mask.shape[:3] != (rows, 1, queries):
        return []
    blocks = []
    for row, allowed in enumerate((mask[:, 0] > torch.finfo(mask.dtype).min / 2).numpy()):
        first = allowed.argmax(axis=1)
        edges = [0, *(np.flatnonzero(np.diff(first)) + 1).tolist(), queries]
        if len(edges) - 2 > keys // _SMALLEST_MEAN_BLOCK:
            return []
        for start, end in pairwise(edges):
            last = keys - int(allowed[start:end].any(axis=0)[::-1].argmax())
            blocks.append((row, slice(start, end), slice(int(first[start]), last)))
    area = sum((ours.stop - ours.start) * (theirs.stop - theirs.start) for _, ours, theirs in blocks)
    return blocks if area < _LARGEST_SHARE * rows * queries * keys else []


class Parts(torch.autograd.Function):
    """Several slices of one tensor. Autograd's own would each make a gradient of the whole size."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, places: list[Any]) -> tuple[Tensor, ...]:
        ctx.shape, ctx.places = values.shape, places
        return tuple(values[place] for place in places)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        whole = gradients[0].new_zeros(ctx.shape)
        for place, gradient in zip(ctx.places, gradients, strict=True):
            whole[place] += gradient
        return whole, None
