"""Encoder-decoders: the two stacks, run one at a time so that each gets its own mask."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, ClassVar

import torch
from torch import Tensor

from datamodules.batch import Rows
from lit_models.architectures.base import Architecture
from lit_models.architectures.masks import segment_mask

Masks = tuple[Tensor, Tensor]
"""A decoder's: for its own tokens, and for the encoder's."""


@contextmanager
def _positions_restarting(table: Any, rows: Rows) -> Iterator[None]:
    """Make learned positions restart with each example. BART's stacks take no position ids."""
    ask = table.register_forward_pre_hook(
        lambda _, args, kwargs: (args, kwargs | {"position_ids": rows.positions}), with_kwargs=True
    )
    with ask, table.register_forward_hook(lambda _, args, embedded: embedded[0]):
        yield


class EncoderDecoder(Architecture):
    """In each method, `packed` says whether to keep the examples of a row apart, or only to mask padding."""

    plain_head: ClassVar[bool] = False
    """Whether the logits are one linear layer on `decode`'s states, at most with a constant bias."""
    steps_with_cache: ClassVar[bool] = False
    """Whether `run_decoder` and `head` give the logits, also of one token at any position, from a cache."""

    @property
    def start_id(self) -> int | None:
        """The token that the decoder starts with, where the config says."""
        return getattr(self.config, "decoder_start_token_id", None)

    @staticmethod
    def mask(model: Any, queries: Rows, keys: Rows, packed: bool, causal: bool = False) -> Tensor:
        """An attention mask: additive and 4-D if `packed`, and else the 2-D one that every model takes."""
        if packed:
            return segment_mask(queries.segments, keys.segments, model.dtype, causal)
        # A row that is only there for the shape sees its first slot: one that saw nothing could give NaN.
        return ((keys.segments > 0) | (torch.arange(keys.ids.shape[1], device=keys.ids.device) == 0)).long()

    @staticmethod
    def _positions(stack: Any, rows: Rows, packed: bool) -> Any:
        restarts = packed and hasattr(stack, "embed_positions")
        return _positions_restarting(stack.embed_positions, rows) if restarts else nullcontext()

    @staticmethod
    def shifted(model: Any, targets: Rows) -> Tensor:
        """What the decoder reads: each example's start token, and then its target."""
        start = model.generation_config.decoder_start_token_id
        return targets.ids.roll(1, dims=1).masked_fill(targets.positions == 0, start)

    def encode(self, model: Any, inputs: Rows, packed: bool) -> Any:
        """The encoder's output. Its `last_hidden_state` is laid out like the inputs."""
        encoder = model.get_encoder()
        with self._positions(encoder, inputs, packed):
            return encoder(input_ids=inputs.ids, attention_mask=self.mask(model, inputs, inputs, packed))

    def run_decoder(
        self, model: Any, ids: Tensor, positions: Tensor, masks: Masks, states: Tensor, **cache: Any
    ) -> Tensor:
        """What the head is given for `ids`, which attend to the encoder's `states`."""
        return model.get_decoder()(
            input_ids=ids,
            attention_mask=masks[0],
            encoder_hidden_states=states,
            encoder_attention_mask=masks[1],
            use_cache=bool(cache),
            **cache,
        )[0]

    def decode(self, model: Any, encoded: Any, inputs: Rows, targets: Rows, packed: bool) -> Tensor:
        """What the head is given, laid out like the targets."""
        masks = self.mask(model, targets, targets, packed, causal=True), self.mask(model, targets, inputs, packed)
        return self.run_decoder(
            model, self.shifted(model, targets), targets.positions, masks, encoded.last_hidden_state
        )

    def head(self, model: Any, states: Tensor) -> Tensor:
        """The logits for what `run_decoder` gave."""
        logits = model.get_output_embeddings()(states)
        return logits if (bias := self.head_bias(model)) is None else logits + bias

    def head_bias(self, model: Any) -> Tensor | None:
        """The constant that a plain head adds."""
        return None

    def logits(self, model: Any, encoded: Any, inputs: Rows, targets: Rows, packed: bool) -> Tensor:
        """The logits for each slot of the targets."""
        if self.plain_head or self.steps_with_cache:
            return self.head(model, self.decode(model, encoded, inputs, targets, packed))
        with self._positions(model.get_decoder(), targets, packed):
            return model(
                encoder_outputs=encoded,
                attention_mask=self.mask(model, targets, inputs, packed),
                decoder_input_ids=self.shifted(model, targets),
                decoder_attention_mask=self.mask(model, targets, targets, packed, causal=True),
                use_cache=False,
            ).logits
