"""A key-value cache whose shape is the same at every token.

The newest token is always in the last slot, and the slots before the first token are masked. So relative positions
are right as they are, and no number of the step gets into a compiled graph.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import DynamicCache, EncoderDecoderCache

from lit_models.architectures import EncoderDecoder
from lit_models.architectures.masks import padding_mask
from lit_models.loading import transformers_internals


class FixedCache:
    """Scores the next token of one batch, in two graphs: one for the first token, and one for all others.

    Args:
        family: That of the model.
        model: On its device.
        states: The encoder's output, with a row for each beam.
        mask: Its additive mask.
        beams: How many rows in turn belong to one example.
    """

    def __init__(self, family: EncoderDecoder, model: Any, states: Tensor, mask: Tensor, beams: int) -> None:
        self._family, self._model, self._states, self._mask, self._beams = family, model, states, mask, beams
        self._width = model.generation_config.max_new_tokens
        self._cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        self._written = torch.empty(0)

    def _parents(self, ids: Tensor) -> Tensor:
        """The row of the last step that each row goes on from. The search does not say, and equal beams are alike."""
        now, before = (each.unflatten(0, (-1, self._beams)) for each in (ids[:, :-1], self._written))
        within_example = (now[:, :, None] == before[:, None]).all(dim=-1).byte().argmax(dim=-1)
        return (within_example + self._beams * torch.arange(len(now))[:, None]).flatten()

    def next_logits(self, ids: Tensor) -> Tensor:
        """For all that has been written so far, which is on the host, as the result is."""
        model, length, own = self._model, ids.shape[1], self._cache.self_attention_cache
        if length > 1 and self._beams > 1:
            own.batch_select_indices(self._parents(ids).to(model.device))
        self._written, slots = ids, self._width if length > 1 else 1
        real = (torch.arange(slots) >= slots - length).expand(len(ids), -1)
        newest, positions = ids[:, -1:].contiguous(), torch.full((len(ids), 1), length - 1)
        newest, positions, mask = (
            each.to(model.device) for each in (newest, positions, padding_mask(real, model.dtype))
        )
        cache = {transformers_internals.cache_argument(model): self._cache}
        states = self._family.run_decoder(model, newest, positions, (mask, self._mask), self._states, **cache)
        logits = self._family.head(model, states)
        for layer in own.layers:  # Pad the first token's, and later drop an empty slot: the next token takes the last.
            layer.keys, layer.values = (
                nn.functional.pad(each, (0, 0, self._width - 2, 0)) if length == 1 else each[:, :, 1:].contiguous()
                for each in (layer.keys, layer.values)
            )
        if model.device.type == "xla":
            import torch_xla

            torch_xla.sync()  # Reading the logits alone would leave the cache to be computed again in every graph.
        return logits.cpu()
