"""T5, with flan-T5, ByT5, mT5 and UMT5. Positions are relative, so packing needs only the masks."""

from typing import Any

from torch import Tensor

from lit_models.architectures.encoder_decoder import EncoderDecoder, Masks


def _heads_outermost(_table: Any, _args: Any, bias: Tensor) -> Tensor:
    """Return the same `[queries, keys, heads]` bias, stored in memory head by head."""
    return bias.permute(2, 0, 1).contiguous().permute(1, 2, 0)


def _scales_decoder_output(config: Any) -> bool:
    if config.model_type == "mt5":
        return False
    return getattr(config, "scale_decoder_outputs", config.tie_word_embeddings)


class T5(EncoderDecoder):
    """Runs T5. The original T5 ties its head to the embeddings, and scales the decoder's output to make up for it."""

    model_types = ("t5", "mt5", "umt5")
    packs = True
    plain_head = True
    steps_with_cache = True
    overflows_in_fp16 = True

    def prepare(self, model: Any) -> None:
        """Lay the position bias out by head.

        transformers 5.17 hands it to SDPA with a last stride that only the slow math kernel takes.
        """
        for name, module in model.named_modules():
            if name.endswith(".relative_attention_bias"):
                module.register_forward_hook(_heads_outermost)

    def run_decoder(
        self, model: Any, ids: Tensor, positions: Tensor, masks: Masks, states: Tensor, **cache: Any
    ) -> Tensor:
        """Run the decoder, and scale its output as the stock model does before its head."""
        hidden = super().run_decoder(model, ids=ids, positions=positions, masks=masks, states=states, **cache)
        if _scales_decoder_output(model.config):
            return hidden * model.config.d_model**-0.5
        return hidden
