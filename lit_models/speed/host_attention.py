"""Attention with dropout on the CPU, where SDPA has no fused kernel for it."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedConfig
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from lit_models.loading import transformers_internals
from lit_models.speed import host_dropout
from lit_models.speed.blocks import Parts, example_blocks
from lit_models.speed.host_dropout import HostDropout

_WEIGHTS_AT_ONCE = 2**20
_ATTENTION = "lit_text"


class _Attention(torch.autograd.Function):
    """Attention with dropout, on `[heads, slots, width]`. It keeps the weights once, and autograd twice."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, bias: Tensor, rate: float) -> Tensor:
        weights = torch.baddbmm(bias, query, key.mT).softmax(dim=-1)
        keep, ctx.factor = host_dropout.draw(weights.shape, rate)
        output = (keep.to(weights.dtype).mul_(weights) @ value).mul_(ctx.factor)
        ctx.save_for_backward(query, key, value, weights, keep, output)
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, weights, keep, output = ctx.saved_tensors
        kept, scaled = keep.to(weights.dtype).mul_(weights), gradient * ctx.factor
        # Softmax's gradient needs the sum of the weights times their gradients, which is this smaller one.
        mean = (gradient * output).sum(dim=-1, keepdim=True)
        for_scores = (scaled @ value.mT).mul_(kept).addcmul_(weights, mean, value=-1)
        return (
            for_scores @ key,
            for_scores.mT @ query,
            kept.mT @ scaled,
            for_scores if ctx.needs_input_grad[3] else None,
            None,
        )


def attend_plainly(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, bias: Tensor | None, rate: float) -> Tensor:
    """For the compiler, which fuses these and decides what to keep."""
    weights = (query @ key.mT + (mask if bias is None else bias + mask)).softmax(dim=-1)
    return (host_dropout.drop(weights.to(value.dtype), rate) @ value).transpose(1, 2).contiguous()


def _attend_by_rows(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, bias: Tensor | None, rate: float
) -> Tensor:
    """A few rows' weights fit the cache."""
    heads, bias, outputs = query.shape[1], None if bias is None else bias.contiguous(), []
    rows = max(1, _WEIGHTS_AT_ONCE // (heads * query.shape[2] * key.shape[2]))
    for *parts, blocked in zip(*(each.split(rows) for each in (query, key, value, mask)), strict=True):
        offsets = (blocked if bias is None else bias + blocked).to(query.dtype).expand(-1, heads, -1, -1)
        output = _Attention.apply(*(each.flatten(0, 1) for each in (*parts, offsets)), rate)
        outputs.append(output.unflatten(0, (-1, heads)).transpose(1, 2))
    return torch.cat(outputs)


def _attend_by_blocks(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, bias: Tensor | None, rate: float
) -> Tensor:
    """Most of a wide row's weights lie between examples, and are 0. They are left out."""
    if not (blocks := example_blocks(mask, query.shape)) or (bias is not None and len(bias) > 1):
        return _attend_by_rows(query, key, value, mask, bias, rate)
    heads, outputs = slice(None), []
    queries = Parts.apply(query, [(row, heads, ours) for row, ours, _ in blocks])
    keys, values = (Parts.apply(each, [(row, heads, theirs) for row, _, theirs in blocks]) for each in (key, value))
    biases = [0] * len(blocks) if bias is None else Parts.apply(bias, [(0, heads, *block[1:]) for block in blocks])
    for (row, ours, theirs), own_bias, *parts in zip(blocks, biases, queries, keys, values, strict=True):
        offsets = (mask[row, :, ours, theirs] + own_bias).to(query.dtype).expand(query.shape[1], -1, -1)
        outputs.append(_Attention.apply(*parts, offsets, rate).transpose(0, 1))
    return torch.cat(outputs).unflatten(0, (len(query), -1))


def _attend(module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any) -> Any:
    """SDPA, but for dropout on the CPU, where it has no fused kernel either."""
    rate, scaling = options.get("dropout", 0.0), options.get("scaling") or query.shape[-1] ** -0.5
    if not host_dropout.applies(query, rate) or mask is None or not mask.is_floating_point():
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    if (group := query.shape[1] // key.shape[1]) > 1:  # Grouped-query attention, as in T5Gemma.
        key, value = (each.repeat_interleave(group, dim=1) for each in (key, value))
    attend = attend_plainly if torch.compiler.is_compiling() else _attend_by_blocks
    return attend(
        query if scaling == 1 else query * scaling, key, value, mask, options.get("position_bias"), rate
    ), None


def use_host_dropout(model: Any, on: bool) -> None:
    """Swap the dropout layers and the attention function of a `transformers` model, or swap them back."""
    AttentionInterface.register(_ATTENTION, _attend)
    AttentionMaskInterface.register(_ATTENTION, sdpa_mask)  # Without it, no mask would be made at all.
    for module in model.modules():
        if type(module) in (nn.Dropout, HostDropout):
            module.__class__ = HostDropout if on else nn.Dropout
        if isinstance(config := getattr(module, "config", None), PreTrainedConfig):
            transformers_internals.swap_attention(config, _ATTENTION if on else "sdpa", ("sdpa", _ATTENTION))
