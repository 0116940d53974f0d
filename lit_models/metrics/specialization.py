"""Whether head h of one encoder layer of a T5 behaves like head h of the others.

A head's map is its attention weights times the norms of the values that it passes on (Kobayashi
et al., 2020), scaled to sum to 1. The metric is the mean L1 distance between maps of one head
index, over the mean distance between all maps: about 1 where the index carries no pattern.
A masked head passes nothing on, so it has no map and takes no part.
"""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Self, TypedDict

import torch
from torch import Tensor, nn
from torchmetrics import Metric

from datamodules.batch import Batch
from lit_models.architectures.masks import padding_mask
from lit_models.architectures.modes import in_eval_mode
from lit_models.architectures.t5 import T5
from lit_models.errors import ModelError

# Maps are built this many entries at a time: all 144 of a base model at 512 tokens take 150 MB,
# and those of t5-xxl 1.6 GB.
_ENTRIES_AT_ONCE = 2**21


def require_measurable(config: Any) -> None:
    """Refuse a model that the metric is not defined for."""
    if config.model_type not in T5.model_types or config.num_layers < 2:
        raise ModelError("Head specialization needs a T5 with at least two encoder layers.")


@dataclass
class _Layer:
    """Holds what one layer's maps are made from, for one example."""

    queries: Tensor
    keys: Tensor
    bias: Tensor
    value_norms: Tensor

    def map_rows(self, rows: slice) -> Tensor:
        scores = self.queries[:, rows] @ self.keys.transpose(1, 2) + self.bias[:, rows]
        return (scores.softmax(dim=-1) * self.value_norms[:, None, :]).flatten(1)


def _read_layer(attention: Any, hidden: Tensor, bias: Tensor) -> _Layer:
    heads = attention.n_heads

    def by_head(values: Tensor) -> Tensor:
        return values.float().unflatten(-1, (heads, -1)).transpose(0, 1)

    values = by_head(attention.v(hidden))
    # The projection is called and not read, so that an adapter on it counts.
    identity = torch.eye(attention.inner_dim, dtype=hidden.dtype, device=hidden.device)
    projection = attention.o(identity).float().unflatten(0, (heads, -1))
    # |vW|^2 = v(WW^T)v, which needs no vector of the model's width for each head and token.
    squares = ((values @ (projection @ projection.transpose(1, 2))) * values).sum(dim=-1)
    return _Layer(
        queries=by_head(attention.q(hidden)),
        keys=by_head(attention.k(hidden)),
        bias=bias,
        value_norms=squares.clamp(min=0).sqrt(),
    )


def _read_layers(encoder: Any, input_ids: Tensor, mask: Tensor | None = None) -> list[_Layer]:
    """Run the stock encoder, and read each layer while it runs: sharded weights are whole only then."""
    layers: list[_Layer] = []

    def read(attention: Any, arguments: tuple[Tensor, ...]) -> None:
        hidden = arguments[0][0]
        if attention.has_relative_attention_bias:
            bias = attention.compute_bias(len(hidden), len(hidden))[0].float()
        else:
            bias = layers[0].bias
        layers.append(_read_layer(attention, hidden, bias))

    with ExitStack() as hooks, in_eval_mode(encoder):
        for block in encoder.block:
            hooks.enter_context(block.layer[0].SelfAttention.register_forward_pre_hook(read))
        encoder(input_ids=input_ids[None].to(encoder.device), attention_mask=mask)
    return layers


