"""Attention masks that keep packed examples apart."""

import torch
from torch import Tensor


def segment_mask(queries: Tensor, keys: Tensor, dtype: torch.dtype, causal: bool = False) -> Tensor:
    """Return an additive `[rows, 1, queries, keys]` mask from the segment ids of both sides.

    It is additive because eager attention silently misreads a boolean mask. transformers uses a
    4-D mask as it is, so causality has to be in it.
    """
    allowed = queries[:, :, None] == keys[:, None, :]
    if causal:
        allowed = allowed.tril()
    # Padding may see anything: under autocast the blocking value can round to minus infinity, and
    # a query that sees nothing would give NaN.
    is_padding = (queries == 0)[:, :, None]
    allowed = allowed | is_padding
    zeros = torch.zeros(allowed.shape, dtype=dtype, device=allowed.device)
    return zeros.masked_fill(~allowed, torch.finfo(dtype).min)[:, None]


def padding_mask(real: Tensor, dtype: torch.dtype) -> Tensor:
    """Turn a 2-D mask, which is 0 at padding, into an additive `[rows, 1, 1, keys]` one.

    Given the 2-D mask, transformers would read it back from the device.
    """
    zeros = torch.zeros(real.shape, dtype=dtype, device=real.device)
    return zeros.masked_fill(real == 0, torch.finfo(dtype).min)[:, None, None]


def sliding_window(mask: Tensor, reach: int) -> Tensor:
    """Return the additive mask, with the keys that are more than `reach` slots from their query blocked too.

    Where there are fewer queries than keys, the queries are in the last slots.
    """
    query_count, key_count = mask.shape[-2:]
    key_slots = torch.arange(key_count, device=mask.device)
    query_slots = key_slots[key_count - query_count :, None]
    is_far = (query_slots - key_slots).abs() > reach
    return mask.masked_fill(is_far, torch.finfo(mask.dtype).min)
