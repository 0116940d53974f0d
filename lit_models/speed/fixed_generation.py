"""Generation in a few fixed shapes, for devices that compile each shape that they meet.

transformers' own search runs on the host, so beams and all generation settings work as usual. The
device only scores the next token, from a buffer of fixed width. A key-value cache would grow, and
so compile, with every token; without one, each token costs a pass over the buffer.
"""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from transformers import GenerationMixin, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput, Seq2SeqLMOutput

from lit_models.architectures.masks import padding_mask
from lit_models.loading import transformers_internals

_NARROWEST, _GROWTH = 16, 4


def buffer_widths(max_new_tokens: int) -> list[int]:
    """The widths that the buffer goes through, so that short answers do not pay for the longest."""
    widths = [min(_NARROWEST, max_new_tokens)]
    while widths[-1] < max_new_tokens:
        widths.append(min(_GROWTH * widths[-1], max_new_tokens))
    return widths


class _HostSearch(PreTrainedModel, GenerationMixin):
    """Stands for the model in one call of `generate`."""

    def __init__(self, model: Any, additive_mask: bool) -> None:
        config = copy.deepcopy(model.config)
        transformers_internals.swap_attention(config, "eager")
        super().__init__(config)
        self.generation_config = model.generation_config
        self.anchor = nn.Parameter(torch.zeros(()))  # generate works where the first parameter is.
        self._scorer = (model,)  # In a tuple, so that its parameters are not ours.
        self._additive_mask = additive_mask
        self._source: dict[str, Any] = {}

    def forward(self, decoder_input_ids: Tensor, encoder_outputs: Any, attention_mask: Tensor, **_: Any) -> Any:
        (model,) = self._scorer
        if not self._source:  # The beams of an example share it, so their reordering leaves it as it is.
            mask = padding_mask(attention_mask, model.dtype) if self._additive_mask else attention_mask
            hidden = BaseModelOutput(last_hidden_state=encoder_outputs.last_hidden_state.to(model.device))
            self._source = {"encoder_outputs": hidden, "attention_mask": mask.to(model.device)}
        length = decoder_input_ids.shape[1]
        width = next(each for each in buffer_widths(self.generation_config.max_new_tokens) if each >= length)
        buffer = nn.functional.pad(decoder_input_ids, (0, width - length)).to(model.device)
        newest = torch.tensor([length - 1]).to(model.device)
        with model.get_output_embeddings().register_forward_pre_hook(lambda _, args: args[0].index_select(1, newest)):
            logits = model(**self._source, decoder_input_ids=buffer, use_cache=False).logits
        return Seq2SeqLMOutput(logits=logits.cpu())


def generate_in_fixed_shapes(model: Any, hidden: Tensor, mask: Tensor, additive_mask: bool) -> Tensor:
    """What `model.generate` gives for the encoder's output `hidden` and its 2-D `mask`, both on the host."""
    return _HostSearch(model, additive_mask).generate(
        encoder_outputs=BaseModelOutput(last_hidden_state=hidden), attention_mask=mask, use_cache=False
    )