def _read_padded(encoder: Any, input_ids: Tensor, width: int) -> list[_Layer]:
    """Run the encoder at a fixed width, and cut the layers to the example's length on the host."""
    length = len(input_ids)
    mask = padding_mask(torch.arange(width)[None] < length, encoder.dtype).to(encoder.device)
    layers = _read_layers(encoder, nn.functional.pad(input_ids, (0, width - length)), mask)
    # All tensors come to the host in one read, since on XLA each read would run the encoder again. They are told
    # apart by identity, because most layers share the first one's bias.
    tensors = {id(tensor): tensor for layer in layers for tensor in vars(layer).values()}
    joined = torch.cat([tensor.flatten() for tensor in tensors.values()]).cpu()
    pieces = joined.split([tensor.numel() for tensor in tensors.values()])
    on_host = dict(zip(tensors, pieces, strict=True))

    def unpadded(tensor: Tensor) -> Tensor:
        return on_host[id(tensor)].view(tensor.shape)[:, :length]

    return [
        _Layer(
            queries=unpadded(layer.queries),
            keys=unpadded(layer.keys),
            bias=unpadded(layer.bias)[..., :length],
            value_norms=unpadded(layer.value_norms),
        )
        for layer in layers
    ]


@torch.no_grad()
def head_distances(model: Any, input_ids: Tensor, width: int | None = None) -> Tensor:
    """Return the L1 distances `[layers, heads, layers, heads]` between the maps of one unpadded example.

    With a `width`, the device sees that one shape whatever the example's length, and the host does the rest.
    All the distances of a masked head are 0.
    """
    require_measurable(model.config)
    encoder = getattr(model, "encoder", model)
    with torch.autocast(encoder.device.type, enabled=False):
        layers = _read_layers(encoder, input_ids) if width is None else _read_padded(encoder, input_ids, width)
        heads, length = layers[0].value_norms.shape
        count = len(layers) * heads
        stride = max(1, _ENTRIES_AT_ONCE // (count * length))
        slices = [slice(start, start + stride) for start in range(0, length, stride)]

        def maps(rows: slice) -> Tensor:
            return torch.cat([layer.map_rows(rows) for layer in layers])

        # Both sums are added up in place. Kept pieces would grow with the slices, and pin the freed maps in the heap.
        totals = layers[0].value_norms.new_zeros(count, 1)
        for rows in slices:
            totals += maps(rows).sum(dim=1, keepdim=True)
        has_map = totals > 0
        totals = totals.clamp(min=1e-30)
        device = totals.device if totals.device.type == "cuda" else "cpu"  # Apple's GPU has no pdist.
        pairs = totals.new_zeros(math.comb(count, 2), device=device)
        for rows in slices:
            pairs += torch.pdist((maps(rows) / totals).to(device), p=1)
    distances = pairs.new_zeros(count, count)
    distances[tuple(torch.triu_indices(count, count, offset=1, device=pairs.device))] = pairs
    distances *= (has_map & has_map.T).to(distances.device)
    return (distances + distances.T).view(len(layers), heads, len(layers), heads)


def active_heads(distances: Tensor) -> Tensor:
    """Return whether each head has a map, as `[layers, heads]`."""
    return distances.sum(dim=(2, 3)) > 0


def mean_distance(distances: Tensor) -> Tensor:
    """Return the mean distance over all pairs of maps."""
    map_count = active_heads(distances).sum()
    return distances.sum() / (map_count * (map_count - 1)).clamp(min=1)


def specialization_by_layer(distances: Tensor) -> Tensor:
    """Return each head's mean distance to its namesakes in the other layers, over the mean of all pairs.

    The shape is `[layers, heads]`. A head that is masked, or whose namesakes all are, has NaN.
    """
    is_active = active_heads(distances)
    namesake_counts = is_active * (is_active.sum(dim=0) - 1)
    same_index = distances.diagonal(dim1=1, dim2=3).sum(dim=1) / namesake_counts
    all_pairs = mean_distance(distances)
    # The maps of a single token are all alike, which shows no pattern either.
    return torch.where(all_pairs > 1e-6, same_index / all_pairs, 1.0)


def head_specialization(distances: Tensor) -> Tensor:
    """Return the metric for each head index, or NaN if under two layers have it. The model's metric is their mean."""
    return specialization_by_layer(distances).nanmean(dim=0)


def specialization_metric(model: Any, input_ids: Tensor, attention_mask: Tensor | None = None) -> Tensor:
    """Measure whether the attention heads with the same index behave alike across a T5's encoder layers.

    The metric is the mean distance between the attention maps of heads with the same index, divided by the mean
    distance between all heads. It is about 1 if the index makes no difference, and lower if the heads are specialised.
    Dropout is off for the measurement, and the model's mode and the random state stay as they were.

    Args:
        model: A `transformers` T5 with at least two encoder layers.
        input_ids: The token ids, as `[examples, tokens]`.
        attention_mask: 1 for each token and 0 for padding, which is left out. By default there is no padding.

    Returns:
        A tensor with one value for each example.
    """
    examples = list(input_ids)
    if attention_mask is not None:
        examples = [ids[mask.bool()] for ids, mask in zip(input_ids, attention_mask, strict=True)]
    return torch.stack([head_specialization(head_distances(model, ids)).nanmean() for ids in examples])


class StoredSummary(TypedDict):
    """A `HeadSummary` as it is written to JSON. A head index without a value has null."""

    specialization_metric: float
    by_head: list[float | None]
    distances: list[Any]


@dataclass
class HeadSummary:
    """Means over examples: the metric for each head index, and the distances between all maps."""

    by_head: Tensor
    distances: Tensor

    @property
    def value(self) -> float:
        return float(self.by_head.nanmean())

    @property
    def measured_heads(self) -> dict[int, float]:
        """The metric of each head index that has one."""
        return {head: value for head, value in enumerate(self.by_head.tolist()) if not math.isnan(value)}

    def as_stored(self) -> StoredSummary:
        """Return plain values for a JSON file."""
        measured = self.measured_heads
        return {
            "specialization_metric": self.value,
            "by_head": [measured.get(head) for head in range(len(self.by_head))],
            "distances": self.distances.double().round(decimals=4).tolist(),
        }

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        """Read what `as_stored` has returned."""
        by_head = [math.nan if value is None else value for value in stored["by_head"]]
        return cls(torch.tensor(by_head), torch.tensor(stored["distances"]))


class SpecializationMeter(Metric):
    """Averages over the first `examples` examples of a step or a split, wherever they are run.

    Attributes:
        summary: The details behind the value that was computed last.
    """

    full_state_update = False
    by_head: Tensor
    distances: Tensor
    count: Tensor

    def __init__(self, config: Any, examples: int) -> None:
        super().__init__()
        require_measurable(config)
        self.examples = examples
        self.summary: HeadSummary | None = None
        layers = config.num_layers
        heads = config.num_heads
        self.add_state("by_head", torch.zeros(heads, dtype=torch.float32), dist_reduce_fx="sum")
        self.add_state(
            "distances", torch.zeros(layers, heads, layers, heads, dtype=torch.float32), dist_reduce_fx="sum"
        )
        self.add_state("count", torch.zeros((), dtype=torch.int64), dist_reduce_fx="sum")

    def measure(self, model: Any, batch: Batch, is_sharded: bool) -> None:
        """Add those examples of a batch that are among the first of their step or split."""
        width = batch.inputs.longest if batch.static else None
        distances = [
            head_distances(model, torch.tensor(example.input_ids).long(), width)
            for index, example in zip(batch.indices, batch.examples, strict=True)
            if index < self.examples
        ]
        self.update(distances)
        if is_sharded:
            # Each run of the encoder gathers weights, so every device has to make as many runs as all need together.
            on_all_devices = sum(index < self.examples for index in batch.step_indices)
            for _ in range(on_all_devices - len(distances)):
                head_distances(model, batch.inputs.ids[0, :1])

    def update(self, examples: list[Tensor]) -> None:
        """Add the `head_distances` of some examples, or of none."""
        for on_device in examples:
            distances = on_device.cpu()
            self.by_head = self.by_head + head_specialization(distances)
            self.distances = self.distances + distances
            self.count = self.count + 1

    def summarise(self) -> HeadSummary:
        """Return the means over the examples that this meter holds."""
        return HeadSummary(self.by_head / self.count, self.distances / self.count)

    def compute(self) -> Tensor:
        self.summary = self.summarise()
        return self.summary.by_head.nanmean()
