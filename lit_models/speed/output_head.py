"""The output head and its cross-entropy, a few rows at a time.

The logits of a batch are its targets times the vocabulary: with mBART's, 1 MB a token, and autograd
would keep three such tensors. Here a chunk's logits turn into their own gradient in place, and are
gone before the next chunk's are made.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from datamodules.batch import IGNORE

_LOGITS_AT_ONCE = 2**24
# Each chunk rewrites the head's whole gradient, and an accelerator has no cache that a small one would fit.
_LOGITS_AT_ONCE_ON_ACCELERATORS = 2**28
_HAVE_LINEAR_CROSS_ENTROPY = ("cuda",) if hasattr(torch.nn, "LinearCrossEntropyOptions") else ()
_FEWEST_ROWS = 128  # With fewer, the time goes into reading the head's weights.


def _chunk_rows(hidden: Tensor, weight: Tensor) -> int:
    logits = _LOGITS_AT_ONCE if hidden.device.type == "cpu" else _LOGITS_AT_ONCE_ON_ACCELERATORS
    chunks = -(-len(hidden) // max(_FEWEST_ROWS, logits // len(weight)))
    return -(-len(hidden) // chunks)


def _log_probabilities(hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Iterator[tuple[slice, Tensor]]:
    size = _chunk_rows(hidden, weight)
    for start in range(0, len(hidden), size):
        rows = slice(start, start + size)
        logits = torch.nn.functional.linear(hidden[rows], weight, bias)
        yield rows, logits.log_softmax(dim=-1, dtype=torch.promote_types(logits.dtype, torch.float32))


def _in_compute_dtype(hidden: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
    device = hidden.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
    if dtype == torch.float16:  # The gradients are made before the loss is scaled, and would underflow.
        dtype = torch.float32
    return hidden.to(dtype), weight.to(dtype), None if bias is None else bias.flatten().to(dtype)


class _SummedCrossEntropy(torch.autograd.Function):
    """Works out the gradients in the forward pass, while each chunk's logits are at hand."""

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor, smoothing: float
    ) -> Tensor:
        states, table, offsets = _in_compute_dtype(hidden, weight, bias)
        counted, classes = (labels != IGNORE)[:, None], labels.clamp(min=0)[:, None]
        losses, for_hidden, for_weight, for_bias = [], [], None, []
        with torch.autocast(hidden.device.type, enabled=False):
            for rows, scores in _log_probabilities(states, table, offsets):
                loss = -(1 - smoothing) * scores.gather(1, classes[rows])
                if smoothing:
                    loss = loss - smoothing * scores.mean(dim=1, keepdim=True)
                losses.append(loss.masked_fill(~counted[rows], 0).sum())
                # The gradient by the logits: the probabilities less the smoothed target.
                grad_logits = scores.exp_().sub_(smoothing / len(table)) if smoothing else scores.exp_()
                grad_logits.scatter_add_(1, classes[rows], torch.full_like(loss, smoothing - 1))
                if ctx.needs_input_grad[2]:
                    for_bias.append(counted[rows, 0].to(grad_logits.dtype) @ grad_logits)
                grad_logits = grad_logits.to(table.dtype)
                for_hidden.append((grad_logits @ table) * counted[rows])
                if not ctx.needs_input_grad[1]:
                    continue
                factors = grad_logits.T, states[rows] * counted[rows]
                if for_weight is None:
                    for_weight = torch.mm(*factors).to(weight.dtype)
                elif for_weight.dtype == table.dtype:
                    for_weight.addmm_(*factors)
                else:
                    for_weight.add_(torch.mm(*factors))
        summed = (
            torch.stack(for_bias).sum(dim=0).to(bias.dtype).view_as(bias) if for_bias and bias is not None else None
        )
        ctx.gradients = torch.cat(for_hidden).to(hidden.dtype), for_weight, summed
        return torch.stack(losses).sum()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [None if each is None else each.mul_(scale) for each in ctx.gradients]
        del ctx.gradients
        return *gradients, None, None


def _plain_loss(hidden: Tensor, labels: Tensor, weight: Tensor, bias: Tensor | None, smoothing: float) -> Tensor:
    logits = torch.nn.functional.linear(hidden, weight, bias).float()
    return torch.nn.functional.cross_entropy(logits, labels, reduction="sum", label_smoothing=smoothing)


def _fusible_loss(hidden: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor, smoothing: float) -> Tensor:
    """For the compiler, which fuses the softmax. Where there are several chunks, the backward pass makes each again."""
    size, head = _chunk_rows(hidden, weight), (weight, None if bias is None else bias.flatten(), smoothing)
    if size == len(hidden):
        return _plain_loss(hidden, labels, *head)
    chunks = zip(hidden.split(size), labels.split(size), strict=True)
    return torch.stack([checkpoint(_plain_loss, *chunk, *head, use_reentrant=False) for chunk in chunks]).sum()


def summed_cross_entropy(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor, smoothing: float = 0.0
) -> Tensor:
    """The loss of a linear head on `[slots, width]` states, summed over the labels."""
    if torch.compiler.is_compiling():
        return _fusible_loss(hidden, weight, bias, labels, smoothing)
    device = hidden.device.type
    in_fp32 = weight.dtype == torch.float32 and not torch.is_autocast_enabled(device)
    # torch's own chunks have no label smoothing, and in bf16 round the summed loss to three digits.
    if device in _HAVE_LINEAR_CROSS_ENTROPY and in_fp32 and not smoothing:
        options = torch.nn.LinearCrossEntropyOptions(batch_chunk_size=_chunk_rows(hidden, weight), chunking_method=None)
        offsets = None if bias is None else bias.flatten()
        return torch.nn.functional.linear_cross_entropy(
            hidden, weight, labels, linear_bias=offsets, reduction="sum", options=options
        )
    return _SummedCrossEntropy.apply(hidden, weight, bias, labels, smoothing)


def losses_and_predictions(hidden: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor) -> Tensor:
    """`[2, slots]`, without gradients: each slot's loss, and its likeliest token."""
    classes = labels.clamp(min=0)[:, None]
    parts = [
        torch.stack([-scores.gather(1, classes[rows])[:, 0], scores.argmax(dim=1).to(scores.dtype)])
        for rows, scores in _log_probabilities(*_in_compute_dtype(hidden, weight, bias))
    ]
    return torch.cat(parts, dim=1)
