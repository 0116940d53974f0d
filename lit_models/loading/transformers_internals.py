"""All that reaches into the private parts of `transformers`."""

import inspect
from collections.abc import Callable
from typing import Any


def freeze_unsaved(model: Any) -> None:
    """Marian's fixed positions load as trainable, and `save_pretrained` then leaves them out."""
    for name, parameter in model.named_parameters():
        if name in (model._keys_to_ignore_on_save or ()):
            parameter.requires_grad_(False)


def make_explicit(generation_config: Any) -> None:
    """Or a loader may rebuild these settings from config.json."""
    generation_config._from_model_config = False


def pad_id(generation_config: Any) -> int:
    """The one that `generate` has settled on, which may be the end token."""
    return int(generation_config._pad_token_tensor)


def cache_argument(model: Any) -> str:
    """The name under which a model and its layers take their cache. It changed within transformers 5."""
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"


def swap_attention(config: Any, new: str, old: tuple[str, ...] | None = None) -> None:
    """T5's stacks have configs of their own, which `set_attn_implementation` misses in some versions."""
    if old is None or config._attn_implementation in old:
        config._attn_implementation = new


def recompute_with(model: Any, function: Callable[..., Any]) -> None:
    """Replace torch's activation checkpointing in each layer that uses it."""
    for part in model.modules():
        if hasattr(part, "_gradient_checkpointing_func"):
            part._gradient_checkpointing_func = function
