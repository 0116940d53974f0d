"""T5, with flan-T5, ByT5, mT5 and UMT5. Positions are relative, so packing needs only the masks."""

from typing import Any

from torch import Tensor

from lit_models.architectures.encoder_decoder import EncoderDecoder


def _heads_outermost(table: Any, args: Any, bias: Tensor) -> Tensor:
    return bias.permute(2, 0, 1).contiguous().permute(1, 2, 0)


class T5(EncoderDecoder):
    """The first T5 shares its head with the embeddings, and scales the decoder's output for it."""

    model_types = ("t5", "mt5", "umt5")
    packs = plain_head = steps_with_cache = overflows_in_fp16 = True

    def prepare(self, model: Any) -> None:
        """Lay the position bias out by head.

        transformers 5.17 hands it to SDPA with a last stride that only the slow math kernel takes.
        """
        for name, module in model.named_modules():
            if name.endswith(".relative_attention_bias"):
                module.register_forward_hook(_heads_outermost)

    def run_decoder(self, model: Any, *args: Any, **cache: Any) -> Tensor:
        """With the scale that the model applies before its head."""
        states, config = super().run_decoder(model, *args, **cache), model.config
        scales = config.model_type != "mt5" and getattr(config, "scale_decoder_outputs", config.tie_word_embeddings)
        return states * config.d_model**-0.5 if scales else states
