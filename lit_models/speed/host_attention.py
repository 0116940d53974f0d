"""Attention with dropout on the CPU, where SDPA has no fused kernel for it.

The `attend` functions take queries, keys and values of the shape `[rows, heads, slots, width]`, with the queries
scaled already. The mask and the position bias are added to the scores. They return `[rows, slots, heads, width]`.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedConfig
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from lit_models.loading import transformers_internals
from lit_models.speed import host_dropout
from lit_models.speed.blocks import Slices, example_blocks
from lit_models.speed.host_dropout import HostDropout

_WEIGHTS_AT_ONCE = 2**20
_IMPLEMENTATION = "lit_text"
"""The name under which transformers knows this attention."""


class _Attention(torch.autograd.Function):
    """Computes attention with dropout on `[heads, slots, width]` tensors.

    It keeps the attention weights once for the backward pass, where autograd would keep them twice.
    """

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, bias: Tensor, rate: float) -> Tensor:
        weights = torch.baddbmm(bias, query, key.mT).softmax(dim=-1)
        keep, ctx.factor = host_dropout.draw(weights.shape, rate)
        output = (keep.to(weights.dtype).mul_(weights) @ value).mul_(ctx.factor)
        ctx.save_for_backward(query, key, value, weights, keep, output)
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, weights, keep, output = ctx.saved_tensors
        kept_weights = keep.to(weights.dtype).mul_(weights)
        scaled_grad = grad_output * ctx.factor
        # Softmax's gradient needs the sum of the weights times their gradients. This sum equals it, and is cheaper.
        weighted_sum = (grad_output * output).sum(dim=-1, keepdim=True)
        grad_scores = (scaled_grad @ value.mT).mul_(kept_weights)
        grad_scores.addcmul_(weights, weighted_sum, value=-1)
        grad_query = grad_scores @ key
        grad_key = grad_scores.mT @ query
        grad_value = kept_weights.mT @ scaled_grad
        grad_bias = grad_scores if ctx.needs_input_grad[3] else None
        return grad_query, grad_key, grad_value, grad_bias, None


def attend_plainly(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, bias: Tensor | None, rate: float) -> Tensor:
    """Attend with plain operations, for the compiler. It fuses them, and decides what to keep."""
    scores = query @ key.mT
    offsets = mask if bias is None else bias + mask
    weights = (scores + offsets).softmax(dim=-1)
    kept_weights = host_dropout.drop(weights.to(value.dtype), rate)
    return (kept_weights @ value).transpose(1, 2).contiguous()


def _attend_at_once(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, bias: Tensor | None, rate: float
) -> Tensor:
    rows, heads = query.shape[:2]
    offsets = mask if bias is None else bias + mask
    offsets = offsets.to(query.dtype).expand(rows, heads, -1, -1)
    output = _Attention.apply(query.flatten(0, 1), key.flatten(0, 1), value.flatten(0, 1), offsets.flatten(0, 1), rate)
    return output.view(rows, heads, *output.shape[1:]).transpose(1, 2)


def _attend_by_rows(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, bias: Tensor | None, rate: float
) -> Tensor:
    """Attend a few rows at a time, so that their weights fit the processor's cache."""
    if bias is not None:
        bias = bias.contiguous()
    weights_per_row = query.shape[1] * query.shape[2] * key.shape[2]
    rows = max(1, _WEIGHTS_AT_ONCE // weights_per_row)
    if rows >= len(query):
        return _attend_at_once(query, key, value, mask, bias, rate).contiguous()
    chunks = zip(query.split(rows), key.split(rows), value.split(rows), mask.split(rows), strict=True)
    return torch.cat([_attend_at_once(*chunk, bias=bias, rate=rate) for chunk in chunks])


def _attend_by_blocks(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, bias: Tensor | None, rate: float
) -> Tensor:
    """Attend within each example alone. Most of a wide row's weights lie between examples, and are 0."""
    blocks = example_blocks(mask, query.shape)
    bias_differs_by_row = bias is not None and len(bias) > 1
    if not blocks or bias_differs_by_row:
        return _attend_by_rows(query, key, value, mask, bias, rate)

    all_heads = slice(None)
    query_indices = [(block.row, all_heads, block.queries) for block in blocks]
    key_indices = [(block.row, all_heads, block.keys) for block in blocks]
    queries = Slices.apply(query, query_indices)
    keys = Slices.apply(key, key_indices)
    values = Slices.apply(value, key_indices)
    biases: Sequence[Tensor | int]
    if bias is None:
        biases = [0] * len(blocks)
    else:
        biases = Slices.apply(bias, [(0, all_heads, block.queries, block.keys) for block in blocks])

    outputs = []
    for index, block in enumerate(blocks):
        offsets = mask[block.row, :, block.queries, block.keys] + biases[index]
        offsets = offsets.to(query.dtype).expand(query.shape[1], -1, -1)
        output = _Attention.apply(queries[index], keys[index], values[index], offsets, rate)
        outputs.append(output.transpose(0, 1))
    return torch.cat(outputs).unflatten(0, (len(query), -1))


def _attend(module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any) -> Any:
    """Attend as transformers asks. All but dropout on the CPU with an additive mask is left to SDPA."""
    rate = options.get("dropout", 0.0)
    if not host_dropout.applies(query, rate) or mask is None or not mask.is_floating_point():
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    queries_per_key = query.shape[1] // key.shape[1]
    if queries_per_key > 1:  # This is grouped-query attention, as in T5Gemma.
        key = key.repeat_interleave(queries_per_key, dim=1)
        value = value.repeat_interleave(queries_per_key, dim=1)
    scaling = options.get("scaling") or query.shape[-1] ** -0.5
    if scaling != 1:
        query = query * scaling
    attend = attend_plainly if torch.compiler.is_compiling() else _attend_by_blocks
    output = attend(query, key, value, mask=mask, bias=options.get("position_bias"), rate=rate)
    return output, None  # As with SDPA, the attention weights are not returned.


def use_host_dropout(model: Any, on: bool) -> None:
    """Swap the dropout layers and the attention function of a `transformers` model, or swap them back."""
    AttentionInterface.register(_IMPLEMENTATION, _attend)
    AttentionMaskInterface.register(_IMPLEMENTATION, sdpa_mask)  # Without it, no mask would be made at all.
    dropout_class = HostDropout if on else nn.Dropout
    implementation = _IMPLEMENTATION if on else "sdpa"
    for module in model.modules():
        if type(module) in (nn.Dropout, HostDropout):
            module.__class__ = dropout_class
        config = getattr(module, "config", None)
        if isinstance(config, PreTrainedConfig):
            transformers_internals.swap_attention(config, new=implementation, old=("sdpa", _IMPLEMENTATION))
