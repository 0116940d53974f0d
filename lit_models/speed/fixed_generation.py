"""Generation in a few fixed shapes, for devices that compile each shape that they meet.

transformers' own search runs on the host, so beams and all generation settings work as usual. The
device only scores the next token: from a cache of fixed shape or, for a family that has none, by a
pass over a buffer of fixed width.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import GenerationMixin, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput, Seq2SeqLMOutput

from lit_models.architectures import EncoderDecoder
from lit_models.architectures.masks import padding_mask
from lit_models.loading import transformers_internals
from lit_models.speed.fixed_cache import FixedCache

_FIRST_WIDTH = 16
_GROWTH = 4


def buffer_widths(max_new_tokens: int) -> list[int]:
    """Return the widths that the buffer grows through, so that short answers do not pay for the longest."""
    widths = [min(_FIRST_WIDTH, max_new_tokens)]
    while widths[-1] < max_new_tokens:
        widths.append(min(_GROWTH * widths[-1], max_new_tokens))
    return widths


def _next_logits_without_cache(model: Any, states: Tensor, mask: Tensor, ids: Tensor) -> Tensor:
    """Run the decoder over all of `ids`, padded to the next buffer width, and the head on the newest token alone."""
    length = ids.shape[1]
    widths = buffer_widths(model.generation_config.max_new_tokens)
    buffer_width = next(width for width in widths if width >= length)
    buffer = nn.functional.pad(ids, (0, buffer_width - length)).to(model.device)
    newest_slot = torch.tensor([length - 1]).to(model.device)

    def pick_newest_state(_head: nn.Module, args: tuple[Tensor, ...]) -> Tensor:
        return args[0].index_select(1, newest_slot)

    with model.get_output_embeddings().register_forward_pre_hook(pick_newest_state):
        outputs = model(
            encoder_outputs=BaseModelOutput(last_hidden_state=states),
            attention_mask=mask,
            decoder_input_ids=buffer,
            use_cache=False,
        )
        return outputs.logits.cpu()


def _next_logits_function(
    family: EncoderDecoder, model: Any, encoder_outputs: Any, attention_mask: Tensor
) -> Callable[[Tensor], Tensor]:
    """Move the encoder's output to the device, and return a function from the tokens so far to the next logits."""
    mask = padding_mask(attention_mask, model.dtype) if family.packs else attention_mask
    mask = mask.to(model.device)
    states = encoder_outputs.last_hidden_state.to(model.device)
    if family.steps_with_cache:
        cache = FixedCache(family, model, states=states, mask=mask, beams=model.generation_config.num_beams)
        return cache.next_logits
    return partial(_next_logits_without_cache, model, states, mask)


class _HostSearch(PreTrainedModel, GenerationMixin):
    """Stands in for the model on the host, during one call of `generate`."""

    def __init__(self, family: EncoderDecoder, model: Any) -> None:
        config = copy.deepcopy(model.config)
        transformers_internals.swap_attention(config, "eager")
        super().__init__(config)
        self.generation_config = model.generation_config
        self.anchor = nn.Parameter(torch.zeros(()))  # `generate` works on the device of the first parameter.
        # As a plain attribute, the model would become a submodule, and its parameters would count as this one's.
        self._make_next_logits = partial(_next_logits_function, family, model)
        self._next_logits: Callable[[Tensor], Tensor] | None = None

    def forward(
        self, decoder_input_ids: Tensor, encoder_outputs: Any, attention_mask: Tensor, input_ids: Any = None, **_: Any
    ) -> Any:
        if self._next_logits is None:
            # Once is enough: the beams of an example share the encoder's output, so reordering them does not change it.
            self._next_logits = self._make_next_logits(encoder_outputs, attention_mask)
        return Seq2SeqLMOutput(logits=self._next_logits(decoder_input_ids))


def generate_in_fixed_shapes(family: EncoderDecoder, model: Any, **inputs: Any) -> Tensor:
    """Return what `model.generate` would. The inputs are the encoder's output and its 2-D mask, both on the host."""
    return _HostSearch(family, model).generate(**inputs, use_cache=False, cache_implementation=None)
