"""Greedy decoding in which a finished sequence leaves the batch. In transformers' own it runs until the last ends."""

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


def _weights_first(layer: nn.Linear, inputs: Tensor) -> Tensor:
    rows = inputs.flatten(0, -2)
    if len(rows) > _FEW_ROWS:
        return nn.Linear.forward(layer, inputs)
    outputs = (layer.weight @ rows.T).T.contiguous().view(*inputs.shape[:-1], -1)
    return outputs if layer.bias is None else outputs.add_(layer.bias)


@contextmanager
def _few_row_products(model: Any) -> Iterator[None]:
    """Swap the factors of each linear layer. For few rows, MKL is up to twice as quick with the weights on the left."""
    uses_mkl = model.device.type == "cpu" and model.dtype == torch.float32 and torch.backends.mkl.is_available()
    applies = uses_mkl and not torch.is_autocast_enabled("cpu")
    layers = [each for each in model.modules() if applies and type(each) is nn.Linear and "forward" not in vars(each)]
    for layer in layers:
        vars(layer)["forward"] = partial(_weights_first, layer)
    try:
        yield
    finally:
        for layer in layers:
            vars(layer).pop("forward", None)  # Another thread may have been first.


def can_shrink(settings: Any) -> bool:
    """Whether the search is greedy, and no setting keeps something for each row of the batch."""
    by_row = settings.encoder_no_repeat_ngram_size or settings.encoder_repetition_penalty not in (None, 1)
    needs_more = settings.stop_strings or settings.cache_implementation or settings.watermarking_config
    return settings.num_beams == 1 and not (settings.do_sample or by_row or needs_more)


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
    """A `custom_generate` for encoder-decoders, with the stock loop's tokens. It adds to `log_probabilities`."""
    hidden, mask = inputs["encoder_outputs"].last_hidden_state, inputs["attention_mask"]
    if additive_mask:  # transformers would read a 2-D one back from the device for every token.
        mask = padding_mask(mask, hidden.dtype)
    result = input_ids.new_full(
        (len(input_ids), generation_config.max_length), transformers_internals.pad_id(generation_config)
    )
    running, newest = torch.arange(len(input_ids), device=input_ids.device), input_ids
    cache: dict[str, Any] = {}
    with _few_row_products(model):
        while True:
            outputs = model(
                encoder_outputs=BaseModelOutput(last_hidden_state=hidden),
                attention_mask=mask,
                decoder_input_ids=newest,
                use_cache=True,
                **cache,
            )
            # It was renamed within transformers 5.
            cache = {name: value for name, value in outputs.items() if name in ("cache", "past_key_values")}
            scores = logits_processor(input_ids, outputs.logits[:, -1].float())
            newest = scores.argmax(dim=-1, keepdim=True)
            if log_probabilities is not None:
                log_probabilities.index_add_(0, running, scores.log_softmax(dim=-1).gather(1, newest)[:, 0])
            input_ids = torch.cat([input_ids, newest], dim=1)
            finished = stopping_criteria(input_ids, None)
            if not finished.any():
                continue
            result[running[finished], : input_ids.shape[1]] = input_ids[finished]
            if not len(left := (~finished).nonzero()[:, 0]):
                return result[:, : input_ids.shape[1]]
            running, input_ids, newest, hidden, mask = (
                each[left] for each in (running, input_ids, newest, hidden, mask)
            )
            next(iter(cache.values())).batch_select_indices(left)
