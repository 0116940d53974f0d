"""The output head and its cross-entropy, a few rows at a time.

The logits of a batch are its targets times the vocabulary: with mBART's, 1 MB a token, and autograd
would keep three such tensors. Here a chunk's logits turn into their own gradient in place, and are
gone before the next chunk's are made.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from datamodules.batch import IGNORE
from lit_models.errors import ModelError

_LOGITS_AT_ONCE = 2**24
# Each chunk rewrites the head's whole gradient, and an accelerator has no cache that a small chunk would fit.
_LOGITS_AT_ONCE_ON_ACCELERATORS = 2**28
_HAVE_LINEAR_CROSS_ENTROPY = ("cuda",) if hasattr(torch.nn, "LinearCrossEntropyOptions") else ()
"""The device types on which torch's own chunked loss is used."""
_FEWEST_ROWS = 128  # With fewer, the time goes into reading the head's weights.
_NEED_ALIGNED_PRODUCTS = ("cuda",)
_ALIGNMENT = 8


def _divide_rounding_up(dividend: int, divisor: int) -> int:
    # math.ceil would go through a float, and under the compiler these sizes can be symbolic integers.
    return -(-dividend // divisor)


def _chunk_rows(hidden: Tensor, weight: Tensor) -> int:
    """Return the number of rows in a chunk, such that all chunks are about equally large."""
    max_logits = _LOGITS_AT_ONCE if hidden.device.type == "cpu" else _LOGITS_AT_ONCE_ON_ACCELERATORS
    max_rows = max(_FEWEST_ROWS, max_logits // len(weight))
    chunk_count = _divide_rounding_up(len(hidden), max_rows)
    return _divide_rounding_up(len(hidden), chunk_count)


def _aligned(weight: Tensor) -> Tensor:
    """Pad the vocabulary with rows of zeros. A GPU's products in bf16 are slow unless it is a multiple of 8."""
    missing = -len(weight) % _ALIGNMENT
    if missing and weight.device.type in _NEED_ALIGNED_PRODUCTS and weight.dtype == torch.bfloat16:
        return torch.nn.functional.pad(weight, (0, 0, 0, missing))
    return weight


def _padded_columns(values: Tensor, count: int) -> Tensor:
    missing = count - values.shape[-1]
    return torch.nn.functional.pad(values, (0, missing)) if missing else values


def _log_probabilities(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, vocabulary_size: int
) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Yield the rows of each chunk, their log-probabilities in fp32 or better, and the log of their normalisers."""
    size = _chunk_rows(hidden, weight)
    if bias is not None:
        bias = _padded_columns(bias, len(weight))
    for start in range(0, len(hidden), size):
        rows = slice(start, start + size)
        logits = torch.nn.functional.linear(hidden[rows], weight, bias)[:, :vocabulary_size]
        log_probabilities = logits.log_softmax(dim=-1, dtype=torch.promote_types(logits.dtype, torch.float32))
        # Every logit exceeds its log-probability by the log of the normaliser, so one column gives it.
        yield rows, log_probabilities, logits[:, :1] - log_probabilities[:, :1]


def _in_compute_dtype(hidden: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
    """Cast the three as autocast would, but never to fp16. The weight may gain rows of padding."""
    device_type = hidden.device.type
    dtype = torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else weight.dtype
    if dtype == torch.float16:  # The gradients are made before the loss is scaled, and would underflow.
        dtype = torch.float32
    hidden = hidden.to(dtype)
    weight = _aligned(weight.to(dtype))
    if bias is not None:
        bias = bias.flatten().to(dtype)
    return hidden, weight, bias


def _add_product(total: Tensor | None, left: Tensor, right: Tensor, dtype: torch.dtype) -> Tensor:
    """Add `left @ right` to a running total in place. Without a total, begin one of this `dtype`."""
    if total is None:
        return torch.mm(left, right).to(dtype)
    if total.dtype == left.dtype:
        return total.addmm_(left, right)
    return total.add_(torch.mm(left, right))


class _SummedCrossEntropy(torch.autograd.Function):
    """Works out the gradients in the forward pass, while each chunk's logits are at hand."""

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor, smoothing: float, z_loss: float
    ) -> Tensor:
        cast_hidden, cast_weight, cast_bias = _in_compute_dtype(hidden, weight, bias)
        _, weight_needs_grad, bias_needs_grad = ctx.needs_input_grad[:3]
        # Rows without a label are multiplied by this mask. Leaving them out would give shapes that vary.
        label_mask = (labels != IGNORE)[:, None]
        label_ids = labels.clamp(min=0)[:, None]
        losses = []
        hidden_grads = []
        bias_grads = []
        grad_weight = None
        with torch.autocast(hidden.device.type, enabled=False):
            chunks = _log_probabilities(cast_hidden, cast_weight, cast_bias, vocabulary_size=len(weight))
            for rows, log_probabilities, log_normalisers in chunks:
                loss = -(1 - smoothing) * log_probabilities.gather(1, label_ids[rows])
                if smoothing:
                    loss = loss - smoothing * log_probabilities.mean(dim=1, keepdim=True)
                if z_loss:
                    loss = loss + z_loss * log_normalisers.square()
                losses.append(loss.masked_fill(~label_mask[rows], 0).sum())

                # The gradient of the logits is the probabilities minus the smoothed target.
                grad_logits = log_probabilities.exp_()
                if z_loss:  # The gradient of the normaliser's log is the probabilities too.
                    grad_logits.mul_(1 + 2 * z_loss * log_normalisers)
                if smoothing:
                    grad_logits.sub_(smoothing / len(weight))
                grad_logits.scatter_add_(1, label_ids[rows], torch.full_like(loss, smoothing - 1))

                if bias_needs_grad:
                    bias_grads.append(label_mask[rows, 0].to(grad_logits.dtype) @ grad_logits)
                grad_logits = _padded_columns(grad_logits.to(cast_weight.dtype), len(cast_weight))
                hidden_grads.append((grad_logits @ cast_weight) * label_mask[rows])
                if weight_needs_grad:
                    grad_weight = _add_product(
                        grad_weight, left=grad_logits.T, right=cast_hidden[rows] * label_mask[rows], dtype=weight.dtype
                    )
        # Only padding is sliced off, since autograd would copy any view, even a whole one.
        if grad_weight is not None and len(grad_weight) > len(weight):
            grad_weight = grad_weight[: len(weight)]
        grad_bias = None
        if bias_grads and bias is not None:
            grad_bias = torch.stack(bias_grads).sum(dim=0).to(bias.dtype).view_as(bias)
        grad_hidden = torch.cat(hidden_grads).to(hidden.dtype)
        ctx.gradients = (grad_hidden, grad_weight, grad_bias)
        return torch.stack(losses).sum()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_loss: Tensor) -> tuple[Tensor | None, ...]:
        for gradient in ctx.gradients:
            if gradient is not None:
                gradient.mul_(grad_loss)
        grad_hidden, grad_weight, grad_bias = ctx.gradients
        del ctx.gradients
        return grad_hidden, grad_weight, grad_bias, None, None, None


