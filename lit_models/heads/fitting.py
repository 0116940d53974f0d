"""Fits a head's last layer on the features of the frozen encoder, before the first step of training.

A random head sends large gradients into the encoder, which spoil its features before the head has learned to use
them. With few rows the run never recovers from that. A fitted head is a good model already, and training improves it.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Literal, NamedTuple, Self

import torch
from lightning import Trainer
from torch import Tensor, nn

from lit_models.heads.base import Head
from lit_models.heads.deciding_windows import deciding_windows
from lit_models.heads.features import Features
from lit_models.heads.joining import join_outputs
from lit_models.heads.kept_outputs import are_new
from lit_models.metrics.gathering import from_all_ranks

# These bound the time and the memory, whatever the size of the data.
_MAX_PRODUCTS = 1e12
_LOGITS_AT_ONCE = 2**24

_MIN_ITERATIONS = 10
_MAX_ITERATIONS = 100
_START_LENGTH = 5
_BIAS_PENALTY = 1e-3
"""The bias is free, but for this much. Without any penalty, a class that has no row would never settle."""

SummedLoss = Callable[[Tensor, Tensor], Tensor]
"""Takes logits and their labels."""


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


def fit_last_layer(
    head: Head,
    layer: nn.Linear,
    features: Features,
    loss: SummedLoss,
    joins_by: Literal["max", "mean"],
    trainer: Trainer,
) -> None:
    """Fit a head's last layer in place. Beside new labels, those that the pretrained head knows keep their weights."""
    head.move_label_weights(torch.device("cpu"))
    # With no new label there would be nothing to fit, and the user has asked for it.
    kept = KeptRows.of(layer, kept_ids=() if head.is_kept else head.kept_by_name)
    fitted = fit_linear(features, layer.out_features, loss, head.penalty, joins_by, kept)
    # Other kinds of processor round otherwise, and all ranks must start from the same weights.
    layer.load_state_dict(from_all_ranks(fitted, trainer)[0], strict=False)
    head.has_trained = True
