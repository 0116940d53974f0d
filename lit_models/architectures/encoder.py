"""Encoders: a state for each token, and a head on each example's first one."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from datamodules.batch import Batch, Rows
from lit_models.architectures.base import Architecture
from lit_models.architectures.masks import segment_mask


def at_slots(values: Tensor, slots: Tensor) -> Tensor:
    """`[slots, 1, ...]`, from `[rows, width, ...]`."""
    return values.flatten(0, 1).index_select(0, slots.to(values.device))[:, None]


def at_labelled(values: Tensor | None, batch: Batch) -> Tensor:
    """`[slots, ...]`, for those of the batch that have a label."""
    assert values is not None and batch.labelled is not None
    return at_slots(values, batch.labelled)[:, 0]


def _narrow(part: nn.Module, slots: Tensor) -> AbstractContextManager[Any]:
    return part.register_forward_pre_hook(lambda _, args: tuple(at_slots(each, slots) for each in args))


@contextmanager
def _without_recomputation(layer: Any) -> Iterator[None]:
    """A narrowed layer would run again without its hooks."""
    if recomputes := layer.gradient_checkpointing:
        layer.gradient_checkpointing = False
    yield
    if recomputes:
        layer.gradient_checkpointing = True


@contextmanager
def _only_first_queries(query: nn.Module, rows: Rows) -> Iterator[None]:
    """Each example's first query stands for all of its own."""

    def widen(_: Any, args: Any, queries: Tensor) -> Tensor:
        owners = (rows.segments - 1).clamp(min=0)
        return queries[:, 0].index_select(0, owners.flatten()).unflatten(0, owners.shape)

    with _narrow(query, rows.starts), query.register_forward_hook(widen):
        yield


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

    def states_at(self, model: Any, batch: Batch, slots: Tensor) -> Tensor:
        """The same for some flattened slots, `[slots, 1, hidden]`. The last layer's feed-forward skips the others."""
        if (layer := self._layer_to_narrow(model)) is None:
            return at_slots(self.token_states(model, batch), slots)
        with _without_recomputation(layer), _narrow(self.after_attention(layer), slots):
            return self.token_states(model, batch)

    def _layer_to_narrow(self, model: Any) -> Any:
        # Compiled code takes no hook, be it the whole step or the layer alone. Chunks are cut from whole rows.
        if torch.compiler.is_compiling() or getattr(self.config, "chunk_size_feed_forward", None):
            return None
        try:
            layer = self.last_layer(model)
            _ = self.query(layer), self.after_attention(layer)
        except AttributeError:  # This family's layers are laid out otherwise.
            return None
        return None if "forward" in vars(layer) else layer

    def last_layer(self, model: Any) -> Any:
        return model.base_model.encoder.layer[-1]

    def query(self, layer: Any) -> nn.Module:
        return layer.attention.self.query

    def after_attention(self, layer: Any) -> nn.Module:
        """The part of a layer from whose arguments on each token is on its own."""
        return layer.attention.output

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
        if not reads_first or (layer := self._layer_to_narrow(model)) is None:
            return nullcontext()
        return self.after_attention(layer).register_forward_pre_hook(lambda _, args: tuple(x[:, :1] for x in args))

    def sequence_logits(self, model: Any, batch: Batch) -> Tensor:
        layer, rows = self._layer_to_narrow(model), batch.inputs
        with nullcontext() if layer is None else _only_first_queries(self.query(layer), rows):
            return self.sequence_head(model, self.states_at(model, batch, rows.starts))
