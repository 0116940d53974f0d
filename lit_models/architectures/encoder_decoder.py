"""Encoder-decoders. Their two stacks run one at a time, so that each gets its own mask."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, ClassVar

import torch
from torch import Tensor

from datamodules.batch import Rows
from lit_models.architectures.base import Architecture
from lit_models.architectures.masks import segment_mask

Masks = tuple[Tensor, Tensor]
"""A decoder's two masks: that of its self-attention, and that of its cross-attention."""


@contextmanager
def _positions_restarting(table: Any, rows: Rows) -> Iterator[None]:
    """Make learned positions restart with each example. It takes hooks, because BART's stacks take no position ids."""

    def add_position_ids(_table: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        return args, kwargs | {"position_ids": rows.positions}

    def drop_added_dimension(_table: Any, _args: Any, embedded: Tensor) -> Tensor:
        return embedded[0]

    with (
        table.register_forward_pre_hook(add_position_ids, with_kwargs=True),
        table.register_forward_hook(drop_added_dimension),
    ):
        yield


class EncoderDecoder(Architecture):
    """Runs an encoder-decoder on rows.

    In each method, `packed` says whether to keep the examples of a row apart, or only to mask padding.
    """

    plain_head: ClassVar[bool] = False
    """Whether the logits are one linear layer on `decode`'s states, at most with a constant bias."""
    steps_with_cache: ClassVar[bool] = False
    """Whether `run_decoder` and `head` give the logits, and can do so from a cache for one token at any position."""

    @property
    def start_id(self) -> int | None:
        """The token that the decoder starts with, if the config names one."""
        return getattr(self.config, "decoder_start_token_id", None)

    @staticmethod
    def mask(model: Any, queries: Rows, keys: Rows, packed: bool, causal: bool = False) -> Tensor:
        """Return an attention mask: additive and 4-D if `packed`, and else the 2-D one that every model takes."""
        if packed:
            return segment_mask(queries.segments, keys.segments, model.dtype, causal=causal)
        # An empty row, which only fills the shape, attends to its first slot. Attending to nothing could give NaN.
        is_token = keys.segments > 0
        is_first = torch.arange(keys.ids.shape[1], device=keys.ids.device) == 0
        return (is_token | is_first).long()

    @staticmethod
    def _example_positions(stack: Any, rows: Rows, packed: bool) -> AbstractContextManager[Any]:
        """Return a context in which a stack with a position table counts from the start of each packed example."""
        if packed and hasattr(stack, "embed_positions"):
            return _positions_restarting(stack.embed_positions, rows)
        return nullcontext()

    @staticmethod
    def decoder_input_ids(model: Any, targets: Rows) -> Tensor:
        """Shift the targets right by one slot, and begin each example with the start token."""
        start_id = model.generation_config.decoder_start_token_id
        shifted = targets.ids.roll(1, dims=1)
        return shifted.masked_fill(targets.positions == 0, start_id)

    def encode(self, model: Any, inputs: Rows, packed: bool) -> Any:
        """Return the encoder's output. Its `last_hidden_state` is laid out like the inputs."""
        encoder = model.get_encoder()
        with self._example_positions(encoder, inputs, packed):
            return encoder(input_ids=inputs.ids, attention_mask=self.mask(model, inputs, inputs, packed=packed))

    def run_decoder(
        self, model: Any, ids: Tensor, positions: Tensor, masks: Masks, states: Tensor, **cache: Any
    ) -> Tensor:
        """Return the head's input for the decoder's `ids`, which attend to the encoder's `states`."""
        self_mask, cross_mask = masks
        return model.get_decoder()(
            input_ids=ids,
            attention_mask=self_mask,
            encoder_hidden_states=states,
            encoder_attention_mask=cross_mask,
            use_cache=bool(cache),
            **cache,
        )[0]

    def decode(self, model: Any, encoded: Any, inputs: Rows, targets: Rows, packed: bool) -> Tensor:
        """Return the head's input, laid out like the targets."""
        self_mask = self.mask(model, targets, targets, packed=packed, causal=True)
        cross_mask = self.mask(model, targets, inputs, packed=packed)
        return self.run_decoder(
            model,
            ids=self.decoder_input_ids(model, targets),
            positions=targets.positions,
            masks=(self_mask, cross_mask),
            states=encoded.last_hidden_state,
        )

    def head(self, model: Any, states: Tensor) -> Tensor:
        """Return the logits for the states that `run_decoder` gave."""
        logits = model.get_output_embeddings()(states)
        bias = self.head_bias(model)
        return logits if bias is None else logits + bias

    def head_bias(self, model: Any) -> Tensor | None:
        """Return the constant that a plain head adds to its logits, if there is one."""
        return None

    def logits(self, model: Any, encoded: Any, inputs: Rows, targets: Rows, packed: bool) -> Tensor:
        """Return the logits for each slot of the targets."""
        if self.plain_head or self.steps_with_cache:
            states = self.decode(model, encoded, inputs=inputs, targets=targets, packed=packed)
            return self.head(model, states)
        with self._example_positions(model.get_decoder(), targets, packed):
            return model(
                encoder_outputs=encoded,
                attention_mask=self.mask(model, targets, inputs, packed=packed),
                decoder_input_ids=self.decoder_input_ids(model, targets),
                decoder_attention_mask=self.mask(model, targets, targets, packed=packed, causal=True),
                use_cache=False,
            ).logits
