"""T5Gemma."""

from typing import Any

import torch
from torch import Tensor

from datamodules.batch import Rows
from lit_models.architectures.encoder_decoder import EncoderDecoder, Masks
from lit_models.architectures.masks import sliding_window


class T5Gemma(EncoderDecoder):
    """Runs T5Gemma, which has rotary positions, a mask for each kind of layer, and capped logits.

    Each of its two stacks has a config of its own.
    """

    model_types = ("t5gemma",)
    packs = True
    steps_with_cache = True

    @property
    def start_id(self) -> int | None:
        return self.config.decoder.bos_token_id

    @property
    def max_positions(self) -> int:
        return min(self.config.encoder.max_position_embeddings, self.config.decoder.max_position_embeddings)

    def encode(self, model: Any, inputs: Rows, packed: bool) -> Any:
        full_mask = self.mask(model, inputs, inputs, packed=True)
        sliding_mask = sliding_window(full_mask, reach=self.config.encoder.sliding_window)
        masks = {"full_attention": full_mask, "sliding_attention": sliding_mask}
        return model.get_encoder()(input_ids=inputs.ids, attention_mask=masks, position_ids=inputs.positions)

    def run_decoder(
        self, model: Any, ids: Tensor, positions: Tensor, masks: Masks, states: Tensor, **cache: Any
    ) -> Tensor:
        self_mask, cross_mask = masks
        # Unlike the encoder's window, the decoder's counts the token itself.
        sliding_mask = sliding_window(self_mask, reach=self.config.decoder.sliding_window - 1)
        return model.get_decoder()(
            input_ids=ids,
            position_ids=positions,
            attention_mask={"full_attention": self_mask, "sliding_attention": sliding_mask},
            encoder_hidden_states=states,
            encoder_attention_mask={"full_attention": cross_mask},
            use_cache=bool(cache),
            **cache,
        )[0]

    def head(self, model: Any, states: Tensor) -> Tensor:
        logits = model.lm_head(states)
        cap = self.config.decoder.final_logit_softcapping
        if cap is None:
            return logits
        return torch.tanh(logits / cap) * cap
