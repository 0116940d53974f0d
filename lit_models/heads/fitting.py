"""Fits a head's last layer on the features of the frozen encoder, before the first step of training.

A random head sends large gradients into the encoder, which spoil its features before the head has learned to use
them. With few rows the run never recovers from that. A fitted head is a good model already, and training improves it.
"""

import math
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from lightning import Trainer
from lightning.pytorch.strategies import ModelParallelStrategy
from torch import Tensor, nn

from datamodules.batch import IGNORE, Batch, Example
from datamodules.batching.pack import pack
from lit_models.errors import ModelError
from lit_models.heads.base import Head
from lit_models.heads.deciding_windows import deciding_windows
from lit_models.heads.joining import join_outputs
from lit_models.heads.kept_outputs import are_new
from lit_models.heads.label_texts import label_texts
from lit_models.heads.scale import last_layer
from lit_models.loading.backbone import Backbone

# These bound the time and the memory, whatever the size of the data.
_MAX_EXAMPLES = 4096
_MAX_EXAMPLES_OF_MANY_CLASSES = 20_000
_MAX_TOKENS = 2**18
_MAX_FEATURE_ROWS = 2**16
_MAX_PRODUCTS = 1e12
_LOGITS_AT_ONCE = 2**24

_MIN_ITERATIONS = 10
_MAX_ITERATIONS = 100
_TOKENS_IN_A_BATCH = 1024
_MAX_NAME_TOKENS = 32
_START_LENGTH = 5
_BIAS_PENALTY = 1e-3
"""The bias is free, but for this much. Without any penalty, a class that has no row would never settle."""

SummedLoss = Callable[[Tensor, Tensor], Tensor]
"""Takes logits and their labels."""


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


class KeptRows(NamedTuple):
    """A last layer of which some outputs are trained already, so that only those in `is_new` are to be fitted."""

    weight: Tensor
    bias: Tensor
    is_new: Tensor

    @classmethod
    def of(cls, layer: nn.Linear, kept_ids: Collection[int]) -> Self:
        """Take the rows of some outputs from a layer, and 0 for the others."""
        is_new = are_new(layer.out_features, kept_ids)
        bias = torch.zeros(layer.out_features) if layer.bias is None else layer.bias.detach().cpu().float()
        weight = layer.weight.detach().cpu().float()
        return cls(weight.masked_fill(is_new[:, None], 0), bias.masked_fill(is_new, 0), is_new)


class _Fit(NamedTuple):
    """A last layer for standardised features, and its loss with the penalty."""

    weight: Tensor
    bias: Tensor
    objective: float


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


def _in_chunks(features: Features, output_count: int) -> list[Features]:
    """Split features between their labels, so that each chunk's logits take little memory."""
    labels_at_once = max(1, _LOGITS_AT_ONCE * len(features.labels) // (output_count * len(features.values)))
    row_counts = (features.owners // labels_at_once).bincount().tolist()
    values = features.values.split(row_counts)
    owners = (features.owners % labels_at_once).split(row_counts)
    return list(map(Features, values, features.labels.split(labels_at_once), owners))


@torch.enable_grad()
def fit_linear(
    features: Features,
    output_count: int,
    loss: SummedLoss,
    penalty: float,
    joins_by: Literal["max", "mean"] = "max",
    kept: KeptRows | None = None,
) -> dict[str, Tensor]:
    """Return the "weight" and the "bias" that minimise the loss plus `penalty` times the squared weights.

    The penalty is for features that are centred and have a mean length of 1, so one value suits any encoder. The
    rows in `kept` take part in the loss, and come back as they are.
    """
    centre = features.values.mean(dim=0)
    centred = features.values - centre
    spread = centred.square().sum(dim=1).mean().sqrt().clamp(min=1e-3)
    standardised = centred / spread
    row_count, width = standardised.shape
    affordable_iterations = math.floor(_MAX_PRODUCTS / (row_count * width * output_count))
    iterations = min(max(affordable_iterations, _MIN_ITERATIONS), _MAX_ITERATIONS)
    chunks = _in_chunks(replace(features, values=standardised), output_count)
    if kept is None:
        kept = KeptRows(torch.zeros(output_count, width), torch.zeros(output_count), are_new(output_count, ()))
    is_new = kept.is_new
    kept_weight = kept.weight * spread
    kept_bias = kept.bias + kept.weight @ centre

    def minimise(start: Tensor) -> _Fit:
        weight = (start * is_new[:, None]).requires_grad_()
        bias = torch.zeros(output_count, requires_grad=True)
        optimizer = torch.optim.LBFGS(
            [weight, bias], max_iter=iterations, history_size=10, line_search_fn="strong_wolfe"
        )
        totals = []

        def objective() -> Tensor:
            optimizer.zero_grad()
            total = penalty * (weight.square().sum() + _BIAS_PENALTY * bias.square().sum())
            total.backward()
            for chunk in chunks:
                all_weights = weight.where(is_new[:, None], kept_weight)
                logits = nn.functional.linear(chunk.values, all_weights, bias.where(is_new, kept_bias))
                if chunk.has_windows:
                    logits = join_outputs(logits, chunk.owners, len(chunk.labels), joins_by)
                part = loss(logits, chunk.labels)
                part.backward()
                total = total.detach() + part.detach()
            totals.append(float(total))
            return total

        optimizer.step(objective)
        return _Fit(weight.detach(), bias.detach(), objective=min(totals))

    starts = [torch.zeros(output_count, width)]
    if features.has_windows and joins_by == "max":  # Only then has the objective several minima.
        zero_logits = torch.zeros(len(features.labels), output_count, requires_grad=True)
        (gradient,) = torch.autograd.grad(loss(zero_logits, features.labels), zero_logits)
        starts.append(_START_LENGTH * deciding_windows(standardised, features.owners, wanted=-gradient))
    best = min(map(minimise, starts), key=lambda fit: fit.objective)
    raw_weight = best.weight / spread
    raw_bias = best.bias - raw_weight @ centre
    return {"weight": raw_weight.where(is_new[:, None], kept.weight), "bias": raw_bias.where(is_new, kept.bias)}
