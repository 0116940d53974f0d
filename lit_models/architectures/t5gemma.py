"""T5Gemma."""

from typing import Any

import torch
from torch import Tensor

from datamodules.batch import Rows
from lit_models.architectures.encoder_decoder import EncoderDecoder, Masks
from lit_models.architectures.masks import within


class T5Gemma(EncoderDecoder):
    """Rotary positions, a mask for each kind of layer, and logits that are capped. Each stack has its own config."""

    model_types = ("t5gemma",)
    packs = steps_with_cache = True

    @property
    def start_id(self) -> int | None:
        return self.config.decoder.bos_token_id

    @property
    def max_positions(self) -> int:
        return min(self.config.encoder.max_position_embeddings, self.config.decoder.max_position_embeddings)

    def encode(self, model: Any, inputs: Rows, packed: bool) -> Any:
        whole = self.mask(model, inputs, inputs, packed=True)
        masks = {"full_attention": whole, "sliding_attention": within(whole, self.config.encoder.sliding_window)}
        return model.get_encoder()(input_ids=inputs.ids, attention_mask=masks, position_ids=inputs.positions)

    def run_decoder(
        self, model: Any, ids: Tensor, positions: Tensor, masks: Masks, states: Tensor, **cache: Any
    ) -> Tensor:
        near = within(masks[0], self.config.decoder.sliding_window - 1)  # Here the window counts the token itself.
        return model.get_decoder()(
            input_ids=ids,
            position_ids=positions,
            attention_mask={"full_attention": masks[0], "sliding_attention": near},
            encoder_hidden_states=states,
            encoder_attention_mask={"full_attention": masks[1]},
            use_cache=bool(cache),
            **cache,
        )[0]

    def head(self, model: Any, states: Tensor) -> Tensor:
        logits, cap = model.lm_head(states), self.config.decoder.final_logit_softcapping
        return logits if cap is None else torch.tanh(logits / cap) * cap