def require_valid_z_loss(z_loss: float) -> None:
    """Refuse a value of `--model.z_loss` that is negative or not finite."""
    if not 0 <= z_loss < math.inf:
        raise ModelError(f"--model.z_loss must be at least 0, not {z_loss}.")


def with_z_loss(loss: Tensor, logits: Tensor, labels: Tensor, z_loss: float) -> Tensor:
    """Add to a summed loss `z_loss` times the squared log of the softmax's normaliser, for each label."""
    if not z_loss:
        return loss
    log_normalisers = logits.flatten(0, -2).float().logsumexp(dim=-1)
    has_label = labels.to(logits.device).flatten() != IGNORE
    return loss + z_loss * (log_normalisers.square() * has_label).sum()


def _plain_loss(
    hidden: Tensor, labels: Tensor, weight: Tensor, bias: Tensor | None, smoothing: float, z_loss: float
) -> Tensor:
    logits = torch.nn.functional.linear(hidden, weight, bias).float()
    loss = torch.nn.functional.cross_entropy(logits, labels, reduction="sum", label_smoothing=smoothing)
    return with_z_loss(loss, logits, labels, z_loss)


def _fusible_loss(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor, smoothing: float, z_loss: float
) -> Tensor:
    """Compute the loss with plain operations, for the compiler, which fuses the softmax.

    Where there are several chunks, the backward pass computes the logits of each again.
    """
    size = _chunk_rows(hidden, weight)
    if bias is not None:
        bias = bias.flatten()
    if size == len(hidden):
        return _plain_loss(hidden, labels, weight=weight, bias=bias, smoothing=smoothing, z_loss=z_loss)
    losses = []
    for chunk_hidden, chunk_labels in zip(hidden.split(size), labels.split(size), strict=True):
        loss = checkpoint(_plain_loss, chunk_hidden, chunk_labels, weight, bias, smoothing, z_loss, use_reentrant=False)
        losses.append(loss)
    return torch.stack(losses).sum()


def summed_cross_entropy(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor, smoothing: float = 0.0, z_loss: float = 0.0
) -> Tensor:
    """Return the loss of a linear head on `[slots, width]` states, summed over the labels."""
    if torch.compiler.is_compiling():
        return _fusible_loss(hidden, weight, bias, labels=labels, smoothing=smoothing, z_loss=z_loss)
    device_type = hidden.device.type
    in_fp32 = weight.dtype == torch.float32 and not torch.is_autocast_enabled(device_type)
    # torch's own chunks have no label smoothing and no z-loss, and in bf16 round the summed loss to three digits.
    if device_type in _HAVE_LINEAR_CROSS_ENTROPY and in_fp32 and not smoothing and not z_loss:
        options = torch.nn.LinearCrossEntropyOptions(batch_chunk_size=_chunk_rows(hidden, weight), chunking_method=None)
        flat_bias = None if bias is None else bias.flatten()
        return torch.nn.functional.linear_cross_entropy(
            hidden, weight, labels, linear_bias=flat_bias, reduction="sum", options=options
        )
    return _SummedCrossEntropy.apply(hidden, weight, bias, labels, smoothing, z_loss)


def losses_and_predictions(hidden: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor) -> Tensor:
    """Return each slot's loss and its likeliest token, stacked as `[2, slots]`. Call it without gradients."""
    label_ids = labels.clamp(min=0)[:, None]
    cast = _in_compute_dtype(hidden, weight, bias)
    chunks = []
    for rows, log_probabilities, _ in _log_probabilities(*cast, vocabulary_size=len(weight)):
        losses = -log_probabilities.gather(1, label_ids[rows])[:, 0]
        predictions = log_probabilities.argmax(dim=1).to(log_probabilities.dtype)
        chunks.append(torch.stack([losses, predictions]))
    return torch.cat(chunks, dim=1)
