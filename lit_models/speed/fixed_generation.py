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

_NARROWEST, _GROWTH = 16, 4


def buffer_widths(max_new_tokens: int) -> list[int]:
    """The widths that the buffer goes through, so that short answers do not pay for the longest."""
    widths = [min(_NARROWEST, max_new_tokens)]
    while widths[-1] < max_new_tokens:
        widths.append(min(_GROWTH * widths[-1], max_new_tokens))
    return widths


def _without_cache(model: Any, states: Tensor, mask: Tensor, ids: Tensor) -> Tensor:
    length = ids.shape[1]
    width = next(each for each in buffer_widths(model.generation_config.max_new_tokens) if each >= length)
    buffer, newest = (
        nn.functional.pad(ids, (0, width - length)).to(model.device),
        torch.tensor([length - 1]).to(model.device),
    )
    source = {"encoder_outputs": BaseModelOutput(last_hidden_state=states), "attention_mask": mask}
    with model.get_output_embeddings().register_forward_pre_hook(lambda _, args: args[0].index_select(1, newest)):
        return model(**source, decoder_input_ids=buffer, use_cache=False).logits.cpu()


class _HostSearch(PreTrainedModel, GenerationMixin):
    """Stands for the model in one call of `generate`."""

    def __init__(self, family: EncoderDecoder, model: Any) -> None:
        config = copy.deepcopy(model.config)
        transformers_internals.swap_attention(config, "eager")
        super().__init__(config)
        self.generation_config = model.generation_config
        self.anchor = nn.Parameter(torch.zeros(()))  # generate works where the first parameter is.
        self._scorer = family, model  # In a tuple, so that its parameters are not ours.
        self._next_logits: Callable[[Tensor], Tensor] | None = None

    def forward(
        self, decoder_input_ids: Tensor, encoder_outputs: Any, attention_mask: Tensor, input_ids: Any = None, **_: Any
    ) -> Any:
        family, model = self._scorer
        if (
            self._next_logits is None
        ):  # The beams of an example share these, so their reordering leaves them as they are.
            mask = (padding_mask(attention_mask, model.dtype) if family.packs else attention_mask).to(model.device)
            states = encoder_outputs.last_hidden_state.to(model.device)
            self._next_logits = partial(_without_cache, model, states, mask)
            if family.steps_with_cache:
                self._next_logits = FixedCache(
                    family, model, states, mask, self.generation_config.num_beams
                ).next_logits
        return Seq2SeqLMOutput(logits=self._next_logits(decoder_input_ids))


def generate_in_fixed_shapes(family: EncoderDecoder, model: Any, **inputs: Any) -> Tensor:
    """What `model.generate` gives for the encoder's output and its 2-D mask, both on the host."""
    return _HostSearch(family, model).generate(**inputs, use_cache=False, cache_implementation=None)
