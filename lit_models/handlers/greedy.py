"""Greedy decoding in which a finished sequence leaves the batch. In transformers it runs on until the last one ends."""

from typing import Any

from lit_models.handlers.confidence import token_ids

_CACHE_NAMES = ("cache", "past_key_values")  # The cache was renamed within transformers 5.


def can_shrink(settings: Any) -> bool:
    """Return whether `shrinking_greedy` can decode with these generation settings."""
    if (settings.num_beams or 1) > 1 or settings.do_sample:
        return False
    # These two keep the input of each row of the batch, so no row may leave.
    if settings.encoder_no_repeat_ngram_size or settings.encoder_repetition_penalty not in (None, 1):
        return False
    needs_stock_loop = any([settings.stop_strings, settings.cache_implementation, settings.watermarking_config])
    return not needs_stock_loop


def _drop_rows(cache: Any, finished: Any) -> Any:
    """Take the finished rows out of a cache. Return the former index of each row that is left.

    The last rows move into the gaps, so that the others need no copy.
    """
    import torch

    left = int((~finished).sum())
    gaps = finished[:left].nonzero()[:, 0]
    moved = left + (~finished[left:]).nonzero()[:, 0]
    for layer in (*cache.self_attention_cache.layers, *cache.cross_attention_cache.layers):
        if not layer.get_seq_length():  # The cache's own methods pass over an unused layer too.
            continue
        layer.keys[gaps] = layer.keys[moved]
        layer.values[gaps] = layer.values[moved]
        layer.keys = layer.keys[:left]
        layer.values = layer.values[:left]
    kept = torch.arange(left, device=finished.device)
    kept[gaps] = moved
    return kept


def shrinking_greedy(
    model: Any,
    input_ids: Any,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    log_probabilities: Any = None,
    additive_mask: Any = None,
    **inputs: Any,
) -> Any:
    """Return the same tokens as the stock greedy loop. Pass it to an encoder-decoder's `generate(custom_generate=...)`.

    Args:
        log_probabilities: One number for each row. The log-probability of each chosen token is added to it in place.
        additive_mask: The inputs' mask in 4-D. transformers reads a 2-D one back from the device for every token.
    """
    import torch
    from transformers.modeling_outputs import BaseModelOutput

    encoder_states = inputs["encoder_outputs"].last_hidden_state
    mask = inputs["attention_mask"] if additive_mask is None else additive_mask
    # Without a pad token, `generate` pads with the end token.
    pad_ids = token_ids(generation_config.pad_token_id) or token_ids(generation_config.eos_token_id)
    pad_id = pad_ids[0] if pad_ids else 0
    sequences = input_ids.new_full((len(input_ids), generation_config.max_length), pad_id)
    running_rows = torch.arange(len(input_ids), device=input_ids.device)  # Their indices in `sequences`.
    newest_ids = input_ids
    cache_argument: dict[str, Any] = {}
    while True:
        outputs = model(
            encoder_outputs=BaseModelOutput(last_hidden_state=encoder_states),
            attention_mask=mask,
            decoder_input_ids=newest_ids,
            use_cache=True,
            **cache_argument,
        )
        cache_argument = {name: value for name, value in outputs.items() if name in _CACHE_NAMES}
        scores = logits_processor(input_ids, outputs.logits[:, -1].float())
        newest_ids = scores.max(dim=-1, keepdim=True).indices
        if log_probabilities is not None:
            token_log_probabilities = scores.log_softmax(dim=-1).gather(1, newest_ids)[:, 0]
            log_probabilities.index_add_(0, running_rows, token_log_probabilities)
        input_ids = torch.cat([input_ids, newest_ids], dim=1)
        finished = stopping_criteria(input_ids, None)
        if not finished.any():
            continue

        length = input_ids.shape[1]
        sequences[running_rows[finished], :length] = input_ids[finished]
        if finished.all():
            return sequences[:, :length]
        cache, *_ = cache_argument.values()
        kept = _drop_rows(cache, finished)
        running_rows = running_rows[kept]
        input_ids = input_ids[kept]
        newest_ids = newest_ids[kept]
        encoder_states = encoder_states[kept]
        mask = mask[kept]
