"""Dropout for the CPU, where torch samples each element on its own and on one thread.

That takes a tenth to a fifth of a step. Here one 64-bit draw decides four elements, and the mask
that is kept for the backward pass has one byte for each, not four. The generator is seeded from
torch's, so seeding and recomputation work as before. Other devices have fused kernels, and keep them.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_LEVELS = 2**16


def applies(values: Tensor, rate: float) -> bool:
    """Whether these masks are the ones to use."""
    return values.device.type == "cpu" and 1 <= rate * _LEVELS < _LEVELS - 1


def _keep(seed: Tensor, shape: Sequence[int], dropped: int) -> Tensor:
    count = math.prod(shape)
    bits = np.random.SFC64(int(seed)).random_raw(-(-count // 4))
    return torch.from_numpy((bits.view(np.uint16)[:count] >= dropped).view(np.uint8).reshape(shape))


# As an operator it can stand in a compiled graph, whose own generator is slower still than torch's.
torch.library.define("lit_text::keep", "(Tensor seed, SymInt[] shape, int dropped) -> Tensor")
torch.library.impl("lit_text::keep", "cpu", _keep)
torch.library.register_fake("lit_text::keep", lambda seed, shape, dropped: seed.new_empty(shape, dtype=torch.uint8))


def draw(shape: torch.Size, rate: float) -> tuple[Tensor, float]:
    """Which elements stay, and the factor that keeps their mean. The rate is rounded to 1/65,536."""
    dropped, keep = round(rate * _LEVELS), torch.ops.lit_text.keep if torch.compiler.is_compiling() else _keep
    return keep(torch.randint(2**62, ()), shape, dropped), _LEVELS / (_LEVELS - dropped)


def drop(values: Tensor, rate: float) -> Tensor:
    """As `dropout` in training."""
    keep, factor = draw(values.shape, rate)
    return values * keep * factor if torch.compiler.is_compiling() else _Masked.apply(values, keep, factor)


class _Masked(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, keep: Tensor, factor: float) -> Tensor:
        ctx.save_for_backward(keep)
        ctx.factor = factor
        return keep.to(values.dtype).mul_(values).mul_(factor)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _Masked.apply(gradient, *ctx.saved_tensors, ctx.factor), None, None


class HostDropout(nn.Dropout):
    """`nn.Dropout`, with cheaper masks on the CPU."""

    def forward(self, values: Tensor) -> Tensor:
        if self.training and applies(values, self.p):
            return drop(values, self.p)
        return super().forward(values)
