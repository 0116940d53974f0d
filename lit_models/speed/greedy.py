"""Greedy decoding in which a finished sequence leaves the batch. In transformers it runs on until the last one ends."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput

from lit_models.architectures.masks import padding_mask
from lit_models.loading import transformers_internals

_FEW_ROWS = 128
_CACHE_NAMES = ("cache", "past_key_values")  # The cache was renamed within transformers 5.


def _linear_with_weights_first(layer: nn.Linear, inputs: Tensor) -> Tensor:
    rows = inputs.flatten(0, -2)
    if len(rows) > _FEW_ROWS:
        return nn.Linear.forward(layer, inputs)
    outputs = (layer.weight @ rows.T).T.contiguous()
    outputs = outputs.view(*inputs.shape[:-1], -1)
    return outputs if layer.bias is None else outputs.add_(layer.bias)


def _multiplies_with_mkl(model: Any) -> bool:
    if model.device.type != "cpu" or model.dtype != torch.float32:
        return False
    return torch.backends.mkl.is_available() and not torch.is_autocast_enabled("cpu")


@contextmanager
def _few_row_products(model: Any) -> Iterator[None]:
    """Swap the factors of each linear layer. For few rows, MKL is up to twice as quick with the weights on the left."""
    layers = []
    if _multiplies_with_mkl(model):
        layers = [module for module in model.modules() if type(module) is nn.Linear and "forward" not in vars(module)]
    for layer in layers:
        vars(layer)["forward"] = partial(_linear_with_weights_first, layer)
    try:
        yield
    finally:
        for layer in layers:
            vars(layer).pop("forward", None)  # Another thread may have removed it already.


def can_shrink(settings: Any) -> bool:
    """Return whether `shrinking_greedy` can decode with these generation settings."""
    if settings.num_beams != 1 or settings.do_sample:
        return False
    # These two keep the input of each row of the batch, so no row may leave.
    if settings.encoder_no_repeat_ngram_size or settings.encoder_repetition_penalty not in (None, 1):
        return False
    needs_stock_loop = any([settings.stop_strings, settings.cache_implementation, settings.watermarking_config])
    return not needs_stock_loop


def shrinking_greedy(
    model: Any,
    input_ids: Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    additive_mask: bool = False,
    log_probabilities: Tensor | None = None,
    **inputs: Any,
) -> Tensor:
    """Return the same tokens as the stock greedy loop. Pass it to an encoder-decoder's `generate(custom_generate=...)`.

    Args:
        additive_mask: Whether to give the model a 4-D mask. transformers reads a 2-D one back from the device for
            every token.
        log_probabilities: One number for each row. The log-probability of each chosen token is added to it in place.
    """
    encoder_states = inputs["encoder_outputs"].last_hidden_state
    mask = inputs["attention_mask"]
    if additive_mask:
        mask = padding_mask(mask, encoder_states.dtype)
    pad_id = transformers_internals.pad_id(generation_config)
    sequences = input_ids.new_full((len(input_ids), generation_config.max_length), pad_id)
    running_rows = torch.arange(len(input_ids), device=input_ids.device)  # Their indices in `sequences`.
    newest_ids = input_ids
    cache_argument: dict[str, Any] = {}
    with _few_row_products(model):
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
            newest_ids = scores.argmax(dim=-1, keepdim=True)
            if log_probabilities is not None:
                token_log_probabilities = scores.log_softmax(dim=-1).gather(1, newest_ids)[:, 0]
                log_probabilities.index_add_(0, running_rows, token_log_probabilities)
            input_ids = torch.cat([input_ids, newest_ids], dim=1)
            finished = stopping_criteria(input_ids, None)
            if not finished.any():
                continue

            length = input_ids.shape[1]
            sequences[running_rows[finished], :length] = input_ids[finished]
            unfinished = (~finished).nonzero()[:, 0]
            if len(unfinished) == 0:
                return sequences[:, :length]
            running_rows = running_rows[unfinished]
            input_ids = input_ids[unfinished]
            newest_ids = newest_ids[unfinished]
            encoder_states = encoder_states[unfinished]
            mask = mask[unfinished]
            cache = next(iter(cache_argument.values()))
            cache.batch_select_indices(unfinished)
