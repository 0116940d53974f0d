"""Encoders: a state for each token, and a head on each example's first one."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from datamodules.batch import Batch, Rows
from lit_models.architectures.base import Architecture
from lit_models.architectures.masks import segment_mask


def first_tokens(hidden: Tensor, rows: Rows) -> Tensor:
    """`[examples, 1, hidden]`, from `[rows, width, hidden]`."""
    return hidden.flatten(0, 1).index_select(0, rows.starts)[:, None]


@contextmanager
def _only_first_tokens(layer: Any, rows: Rows) -> Iterator[None]:
    """Have the last layer give only what the head reads. Of the other tokens it needs just the keys and values."""

    def narrow(_: Any, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(first_tokens(each, rows) for each in args)

    def widen(_: Any, args: Any, queries: Tensor) -> Tensor:
        owners = (rows.segments - 1).clamp(min=0)
        return queries[:, 0].index_select(0, owners.flatten()).unflatten(0, owners.shape)

    if recomputes := layer.gradient_checkpointing:
        layer.gradient_checkpointing = False  # It would run again without the hooks, and holds little.
    query, after_attention = layer.attention.self.query, layer.attention.output
    with (
        query.register_forward_pre_hook(narrow),
        query.register_forward_hook(widen),
        after_attention.register_forward_pre_hook(narrow),
    ):
        yield
    if recomputes:
        layer.gradient_checkpointing = True


class Encoder(Architecture):
    """The methods run packed rows through a body that is laid out like BERT's."""

    def body_inputs(self, model: Any, batch: Batch) -> dict[str, Any]:
        """The arguments of the body that keep the examples of a row apart."""
        inputs = batch.inputs
        return {
            "input_ids": inputs.ids,
            "attention_mask": segment_mask(inputs.segments, inputs.segments, model.dtype),
            "position_ids": inputs.positions + self.first_position,
            "token_type_ids": batch.token_types,
        }

    @staticmethod
    def padded_logits(model: Any, batch: Batch) -> Tensor:
        """A head's logits for each slot, from a model that cannot pack. Each row then holds one example."""
        rows = batch.inputs
        # A row that is only there for the shape sees its first slot: one that saw nothing could give NaN.
        is_first = torch.arange(rows.ids.shape[1], device=rows.ids.device) == 0
        return model(input_ids=rows.ids, attention_mask=((rows.segments > 0) | is_first).long()).logits

    def token_states(self, model: Any, batch: Batch) -> Tensor:
        """The body's output, `[rows, width, hidden]`."""
        return model.base_model(**self.body_inputs(model, batch)).last_hidden_state

    def last_layer(self, model: Any) -> Any:
        """The last layer if it has the parts of BERT's, and else None."""
        return model.base_model.encoder.layer[-1]

    def sequence_head(self, model: Any, first: Tensor) -> Tensor:
        """The logits of a sequence classifier, from the `[examples, 1, hidden]` states of the first tokens."""
        return model.classifier(first)

    def token_head(self, model: Any, states: Tensor) -> Tensor:
        """The logits of a token classifier."""
        return model.classifier(model.dropout(states))

    @property
    def has_plain_lm_head(self) -> bool:
        """Whether a masked-LM's logits are its output embeddings on what `lm_transform` gives."""
        return True

    def lm_transform(self, model: Any, states: Tensor) -> Tensor:
        """A masked-LM's head but for its last layer. This one is RoBERTa's."""
        return model.lm_head.layer_norm(torch.nn.functional.gelu(model.lm_head.dense(states)))

    def first_token_only(self, model: Any) -> AbstractContextManager[Any]:
        """For a sequence classifier's padded batches: its last layer then gives only what the head reads."""
        reads_first = self.packs and type(self).sequence_logits is Encoder.sequence_logits
        if not reads_first or (layer := self.last_layer(model)) is None:
            return nullcontext()
        return layer.attention.output.register_forward_pre_hook(lambda _, args: tuple(each[:, :1] for each in args))

    def sequence_logits(self, model: Any, batch: Batch) -> Tensor:
        layer = self.last_layer(model)
        # Compiled code takes no hook, be it the whole step or the layer alone.
        if layer is None or torch.compiler.is_compiling() or "forward" in vars(layer):
            return self.sequence_head(model, first_tokens(self.token_states(model, batch), batch.inputs))
        with _only_first_tokens(layer, batch.inputs):
            return self.sequence_head(model, self.token_states(model, batch))
