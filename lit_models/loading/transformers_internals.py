"""Holds all code that uses the private API of `transformers`."""

import inspect
from collections.abc import Callable
from typing import Any

import transformers


class T5Tokenizer(transformers.T5Tokenizer):
    """Loads a SentencePiece model that normalises nothing. transformers 5.17 fails to parse its empty map.

    The class keeps its base's name, because transformers looks that up to learn where the sentinels go.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs.pop("_spm_precompiled_charsmap", None)
        super().__init__(*args, **kwargs)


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
