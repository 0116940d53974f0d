"""Dropout for the CPU, where torch draws each element's fate alone and on one thread.

That takes a tenth to a fifth of a step. Here one 64-bit draw decides four elements, and the mask
that is kept for the backward pass has one byte for each, not four. The generator is seeded from
torch's, so seeding and recomputation work as before. Other devices have fused kernels, and keep them.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

_LEVELS = 2**16
_ATTENTION = "lit_text"


def _applies(values: Tensor, rate: float) -> bool:
    return values.device.type == "cpu" and 1 <= rate * _LEVELS < _LEVELS - 1 and not torch.compiler.is_compiling()


def _draw(shape: torch.Size, rate: float) -> tuple[Tensor, float]:
    """Which elements stay, and the factor that keeps their mean. The rate is rounded to 1/65,536."""
    dropped, count = round(rate * _LEVELS), shape.numel()
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(-(-count // 4))
    keep = torch.from_numpy(bits.view(np.uint16)[:count] >= dropped)
    return keep.view(torch.uint8).view(shape), _LEVELS / (_LEVELS - dropped)


class _Masked(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, keep: Tensor, factor: float) -> Tensor:
        ctx.save_for_backward(keep)
        ctx.factor = factor
        kept = keep.to(values.dtype).mul_(values)
        return kept if factor == 1 else kept.mul_(factor)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _Masked.apply(gradient, *ctx.saved_tensors, ctx.factor), None, None


class HostDropout(nn.Dropout):
    """`nn.Dropout`, with cheaper masks on the CPU."""

    def forward(self, values: Tensor) -> Tensor:
        """Drop."""
        if self.training and _applies(values, self.p):
            return _Masked.apply(values, *_draw(values.shape, self.p))
        return super().forward(values)


def _attend(module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any) -> Any:
    """SDPA, but for dropout on the CPU, where it has no fused kernel either."""
    rate = options.get("dropout", 0.0)
    if not _applies(query, rate) or mask is None or not mask.is_floating_point():
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    scaling = options.get("scaling") or query.shape[-1] ** -0.5
    scores = (query if scaling == 1 else query * scaling) @ key.transpose(2, 3)
    if (bias := options.get("position_bias")) is not None:
        scores += bias
    weights = scores.add_(mask).softmax(dim=-1)
    keep, factor = _draw(weights.shape, rate)
    return ((_Masked.apply(weights, keep, 1) @ value) * factor).transpose(1, 2).contiguous(), None


def use_host_dropout(model: Any) -> None:
    """Swap the dropout layers and the attention function of a `transformers` model. Its weights are as they were."""
    AttentionInterface.register(_ATTENTION, _attend)
    AttentionMaskInterface.register(_ATTENTION, sdpa_mask)  # Without it, no mask would be made at all.
    for name, module in list(model.named_modules()):
        if type(module) is nn.Dropout:
            model.set_submodule(name, HostDropout(module.p))
        # T5's stacks have configs of their own, which `set_attn_implementation` misses in some versions.
        if getattr(getattr(module, "config", None), "_attn_implementation", None) == "sdpa":
            module.config._attn_implementation = _ATTENTION
