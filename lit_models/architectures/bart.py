"""BART and its relatives, which differ in their positions and in where their stacks have a layer norm."""

from typing import Any

from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput

from datamodules.batch import Rows
from lit_models.architectures.encoder_decoder import EncoderDecoder, Masks


def _embed_bart(stack: Any, ids: Tensor, positions: Tensor) -> Tensor:
    tokens = stack.embed_tokens(ids)
    position_embeddings = stack.embed_positions(ids, position_ids=positions)[0]
    return stack.layernorm_embedding(tokens + position_embeddings)


def _embed_marian(stack: Any, ids: Tensor, positions: Tensor) -> Tensor:
    tokens = stack.embed_tokens(ids) * stack.embed_scale
    return tokens + stack.embed_positions(ids.shape, position_ids=positions)


def _embed_m2m_100(stack: Any, ids: Tensor, positions: Tensor) -> Tensor:
    """Look the positions up by hand, because M2M100's table takes no position ids.

    A pad token gets the row `padding_idx`. Real tokens count from the row after that.
    """
    table = stack.embed_positions
    tokens = stack.embed_tokens(ids)
    positions_from_one = positions + 1
    is_padding = ids == table.padding_idx
    table_rows = positions_from_one.masked_fill(is_padding, 0) + table.padding_idx
    return tokens + nn.functional.embedding(table_rows, table.weights).to(tokens.dtype)


_EMBED_BY_MODEL_TYPE = {"bart": _embed_bart, "mbart": _embed_bart, "marian": _embed_marian, "m2m_100": _embed_m2m_100}


class Bart(EncoderDecoder):
    """Runs BART, mBART, Marian, M2M100 and NLLB, with positions that restart at each example."""

    model_types = tuple(_EMBED_BY_MODEL_TYPE)
    packs = True
    plain_head = True
    steps_with_cache = True

    def _run_stack(self, stack: Any, ids: Tensor, positions: Tensor, *layer_args: Any, **layer_options: Any) -> Tensor:
        """Run the layers of the encoder or the decoder.

        The stock loop takes no position ids, and in transformers 5.17 it breaks a compiled graph at every layer.
        """
        embed = _EMBED_BY_MODEL_TYPE[self.config.model_type]
        hidden = embed(stack, ids, positions)
        hidden = nn.functional.dropout(hidden, stack.dropout, stack.training)
        for layer in stack.layers:
            hidden = layer(hidden, *layer_args, **layer_options)
        if hasattr(stack, "layer_norm"):
            hidden = stack.layer_norm(hidden)
        return hidden

    def encode(self, model: Any, inputs: Rows, packed: bool) -> Any:
        mask = self.mask(model, inputs, inputs, packed=True)
        states = self._run_stack(model.model.encoder, inputs.ids, inputs.positions, mask)
        return BaseModelOutput(last_hidden_state=states)

    def run_decoder(
        self, model: Any, ids: Tensor, positions: Tensor, masks: Masks, states: Tensor, **cache: Any
    ) -> Tensor:
        self_mask, cross_mask = masks
        options = {"encoder_attention_mask": cross_mask, "use_cache": bool(cache), **cache}
        return self._run_stack(model.model.decoder, ids, positions, self_mask, states, **options)

    def head_bias(self, model: Any) -> Tensor | None:
        """Return the bias of the logits. M2M100 has none."""
        return getattr(model, "final_logits_bias", None)
