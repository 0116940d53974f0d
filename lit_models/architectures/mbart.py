"""mBART, and the relatives that share its head."""

from typing import Any

from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput

from datamodules.batch import Rows
from lit_models.architectures.encoder_decoder import EncoderDecoder


def _run_stack(stack: Any, ids: Tensor, positions: Tensor, *args: Any, **options: Any) -> Tensor:
    """The stock loop takes no position ids, and in transformers 5.17 breaks a compiled graph at every layer."""
    hidden = stack.embed_tokens(ids) + stack.embed_positions(ids, position_ids=positions)[0]
    hidden = nn.functional.dropout(stack.layernorm_embedding(hidden), stack.dropout, stack.training)
    for layer in stack.layers:
        hidden = layer(hidden, *args, **options)
    return stack.layer_norm(hidden)


class MBart(EncoderDecoder):
    """Learned positions, which restart with each example."""

    model_types = ("mbart",)
    packs = plain_head = True

    def encode(self, model: Any, inputs: Rows, packed: bool) -> Any:
        mask = self.mask(model, inputs, inputs, packed=True)
        return BaseModelOutput(last_hidden_state=_run_stack(model.model.encoder, inputs.ids, inputs.positions, mask))

    def decode(self, model: Any, encoded: Any, inputs: Rows, targets: Rows, packed: bool) -> Tensor:
        return _run_stack(
            model.model.decoder,
            self.shifted(model, targets),
            targets.positions,
            self.mask(model, targets, targets, packed=True, causal=True),
            encoded.last_hidden_state,
            encoder_attention_mask=self.mask(model, targets, inputs, packed=True),
            use_cache=False,
        )

    def head_bias(self, model: Any) -> Tensor | None:
        """M2M100 has none."""
        return getattr(model, "final_logits_bias", None)


class PaddedBart(EncoderDecoder):
    """Relatives that run padded."""

    model_types = ("m2m_100", "marian")
    plain_head = True
    head_bias = MBart.head_bias
