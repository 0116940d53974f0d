"""Batches made of what a user hands to a module: the padded ones of a transformers collator, or bare texts."""

import inspect
import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from lightning import Trainer

from datamodules.batch import IGNORE, Batch, Example
from datamodules.batching.pack import pack, weight_of
from datamodules.encoding.text import TextEncoder
from lit_models.errors import ModelError
from lit_models.loading.texts import all_sides
from lit_models.task import Prediction, Task, records

log = logging.getLogger(__name__)

_KNOWN = {"input_ids", "attention_mask", "token_type_ids", "labels", "decoder_input_ids", "decoder_attention_mask"}


class Module(Protocol):
    """These members of a `TextModule`."""

    spec: ClassVar[Task]
    loss_weights: list[float] | None

    @property
    def model(self) -> Any: ...

    @property
    def tokenizer(self) -> Any: ...

    @property
    def supports_packing(self) -> bool: ...

    def label_examples(self, examples: list[Example], batch: Mapping[str, Any], with_text: bool) -> None: ...

    def examples_of(self, sides: list[tuple[str, str | None]]) -> list[Example]: ...

    def modules(self) -> Iterable[torch.nn.Module]: ...

    def eval(self) -> Any: ...

    def serving_settings(self) -> dict[str, Any]: ...

    def predict(self, batch: Batch) -> list[Prediction]: ...


def _packed(module: Module, examples: list[Example], indices: list[int], parts: int = 1) -> Batch:
    """A batch whose loss is its own mean, as one of `parts` in a step."""
    batch = pack(examples, module.tokenizer.pad_token_id or 0, packing=module.supports_packing, indices=indices)
    weights = module.loss_weights if batch.labels is not None else None
    targets = weight_of(examples, weights) if weights else batch.step_targets
    return replace(batch, planned=False, step_targets=(targets or 1) * parts, step_indices=indices)


def as_array(values: Any) -> Any:
    """On the host. None stays None."""
    if values is None:
        return None
    values = torch.as_tensor(values).cpu()
    return (values.double() if values.is_floating_point() else values).numpy()


def require_padded(batch: Any) -> None:
    """Refuse what is not a tokenizer's or a collator's output."""
    if not isinstance(batch, Mapping) or "input_ids" not in batch:
        found = f"has {', '.join(map(str, batch))}" if isinstance(batch, Mapping) else f"is a {type(batch).__name__}"
        raise ModelError(
            f"A batch needs input_ids, as a transformers collator gives them, and this one {found}. "
            "For texts, use a data module or predict_texts."
        )


def token_labels(examples: list[Example], batch: Mapping[str, Any], classes: int) -> None:
    """Give the examples of a padded batch its labels, which are laid out like its tokens."""
    labels, shape = as_array(batch["labels"]), tuple(batch["input_ids"].shape)
    if (
        labels.shape != shape
        or labels.dtype.kind == "f"
        or ((labels != IGNORE) & ((labels < 0) | (labels >= classes))).any()
    ):
        raise ModelError(f"labels must be laid out like input_ids, each -100 or an id below {classes}.")
    real = np.ones(shape, dtype=bool) if batch.get("attention_mask") is None else as_array(batch["attention_mask"]) != 0
    for example, row, kept in zip(examples, labels, real, strict=True):
        example.token_labels = row[kept]


def _unpadded(module: Module, batch: Any, with_text: bool) -> list[Example]:
    require_padded(batch)
    if lost := sorted((batch.keys() - _KNOWN) & inspect.signature(module.model.forward).parameters.keys()):
        raise ModelError(f"Packing would lose the batch's {lost[0]}. Leave it out, or write a training_step for it.")
    if not isinstance(ids := batch["input_ids"], torch.Tensor | np.ndarray) or ids.ndim != 2:
        raise ModelError("input_ids must be one tensor of [examples, tokens]. Use DataCollatorWithPadding.")
    ids, mask, types = (as_array(batch.get(name)) for name in ("input_ids", "attention_mask", "token_type_ids"))
    real = np.ones_like(ids, dtype=bool) if mask is None else mask.astype(bool)
    if not real.any(axis=1).all():
        raise ModelError("The batch has an example without tokens.")
    return [
        Example(
            ids[at, kept],
            token_types=None if types is None else types[at, kept],
            text=module.tokenizer.decode(ids[at, kept].tolist(), skip_special_tokens=True) if with_text else "",
        )
        for at, kept in enumerate(real)
    ]


class PaddedBatches:
    """Packs the batches of a user's own loader, and numbers the rows of one evaluation."""

    def __init__(self) -> None:
        self._rows = 0

    def pack(self, module: Module, trainer: Trainer | None, batch: Any) -> Batch:
        trains = trainer is not None and trainer.training
        examples = _unpadded(module, batch, with_text=not trains)
        if batch.get("labels") is not None:
            module.label_examples(examples, batch, with_text=not trains)
        elif trainer is not None and (trains or trainer.evaluating):
            raise ModelError(f"The batch has no labels, only {', '.join(batch)}.")
        rank, devices = (trainer.global_rank, trainer.world_size) if trainer else (0, 1)
        first = 0 if trains else self._rows
        self._rows = first + len(examples)
        indices = [row * devices + rank for row in range(first, self._rows)]  # As DistributedSampler deals them.
        parts = trainer.accumulate_grad_batches * devices if trainer and trains else 1
        return _packed(module, examples, indices, parts).to(torch.as_tensor(batch["input_ids"]).device)


def encoded(module: Module, sides: list[tuple[str, str | None]]) -> list[Example]:
    """Texts, each with its second text or None, cut to the module's limit."""
    settings, seconds = module.serving_settings(), None if sides[0][1] is None else [pair or "" for _, pair in sides]
    encode = TextEncoder(module.tokenizer, limit := settings["max_input_length"], settings.get("special_as_text", ()))
    tokens = encode([settings["prefix"] + text for text, _ in sides], seconds, count_all=False)
    if cut := sum(each.truncated for each in tokens):
        log.warning("%d of %d inputs are truncated to %d tokens.", cut, len(tokens), limit)
    return [
        Example(np.array(each.ids), None, None if each.types is None else np.array(each.types), text=text, pair=pair)
        for each, (text, pair) in zip(tokens, sides, strict=True)
    ]


@torch.no_grad()
def predict_texts(module: Module, texts: Iterable[Any], batch_size: int) -> list[Prediction]:
    """A record for each text, in order. Each layer is left in the mode that it was in."""
    if batch_size < 1:
        raise ModelError(f"batch_size must be at least 1, not {batch_size}.")
    # An encoder from elsewhere does not say what it was trained on.
    sides = all_sides(texts, module.serving_settings(), may_pair=not module.model.can_generate())
    examples = module.examples_of(sides) if sides else []
    order = sorted(range(len(examples)), key=lambda place: -len(examples[place].input_ids))  # For generation's sake.
    modes, found = {each: each.training for each in module.modules()}, dict[int, Prediction]()
    try:
        module.eval()
        for indices in (order[start : start + batch_size] for start in range(0, len(order), batch_size)):
            batch = _packed(module, [examples[place] for place in indices], indices).to(module.model.device)
            found |= {
                record.pop("index"): record for record in records(batch, module.predict(batch), module.spec.blank)
            }
    finally:
        for each, mode in modes.items():
            each.training = mode
    return [found[place] for place in range(len(examples))]
