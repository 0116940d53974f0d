"""Encoders, which give a state for each token. A sequence classifier's head reads each example's first state.

A slot is one cell of a batch's `[rows, width]` grid, and its index counts through the flattened rows.

Where the head reads only some slots, the last layer is narrowed: hooks drop the other slots after its attention,
so that its feed-forward part does not compute them.
"""

import inspect
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from datamodules.batch import Batch, Rows
from lit_models.architectures.base import Architecture
from lit_models.architectures.masks import segment_mask


def at_slots(values: Tensor, slots: Tensor) -> Tensor:
    """Pick some slots from `[rows, width, ...]` values, and return them as `[slots, 1, ...]`."""
    return values.flatten(0, 1).index_select(0, slots.to(values.device))[:, None]


def at_labelled(values: Tensor | None, batch: Batch) -> Tensor:
    """Pick the slots that have a label from `[rows, width, ...]` values, and return them as `[slots, ...]`."""
    assert values is not None and batch.labelled is not None
    return at_slots(values, batch.labelled)[:, 0]


def mean_states(states: Tensor, rows: Rows) -> Tensor:
    """Return the mean of each example's `[rows, width, hidden]` states, as `[examples, hidden]`."""
    states_by_example, _ = rows.unpack(states)
    return states_by_example.sum(dim=1) / rows.lengths[:, None]


def output_logits(output: Any) -> Tensor:
    """Return the logits in a model's output. Those of an answer's start and end become `[rows, width, 2]`."""
    if hasattr(output, "start_logits"):
        return torch.stack([output.start_logits, output.end_logits], dim=-1)
    return output.logits


def _takes_token_types(model: Any) -> bool:
    return "token_type_ids" in inspect.signature(model.forward).parameters


def padded_sequence_logits(model: Any, batch: Batch, pad_left: bool) -> Tensor:
    """Return a sequence classifier's logits, from a model that cannot keep the examples of a row apart."""
    ids, mask = batch.inputs.unpack(batch.inputs.ids, model.config.pad_token_id, pad_left)
    inputs = {"input_ids": ids, "attention_mask": mask}
    if batch.token_types is not None and _takes_token_types(model):
        inputs["token_type_ids"], _ = batch.inputs.unpack(batch.token_types, 0, pad_left)
    return model(**inputs).logits


