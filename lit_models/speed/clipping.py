"""Gradient clipping on the CPU, where a pass over all gradients is a few percent of a step on short texts."""

import torch
from torch import Tensor
from torch.optim import Optimizer

_EPSILON = 1e-6  # As in `clip_grad_norm_`.


def _gradients(optimizer: Optimizer) -> list[Tensor]:
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    return [weight.grad for weight in weights if weight.grad is not None]


def can_clip_in_step(optimizer: Optimizer) -> bool:
    """Return whether this is torch's fused AdamW, with all its weights on the CPU in fp32."""
    if type(optimizer) is not torch.optim.AdamW or not all(group["fused"] for group in optimizer.param_groups):
        return False
    gradients = _gradients(optimizer)
    return bool(gradients) and all(gradient.is_cpu and gradient.dtype == torch.float32 for gradient in gradients)


def clip_in_step(optimizer: Optimizer, max_norm: float) -> None:
    """Have the optimiser's next step clip the gradients as it reads them. Its kernel divides them by `grad_scale`."""
    flat_gradients = [gradient.flatten() for gradient in _gradients(optimizer)]
    # BLAS uses all threads for this, and `vector_norm` only one.
    norm = torch.stack([gradient.dot(gradient) for gradient in flat_gradients]).sum().sqrt()
    vars(optimizer)["grad_scale"] = ((norm + _EPSILON) / max_norm).clamp(min=1.0)


def forget_clipping(optimizer: Optimizer) -> None:
    """Undo `clip_in_step`, which would otherwise hold for every later step."""
    vars(optimizer).pop("grad_scale", None)
