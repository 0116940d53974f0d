"""Holds all code that uses the private API of `transformers`."""

import inspect
from collections.abc import Callable
from typing import Any


def freeze_unsaved(model: Any) -> None:
    """Freeze the weights that `save_pretrained` leaves out. Marian's fixed positions would load as trainable."""
    unsaved = model._keys_to_ignore_on_save or ()
    for name, parameter in model.named_parameters():
        if name in unsaved:
            parameter.requires_grad_(False)


def make_explicit(generation_config: Any) -> None:
    """Mark generation settings as set on purpose. Otherwise a loader may rebuild them from `config.json`."""
    generation_config._from_model_config = False


def cache_argument(model: Any) -> str:
    """Return the name under which a model and its layers take their cache. It changed within transformers 5."""
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"


def swap_attention(config: Any, new: str, old: tuple[str, ...] | None = None) -> None:
    """Set a config's attention implementation to `new`. If `old` is given, replace only one of those.

    `set_attn_implementation` will not do: in some versions it misses T5's stacks, which have configs of their own.
    """
    if old is None or config._attn_implementation in old:
        config._attn_implementation = new


def recompute_with(model: Any, function: Callable[..., Any]) -> None:
    """Replace torch's activation checkpointing in each layer that uses it."""
    for module in model.modules():
        if hasattr(module, "_gradient_checkpointing_func"):
            module._gradient_checkpointing_func = function