def _narrow(module: nn.Module, slots: Tensor) -> AbstractContextManager[Any]:
    """Return a context in which the module is given only these slots of its arguments."""

    def pick_slots(_module: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(at_slots(argument, slots) for argument in args)

    return module.register_forward_pre_hook(pick_slots)


def _keep_first_column(_module: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(argument[:, :1] for argument in args)


@contextmanager
def _without_recomputation(layer: Any) -> Iterator[None]:
    """Turn gradient checkpointing off for a narrowed layer. The backward pass would run it again without its hooks."""
    recomputes = layer.gradient_checkpointing
    if recomputes:
        layer.gradient_checkpointing = False
    try:
        yield
    finally:  # A trial of --fit_memory may run out of memory here, and the run then goes on.
        if recomputes:
            layer.gradient_checkpointing = True


@contextmanager
def _only_first_queries(query: nn.Module, rows: Rows) -> Iterator[None]:
    """Compute the query of each example's first token only, and copy it to all the slots of that example."""

    def copy_to_all_slots(_module: nn.Module, _args: Any, first_queries: Tensor) -> Tensor:
        example_of_slot = (rows.segments - 1).clamp(min=0)
        queries = first_queries[:, 0].index_select(0, example_of_slot.flatten())
        return queries.unflatten(0, example_of_slot.shape)

    with _narrow(query, rows.starts), query.register_forward_hook(copy_to_all_slots):
        yield


class Encoder(Architecture):
    """Describes a family of encoders, and runs it on packed batches.

    To add a family, subclass this and set `model_types` and `packs`. The methods expect layers that are laid out like
    BERT's and heads like RoBERTa's, so override those that differ. The subclass is used once its module is imported.
    """

    can_pool_by_mean: ClassVar[bool] = False
    """Whether a classifier can read the mean of its tokens, and still be saved for plain `transformers`."""

    @property
    def pooling(self) -> Literal["first", "mean"]:
        """What a classifier with this config reads: the first token, or the mean of all."""
        is_mean = self.can_pool_by_mean and getattr(self.config, "classifier_pooling", None) == "mean"
        return "mean" if is_mean else "first"

    def body_inputs(self, model: Any, batch: Batch) -> dict[str, Any]:
        """Return the body's keyword arguments, with a mask and positions that keep the examples of a row apart."""
        inputs = batch.inputs
        return {
            "input_ids": inputs.ids,
            "attention_mask": segment_mask(inputs.segments, inputs.segments, model.dtype),
            "position_ids": inputs.positions + self.first_position,
            "token_type_ids": batch.token_types,
        }

    @staticmethod
    def padded_logits(model: Any, batch: Batch) -> Tensor:
        """Return the head's logits for each slot, from a model that cannot pack. Each row then holds one example."""
        rows = batch.inputs
        # An empty row, which only fills the shape, attends to its first slot. Attending to nothing could give NaN.
        is_first = torch.arange(rows.ids.shape[1], device=rows.ids.device) == 0
        inputs = {"input_ids": rows.ids, "attention_mask": ((rows.segments > 0) | is_first).long()}
        if batch.token_types is not None and _takes_token_types(model):
            inputs["token_type_ids"] = batch.token_types
        return output_logits(model(**inputs))

    def token_states(self, model: Any, batch: Batch) -> Tensor:
        """Return the body's output, `[rows, width, hidden]`."""
        return model.base_model(**self.body_inputs(model, batch)).last_hidden_state

    def states_at(self, model: Any, batch: Batch, slots: Tensor) -> Tensor:
        """Return the body's output at some slots, `[slots, 1, hidden]`. The last feed-forward skips the others."""
        layer = self._layer_to_narrow(model)
        if layer is None:
            return at_slots(self.token_states(model, batch), slots)
        with _without_recomputation(layer), _narrow(self.after_attention(layer), slots):
            return self.token_states(model, batch)

    def _layer_to_narrow(self, model: Any) -> Any:
        """Return the last layer, or None if it cannot be narrowed."""
        if torch.compiler.is_compiling():  # A compiled step takes no hook.
            return None
        if getattr(self.config, "chunk_size_feed_forward", None):  # The chunks are cut from whole rows.
            return None
        try:
            layer = self.last_layer(model)
            self.query(layer)
            self.after_attention(layer)
        except AttributeError:  # One of the three parts is missing: this family's layers are laid out otherwise.
            return None
        if "forward" in vars(layer):  # The layer is compiled on its own, and takes no hook either.
            return None
        return layer

    def last_layer(self, model: Any) -> Any:
        return model.base_model.encoder.layer[-1]

    def query(self, layer: Any) -> nn.Module:
        """Return the module that projects a layer's input to its attention queries."""
        return layer.attention.self.query

    def after_attention(self, layer: Any) -> nn.Module:
        """Return a layer's first module after attention. From its arguments on, no token depends on another."""
        return layer.attention.output

    def sequence_head(self, model: Any, first: Tensor) -> Tensor:
        """Return a sequence classifier's logits, from the `[examples, 1, hidden]` states of the first tokens."""
        return model.classifier(first)

    def mean_head(self, model: Any, means: Tensor) -> Tensor:
        """Return a sequence classifier's logits from `[examples, hidden]` means, if the family `can_pool_by_mean`."""
        raise NotImplementedError

    def token_head(self, model: Any, states: Tensor) -> Tensor:
        """Return a token classifier's logits."""
        return model.classifier(model.dropout(states))

    def answer_head(self, model: Any, states: Tensor) -> Tensor:
        """Return the two logits of each token: that an answer starts there, and that it ends there."""
        return model.qa_outputs(states)

    @property
    def has_plain_lm_head(self) -> bool:
        """Whether a masked-LM's logits are its output embeddings, applied to what `lm_transform` returns."""
        return True

    def lm_transform(self, model: Any, states: Tensor) -> Tensor:
        """Apply a masked-LM's head, all but its last layer. The default is RoBERTa's."""
        hidden = nn.functional.gelu(model.lm_head.dense(states))
        return model.lm_head.layer_norm(hidden)

    def first_token_only(self, model: Any) -> AbstractContextManager[Any]:
        """Return a context in which a sequence classifier's last layer gives only the first token of a padded row."""
        has_usual_head = self.packs and type(self).sequence_logits is Encoder.sequence_logits
        if not has_usual_head or self.pooling != "first":
            return nullcontext()
        layer = self._layer_to_narrow(model)
        if layer is None:
            return nullcontext()
        return self.after_attention(layer).register_forward_pre_hook(_keep_first_column)

    def sequence_logits(self, model: Any, batch: Batch) -> Tensor:
        """Return a sequence classifier's logits for each example of a packed batch."""
        rows = batch.inputs
        if self.pooling == "mean":
            return self.mean_head(model, mean_states(self.token_states(model, batch), rows))
        layer = self._layer_to_narrow(model)
        fewer_queries = nullcontext() if layer is None else _only_first_queries(self.query(layer), rows)
        with fewer_queries:
            first_states = self.states_at(model, batch, rows.starts)
            return self.sequence_head(model, first_states)
