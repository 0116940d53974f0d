"""A key-value cache whose shape is the same at every token.

The newest token is always in the last slot, and the slots before the first token are masked. So relative positions
are right as they are, and the number of the step never gets into a compiled graph.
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
        family: The model's architecture.
        model: The model, on its device.
        states: The encoder's output, with a row for each beam.
        mask: The additive mask of those states.
        beams: How many consecutive rows belong to one example.
    """

    def __init__(self, family: EncoderDecoder, model: Any, states: Tensor, mask: Tensor, beams: int) -> None:
        self._family = family
        self._model = model
        self._encoder_states = states
        self._encoder_mask = mask
        self._beams = beams
        self._width = model.generation_config.max_new_tokens
        self._cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        self._previous_ids = torch.empty(0)

    def _parent_rows(self, ids: Tensor) -> Tensor:
        """Return, for each row, the row of the previous step that it continues.

        The beam search does not tell us, so the tokens are compared. Beams with equal tokens have equal caches, so
        any match will do.
        """
        prefixes = ids[:, :-1].unflatten(0, (-1, self._beams))
        previous = self._previous_ids.unflatten(0, (-1, self._beams))
        matches = (prefixes[:, :, None] == previous[:, None]).all(dim=-1)
        parent_beams = matches.byte().argmax(dim=-1)
        first_rows = self._beams * torch.arange(len(prefixes))[:, None]
        return (parent_beams + first_rows).flatten()

    def _leave_one_slot_free(self, cached: Tensor, is_first_token: bool) -> Tensor:
        """Bring cached keys or values to one slot less than the full width. The next token then takes the last."""
        if is_first_token:
            return nn.functional.pad(cached, (0, 0, self._width - 2, 0))
        return cached[:, :, 1:].contiguous()  # The slot that is dropped is an empty one.

    def next_logits(self, ids: Tensor) -> Tensor:
        """Return the logits of the token that follows `ids`. Both the ids and the logits are on the host."""
        model = self._model
        self_attention_cache = self._cache.self_attention_cache
        row_count, length = ids.shape
        is_first_token = length == 1
        if not is_first_token and self._beams > 1:
            self_attention_cache.batch_select_indices(self._parent_rows(ids).to(model.device))
        self._previous_ids = ids

        slots = 1 if is_first_token else self._width
        is_filled = (torch.arange(slots) >= slots - length).expand(row_count, -1)
        newest_ids = ids[:, -1:].contiguous()
        positions = torch.full((row_count, 1), length - 1)
        self_mask = padding_mask(is_filled, model.dtype)
        cache = {transformers_internals.cache_argument(model): self._cache}
        states = self._family.run_decoder(
            model,
            ids=newest_ids.to(model.device),
            positions=positions.to(model.device),
            masks=(self_mask.to(model.device), self._encoder_mask),
            states=self._encoder_states,
            **cache,
        )
        logits = self._family.head(model, states)

        for layer in self_attention_cache.layers:
            layer.keys = self._leave_one_slot_free(layer.keys, is_first_token)
            layer.values = self._leave_one_slot_free(layer.values, is_first_token)
        if model.device.type == "xla":
            import torch_xla

            torch_xla.sync()  # Reading the logits alone would leave the cache to be computed again in every graph.
        return logits.cpu()
