"""Runs a `transformers` model's `generate`, by the quickest way that gives the same tokens."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lit_models.handlers.confidence import LogProbabilities
from lit_models.handlers.greedy import can_shrink, shrinking_greedy
from lit_models.handlers.products import quick_products

KNOWN_DECODERS = ("t5", "mt5", "umt5", "bart", "mbart", "marian", "m2m_100")
"""The types of model whose decoder needs only the encoder's states, their mask and a cache of keys and values."""


def _reorder_self_attention(cache: Any, beam_indices: Any) -> Any:
    cache.self_attention_cache.reorder_cache(beam_indices)
    return cache


@contextmanager
def _keeping_cross_attention(model: Any) -> Iterator[None]:
    """Keep beam search from copying the inputs' keys and values at each step. All beams of an input have the same."""
    vars(model)["_reorder_cache"] = _reorder_self_attention  # `generate` prefers this to the cache's own method.
    try:
        yield
    finally:
        vars(model).pop("_reorder_cache", None)


def search(model: Any, tracker: LogProbabilities, additive_mask: Any = None, **arguments: Any) -> Any:
    """Return the ids that `model.generate(**arguments)` would.

    Args:
        model: An encoder-decoder whose weights are all on one device.
        tracker: Follows the probability of each text.
        additive_mask: The `attention_mask` in 4-D, if the model takes that.
        **arguments: Those of `generate`, with an `attention_mask`.
    """
    import torch

    arguments["logits_processor"] = [tracker]
    if model.config.model_type not in KNOWN_DECODERS:
        return model.generate(**arguments)
    with quick_products(model), _keeping_cross_attention(model):
        if not can_shrink(model.generation_config):
            return model.generate(**arguments)
        mask = arguments["attention_mask"]
        tracker.totals = torch.zeros(len(mask), dtype=torch.float32, device=mask.device)
        return model.generate(
            **arguments, custom_generate=shrinking_greedy, log_probabilities=tracker.totals, additive_mask=additive_mask
        )
