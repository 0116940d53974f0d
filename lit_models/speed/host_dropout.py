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
from numpy.random.bit_generator import ISeedSequence
from torch import Tensor, nn

_LEVELS = 2**16
"""Each element gets a random 16-bit number, and is dropped if that is below a threshold."""
_FEW_ELEMENTS = 2**15
"""Below this, calling an autograd function of our own costs more than the copies that it saves."""


class _RandomWords(ISeedSequence):
    """Seeds a generator with words that are random already. NumPy's own hashing of a seed takes longer than a mask."""

    def __init__(self, words: Tensor) -> None:
        self._words = words.numpy().view(np.uint64)

    def generate_state(self, n_words: int, dtype: Any = np.uint64) -> np.ndarray:
        return self._words[:n_words]


def applies(values: Tensor, rate: float) -> bool:
    """Return whether the values are on the CPU, and 16 bits can tell the rate from both 0 and 1."""
    return values.is_cpu and 1 <= rate * _LEVELS < _LEVELS - 1


def _keep_mask(seed: Tensor, shape: Sequence[int], dropped: int) -> Tensor:
    """Return a random mask of bytes, in which `dropped` out of `_LEVELS` elements are 0 and the others are 1."""
    count = math.prod(shape)
    generator = np.random.SFC64(_RandomWords(seed))  # type: ignore[arg-type]
    draws = generator.random_raw(math.ceil(count / 4))
    is_kept = draws.view(np.uint16)[:count] >= dropped
    return torch.from_numpy(is_kept.view(np.uint8).reshape(shape))


# As an operator, it can be part of a compiled graph. The compiler's own generator is even slower than torch's.
torch.library.define("lit_text::keep", "(Tensor seed, SymInt[] shape, int dropped) -> Tensor")
torch.library.impl("lit_text::keep", "cpu", _keep_mask)
torch.library.register_fake("lit_text::keep", lambda seed, shape, dropped: seed.new_empty(shape, dtype=torch.uint8))


def draw(shape: torch.Size, rate: float) -> tuple[Tensor, float]:
    """Return a mask of the elements to keep, and the factor that restores the mean. The rate is rounded to 1/65,536."""
    dropped = round(rate * _LEVELS)
    keep_mask = torch.ops.lit_text.keep if torch.compiler.is_compiling() else _keep_mask
    seed = torch.randint(2**62, (3,))  # As many words as SFC64 asks for.
    factor = _LEVELS / (_LEVELS - dropped)
    return keep_mask(seed, shape, dropped), factor


def drop(values: Tensor, rate: float) -> Tensor:
    """Apply dropout, as `nn.functional.dropout` does in training."""
    keep, factor = draw(values.shape, rate)
    if torch.compiler.is_compiling():
        return values * keep * factor
    if values.numel() < _FEW_ELEMENTS:
        return values * keep.to(values.dtype).mul_(factor)
    return _Masked.apply(values, keep, factor)


class _Masked(torch.autograd.Function):
    """Multiplies by a mask and a factor, and keeps only the mask's bytes for the backward pass."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, keep: Tensor, factor: float) -> Tensor:
        ctx.save_for_backward(keep)
        ctx.factor = factor
        return keep.to(values.dtype).mul_(values).mul_(factor)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (keep,) = ctx.saved_tensors
        return _Masked.apply(gradient, keep, ctx.factor), None, None


class HostDropout(nn.Dropout):
    """Works as `nn.Dropout` does, with cheaper masks on the CPU."""

    def forward(self, values: Tensor) -> Tensor:
        if self.training and applies(values, self.p):
            return drop(values, self.p)
        return super().forward(values)
