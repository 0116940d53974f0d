"""Turns the padded batches of a `transformers` collator into our own, for a user who brings a loader."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from lightning import Trainer

from datamodules.batch import IGNORE, Batch, Example
from datamodules.batching.pack import pack, weight_of
from lit_models.errors import ModelError
from lit_models.loading.backbone import Backbone

_KNOWN_KEYS = {"input_ids", "attention_mask", "token_type_ids", "labels", "decoder_input_ids", "decoder_attention_mask"}


def as_array(values: Any) -> Any:
    """Return a tensor, an array or a list as an array on the host. None stays None."""
    if values is None:
        return None
    values = torch.as_tensor(values).cpu()
    if values.is_floating_point():
        values = values.double()  # NumPy has no bf16.
    return values.numpy()


def require_padded(batch: Any) -> None:
    """Refuse what is not a tokenizer's or a collator's output."""
    if isinstance(batch, Mapping) and "input_ids" in batch:
        return
    fault = f"has {', '.join(map(str, batch))}" if isinstance(batch, Mapping) else f"is a {type(batch).__name__}"
    raise ModelError(
        f"A batch needs input_ids, as a transformers collator gives them, and this one {fault}. "
        "For texts, use a data module or predict_texts."
    )


def call_model(model: Any, first: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a `transformers` model. `first` is a tokenizer's whole output, the model's first argument, or None."""
    if first is None:
        return model(*args, **kwargs)
    if isinstance(first, torch.Tensor):
        return model(first, *args, **kwargs)
    require_padded(first)
    return model(*args, **{**first, **kwargs})


def _real_tokens(batch: Mapping[str, Any]) -> np.ndarray:
    """Return a mask of the tokens that are not padding."""
    mask = as_array(batch.get("attention_mask"))
    if mask is None:
        return np.ones(tuple(batch["input_ids"].shape), dtype=bool)
    return mask != 0


def unpad(batch: Any, model: Any) -> list[Example]:
    """Return the examples of a padded batch, as yet without their labels and their texts."""
    require_padded(batch)
    model_arguments = inspect.signature(model.forward).parameters.keys()
    lost = sorted((batch.keys() - _KNOWN_KEYS) & model_arguments)
    if lost:
        raise ModelError(f"Packing would lose the batch's {lost[0]}. Leave it out, or write a training_step for it.")
    if not isinstance(batch["input_ids"], torch.Tensor | np.ndarray) or batch["input_ids"].ndim != 2:
        raise ModelError("input_ids must be one tensor of [examples, tokens]. Use DataCollatorWithPadding.")
    ids = as_array(batch["input_ids"])
    types = as_array(batch.get("token_type_ids"))
    real_tokens = _real_tokens(batch)
    if not real_tokens.any(axis=1).all():
        raise ModelError("The batch has an example without tokens.")
    return [
        Example(ids[row, is_real], token_types=None if types is None else types[row, is_real])
        for row, is_real in enumerate(real_tokens)
    ]


def add_token_labels(examples: list[Example], batch: Mapping[str, Any], class_count: int) -> None:
    """Give the examples of a padded batch its labels, which are laid out like its tokens."""
    labels = as_array(batch["labels"])
    has_right_form = labels.shape == tuple(batch["input_ids"].shape) and labels.dtype.kind != "f"
    ids = labels[labels != IGNORE]
    if not has_right_form or (ids < 0).any() or (ids >= class_count).any():
        raise ModelError(f"labels must be laid out like input_ids, each -100 or an id below {class_count}.")
    for example, row, is_real in zip(examples, labels, _real_tokens(batch), strict=True):
        example.token_labels = row[is_real]


def add_targets(examples: list[Example], batch: Mapping[str, Any], start_id: int, tokenizer: Any) -> None:
    """Give the examples of a padded batch its labels as their targets. The decoder begins with `start_id`."""
    decoder_inputs = as_array(batch.get("decoder_input_ids"))
    pad_id = tokenizer.pad_token_id
    for row, (example, labels) in enumerate(zip(examples, as_array(batch["labels"]), strict=True)):
        ids = labels[labels != IGNORE]
        if labels.ndim != 1 or len(ids) == 0 or (labels[: len(ids)] == IGNORE).any():
            raise ModelError("Each row of labels must hold token ids, with -100 only after them.")
        if ids[-1] == pad_id and pad_id != tokenizer.eos_token_id:
            raise ModelError("The labels are padded with the pad token, which would be learned. Pad with -100.")
        shifted = [start_id, *ids[:-1].tolist()]
        if decoder_inputs is not None and decoder_inputs[row, : len(ids)].tolist() != shifted:
            raise ModelError(f"decoder_input_ids must be the labels after the start token, which is {start_id}.")
        example.target_ids = ids


def pack_unplanned(examples: list[Example], indices: list[int], backbone: Backbone) -> Batch:
    """Pack examples that come from no data module, and so know nothing of the rest of their step."""
    batch = pack(examples, backbone.pad_id, packing=backbone.supports_packing, indices=indices)
    return replace(batch, planned=False, step_indices=indices)


def with_own_mean(batch: Batch, trainer: Trainer | None, loss_weights: Sequence[float] | None = None) -> Batch:
    """Set a batch's divisor, so that the loss of a step is the mean of its batches' means, as in any module."""
    targets = weight_of(batch.examples, loss_weights) if loss_weights else batch.step_targets
    batches_in_step = 1
    if trainer is not None and trainer.training:
        batches_in_step = trainer.accumulate_grad_batches * trainer.world_size
    return replace(batch, step_targets=(targets or 1) * batches_in_step)


class Packer:
    """Packs padded batches. It numbers their rows, since a user's loader does not say where those are in a split."""

    def __init__(self, backbone: Backbone) -> None:
        self._backbone = backbone
        self._rows = 0

    def restart(self) -> None:
        """Number the rows from 0 again, for a new evaluation."""
        self._rows = 0

    def pack(self, batch: Any, model: Any, label_examples: Callable[..., None], trainer: Trainer | None) -> Batch:
        """Return a packed batch on the padded one's device. `label_examples` is the module's hook of that name."""
        is_training = trainer is not None and trainer.training
        examples = unpad(batch, model)
        if not is_training:
            for example in examples:
                example.text = self._backbone.tokenizer.decode(example.input_ids.tolist(), skip_special_tokens=True)
        if batch.get("labels") is not None:
            label_examples(examples, batch, with_text=not is_training)
        elif trainer is not None and (trainer.training or trainer.evaluating):
            raise ModelError(f"The batch has no labels, only {', '.join(batch)}.")
        indices = self._next_indices(len(examples), trainer)
        packed = pack_unplanned(examples, indices, self._backbone)
        device = torch.as_tensor(batch["input_ids"]).device
        return with_own_mean(packed, trainer).to(device)

    def _next_indices(self, count: int, trainer: Trainer | None) -> list[int]:
        """Return the indices of this device's next rows, as `DistributedSampler` deals them."""
        if trainer is not None and trainer.training:
            self._rows = 0  # In training an index is the position within the step.
        rows = range(self._rows, self._rows + count)
        self._rows += count
        if trainer is None:
            return list(rows)
        return [row * trainer.world_size + trainer.global_rank for row in rows]
