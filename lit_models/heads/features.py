"""Runs the frozen encoder on a sample of the training data, for the features that a head is fitted on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning import Trainer
from lightning.pytorch.strategies import ModelParallelStrategy
from torch import Tensor, nn

from datamodules.batch import IGNORE, Batch, Example
from datamodules.batching.pack import pack
from lit_models.errors import ModelError
from lit_models.heads.base import Head
from lit_models.heads.label_texts import label_texts
from lit_models.heads.scale import last_layer
from lit_models.loading.backbone import Backbone

# These bound the time and the memory, whatever the size of the data.
_MAX_EXAMPLES = 4096
_MAX_EXAMPLES_OF_MANY_CLASSES = 20_000
_MAX_TOKENS = 2**18
_MAX_FEATURE_ROWS = 2**16

_TOKENS_IN_A_BATCH = 1024
_MAX_NAME_TOKENS = 32


@dataclass
class Features:
    """The inputs of the last layer, with a row for each label, or for each window of a long text.

    Attributes:
        owners: For each row of `values`, the row of its label. They do not decrease.
    """

    values: Tensor
    labels: Tensor
    owners: Tensor

    @property
    def has_windows(self) -> bool:
        return len(self.values) > len(self.labels)


def sample_examples(examples: Any, output_count: int) -> list[Example]:
    """Return training examples from all over a split: enough for each class to have some, and within the bounds."""
    wanted = min(max(_MAX_EXAMPLES, 2 * output_count), _MAX_EXAMPLES_OF_MANY_CLASSES, len(examples))
    # An even stride could miss a class of a file whose classes take turns.
    indices = np.random.default_rng(0).choice(len(examples), wanted, replace=False)
    tokens, _, labels = examples.sizes(indices, epoch=0).cumsum(axis=0).T
    is_within_bounds = (tokens <= _MAX_TOKENS) & (labels <= _MAX_FEATURE_ROWS)
    return examples.take(indices[is_within_bounds], epoch=0)


def name_examples(head: Head, tokenizer: Any, has_token_types: bool) -> list[Example]:
    """Return an example for each label whose name carries meaning, with that name as its text."""
    names = head.known_labels()
    if head.label_of(0) is None or len(names) > _MAX_EXAMPLES_OF_MANY_CLASSES:
        return []
    examples = []
    for label_id, text in label_texts(names).items():
        ids = np.array(tokenizer(text, truncation=True, max_length=_MAX_NAME_TOKENS)["input_ids"])
        token_types = np.zeros_like(ids) if has_token_types else None
        examples.append(Example(ids, token_types=token_types, label=head.label_of(label_id)))
    return examples


def _groups(examples: list[Example]) -> Iterator[list[Example]]:
    """Cut examples into groups that each make a batch."""
    group: list[Example] = []
    tokens = 0
    for example in examples:
        group.append(example)
        tokens += sum(len(window.input_ids) for window in example.windows)
        if tokens >= _TOKENS_IN_A_BATCH:
            yield group
            group = []
            tokens = 0
    if group:
        yield group


@contextmanager
def _on_fast_device(model: nn.Module, trainer: Trainer) -> Iterator[torch.device]:
    """Lend a model to the run's GPU. It stays on the host if it is to be sharded, or if the device compiles shapes."""
    home = next(model.parameters()).device
    device = trainer.strategy.root_device
    if device.type not in ("cuda", "mps") or isinstance(trainer.strategy, ModelParallelStrategy):
        device = home
    # Mixed bf16 is only chosen for a device that is faster in it.
    is_mixed = trainer.precision == "bf16-mixed" and device.type == trainer.strategy.root_device.type
    model.to(device)
    try:
        with torch.autocast(device.type, torch.bfloat16) if is_mixed else nullcontext():
            yield device
    finally:
        model.to(home)


@torch.no_grad()
def features_of(
    examples: list[Example], forward: Callable[[Batch], Tensor], model: nn.Module, backbone: Backbone, trainer: Trainer
) -> Features:
    """Run a model through `forward`, and keep what its last layer is given for each label."""
    layer_inputs: list[Tensor] = []
    values = []
    labels = []
    window_counts = []
    with (
        last_layer(model).register_forward_pre_hook(lambda _layer, args: layer_inputs.append(args[0])),
        _on_fast_device(model, trainer) as device,
    ):
        for group in _groups(examples):
            batch = pack(group, backbone.pad_id, packing=backbone.supports_packing, all_windows=True)
            forward(batch.to(device))
            batch_values = layer_inputs.pop().cpu().float()
            batch_labels = batch.labels
            assert batch_labels is not None
            if batch_values.dim() == 3:  # There is a state for each token, and only some tokens have a label.
                if batch_values.shape[:2] != batch_labels.shape:
                    model_type = backbone.config.model_type
                    raise ModelError(f"The head of a {model_type} model cannot be fitted. Leave out --model.fit_head.")
                has_label = batch_labels != IGNORE
                batch_values = batch_values[has_label]
                batch_labels = batch_labels[has_label]
            values.append(batch_values)
            labels.append(batch_labels)
            owners = torch.arange(len(batch_labels)) if batch.owners is None else batch.owners
            window_counts.append(owners.bincount())
    return Features(torch.cat(values), torch.cat(labels), owners=torch.repeat_interleave(torch.cat(window_counts)))
