"""Attention masks that keep packed examples apart."""

import torch
from torch import Tensor


def segment_mask(queries: Tensor, keys: Tensor, dtype: torch.dtype, causal: bool = False) -> Tensor:
    """An additive `[rows, 1, queries, keys]` mask from the segment ids of both sides.

    It is additive because eager attention silently misreads a boolean mask. transformers uses a
    4-D mask as it is, so causality has to be in it.
    """
    allowed = queries[:, :, None] == keys[:, None, :]
    if causal:
        allowed = allowed.tril()
    # Padding may see anything: under autocast the blocking value can round to minus infinity, and
    # a query that sees nothing would give NaN.
    allowed = allowed | (queries == 0)[:, :, None]
    blank = torch.zeros(allowed.shape, dtype=dtype, device=allowed.device)
    return blank.masked_fill(~allowed, torch.finfo(dtype).min)[:, None]


def padding_mask(real: Tensor, dtype: torch.dtype) -> Tensor:
    """An additive `[rows, 1, 1, keys]` mask from a 2-D one, which transformers would read back from the device."""
    blank = torch.zeros(real.shape, dtype=dtype, device=real.device)
    return blank.masked_fill(real == 0, torch.finfo(dtype).min)[:, None, None]


def within(mask: Tensor, reach: int) -> Tensor:
    """An additive mask that also blocks keys more than `reach` slots away. The queries are the last of the keys."""
    keys = torch.arange(mask.shape[-1], device=mask.device)
    is_far = (keys[len(keys) - mask.shape[-2] :, None] - keys).abs() > reach
    return mask.masked_fill(is_far, torch.finfo(mask.dtype).min)
