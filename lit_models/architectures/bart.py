"""BART and its relatives, which differ in their positions and in where their stacks have a layer norm."""

from typing import Any

from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput

from datamodules.batch import Rows
from lit_models.architectures.encoder_decoder import EncoderDecoder, Masks


def _learned(stack: Any, ids: Tensor, positions: Tensor) -> Tensor:
    return stack.layernorm_embedding(stack.embed_tokens(ids) + stack.embed_positions(ids, position_ids=positions)[0])


def _marian(stack: Any, ids: Tensor, positions: Tensor) -> Tensor:
    return stack.embed_tokens(ids) * stack.embed_scale + stack.embed_positions(ids.shape, position_ids=positions)


def _m2m_100(stack: Any, ids: Tensor, positions: Tensor) -> Tensor:
    """Its table takes no position ids, and counts from the row after the pad token's."""
    table, tokens = stack.embed_positions, stack.embed_tokens(ids)
    rows = (positions + 1) * (ids != table.padding_idx) + table.padding_idx
    return tokens + nn.functional.embedding(rows, table.weights).to(tokens.dtype)


_EMBEDDINGS = {"bart": _learned, "mbart": _learned, "marian": _marian, "m2m_100": _m2m_100}


class Bart(EncoderDecoder):
    """With mBART, Marian, M2M100 and NLLB. Positions restart with each example."""

    model_types = tuple(_EMBEDDINGS)
    packs = plain_head = steps_with_cache = True

    def _run_stack(self, stack: Any, ids: Tensor, positions: Tensor, *args: Any, **options: Any) -> Tensor:
        """The stock loop takes no position ids, and in transformers 5.17 breaks a compiled graph at every layer."""
        hidden = _EMBEDDINGS[self.config.model_type](stack, ids, positions)
        hidden = nn.functional.dropout(hidden, stack.dropout, stack.training)
        for layer in stack.layers:
            hidden = layer(hidden, *args, **options)
        return stack.layer_norm(hidden) if hasattr(stack, "layer_norm") else hidden

    def encode(self, model: Any, inputs: Rows, packed: bool) -> Any:
        mask = self.mask(model, inputs, inputs, packed=True)
        return BaseModelOutput(
            last_hidden_state=self._run_stack(model.model.encoder, inputs.ids, inputs.positions, mask)
        )

    def run_decoder(
        self, model: Any, ids: Tensor, positions: Tensor, masks: Masks, states: Tensor, **cache: Any
    ) -> Tensor:
        options = {"encoder_attention_mask": masks[1], "use_cache": bool(cache), **cache}
        return self._run_stack(model.model.decoder, ids, positions, masks[0], states, **options)

    def head_bias(self, model: Any) -> Tensor | None:
        """M2M100 has none."""
        return getattr(model, "final_logits_bias", None)
