"""Switches attention heads off. transformers 5 ignores `head_mask` in silence, and has no `prune_heads`.

While a model runs, a hook zeroes the heads' part of the input of their layer's output projection. No weight changes,
so the hook covers an adapter on that projection and sharded weights, and any checkpoint takes any mask. A saved
folder has zeros in the same columns of the projection's weight, which gives the same outputs without a hook.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from lit_models.architectures.attention_stacks import AttentionStack, attention_stacks
from lit_models.errors import ModelError

HeadMask = dict[str, dict[int, list[int]]]
"""The heads that are switched off, by the name of their stack and the number of their layer."""


def _is_index(value: Any, count: int) -> bool:
    return type(value) is int and 0 <= value < count


def _require_in_stack(name: str, stack: AttentionStack, heads_by_layer: Any) -> None:
    if not isinstance(heads_by_layer, dict) or not all(isinstance(heads, list) for heads in heads_by_layer.values()):
        raise ModelError("--model.mask_heads needs a list of heads for each layer, as in {encoder: {0: [1, 2]}}.")
    for layer, heads in heads_by_layer.items():
        if not _is_index(layer, stack.layers):
            raise ModelError(
                f"--model.mask_heads: {name} has no layer {layer!r}. Its layers are 0 to {stack.layers - 1}."
            )
        for head in heads:
            if not _is_index(head, stack.heads):
                raise ModelError(
                    f"--model.mask_heads: layer {layer} of {name} has no head {head!r}. "
                    f"Its heads are 0 to {stack.heads - 1}."
                )


def require_heads(config: Any, mask: HeadMask) -> None:
    """Refuse a mask that names a head which a model with this config does not have."""
    stacks = attention_stacks(config)
    if not stacks:
        raise ModelError(
            f"--model.mask_heads does not know where a {config.model_type} model has its heads. Leave it out."
        )
    for name, heads_by_layer in mask.items():
        if name not in stacks:
            raise ModelError(
                f"--model.mask_heads: a {config.model_type} model has no stack {name!r}. It has {', '.join(stacks)}."
            )
        _require_in_stack(name, stacks[name], heads_by_layer)


def require_mask_is_given(trained_mask: HeadMask | None, given_mask: HeadMask | None) -> None:
    """Refuse weights that were trained with masked heads, unless the module says which heads it masks."""
    if trained_mask and given_mask is None:
        raise ModelError(
            f"The checkpoint was trained with mask_heads={trained_mask}. Give the module the same, "
            "or mask_heads={} to switch those heads on."
        )


def _kept_columns(projection: Any, head_count: int, masked_heads: list[int]) -> Tensor:
    """Return a factor for each input of an output projection: 0 for those of a masked head, and 1 for the others."""
    is_kept = torch.ones(head_count)
    is_kept[masked_heads] = 0
    return is_kept.repeat_interleave(projection.in_features // head_count).to(projection.weight.device)


def _masked_projections(model: Any, mask: HeadMask) -> Iterator[tuple[Any, Tensor]]:
    """Yield the output projection of each layer that a mask names, with the factors of its inputs."""
    stacks = attention_stacks(model.config)
    for name, heads_by_layer in mask.items():
        stack = stacks[name]
        for layer, heads in heads_by_layer.items():
            projection = stack.projection(model, layer)
            yield projection, _kept_columns(projection, stack.heads, heads)


def _zero_masked_heads(projection: Any, args: tuple[Tensor]) -> Tensor:
    (head_outputs,) = args
    return head_outputs * projection.kept_columns.to(head_outputs.dtype)


def switch_off(model: Any, mask: HeadMask) -> None:
    """Switch heads off for as long as the model lives. Its state dict stays as it was."""
    for projection, kept_columns in _masked_projections(model, mask):
        projection.register_buffer("kept_columns", kept_columns, persistent=False)
        projection.register_forward_pre_hook(_zero_masked_heads)


def without_head(model: Any, stack: str, layer: int, head: int) -> AbstractContextManager[Any]:
    """Return a context in which one more head is switched off."""
    ((projection, kept_columns),) = _masked_projections(model, {stack: {layer: [head]}})

    def zero_head(_projection: Any, args: tuple[Tensor]) -> Tensor:
        (head_outputs,) = args
        return head_outputs * kept_columns.to(head_outputs.dtype)

    return projection.register_forward_pre_hook(zero_head)


@torch.no_grad()
def zero_weights(model: Any, mask: HeadMask) -> None:
    """Write a mask into the weights, for good. Any adapters have to be merged first."""
    for projection, kept_columns in _masked_projections(model, mask):
        projection.weight[:, kept_columns == 0] = 0
