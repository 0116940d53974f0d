"""torchmetrics on the host: a sum over a count, and the value of any metric over all devices."""

from collections.abc import Mapping
from typing import Any, Self

import torch
from lightning.pytorch.strategies import Strategy
from torch import Tensor, nn
from torchmetrics import Metric

from lit_models.metrics.gathering import from_all_ranks


class HostMetrics(nn.ModuleDict):
    """Metrics that stay on the host when their module moves. On XLA, each small sum would be a compile."""

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        return self


def compute_and_reset(metric: Metric, strategy: Strategy) -> Any:
    """Return the value of a metric over all devices, and start it anew. All devices must call this."""

    def gather(state: Tensor, group: Any = None) -> list[Tensor]:
        return from_all_ranks(state, strategy)

    # torchmetrics would use torch.distributed, which on GPUs takes no host tensors, and which XLA does not start.
    usual_gather = metric.dist_sync_fn
    usual_is_distributed = metric.distributed_available_fn
    metric.dist_sync_fn = gather
    metric.distributed_available_fn = lambda: getattr(strategy, "world_size", 1) > 1
    value = metric.compute()
    metric.dist_sync_fn = usual_gather
    metric.distributed_available_fn = usual_is_distributed
    metric.reset()
    return value


def collect_scores(metrics: Mapping[str, Metric], strategy: Strategy) -> dict[str, float]:
    """Compute and reset each metric. One that computes a dictionary gives a score for each of its keys."""
    scores = {}
    for name, metric in metrics.items():
        value = compute_and_reset(metric, strategy)
        if isinstance(value, dict):
            scores.update(value)
        else:
            scores[name] = value
    return {name: float(value) for name, value in scores.items()}


class Ratio(Metric):
    """A metric for `eval_metrics` that divides a sum by a count, both added up over all batches and devices.

    Unlike torchmetrics' `MeanMetric`, it accepts a batch whose count is 0.
    """

    full_state_update = False
    total: Tensor
    count: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("total", torch.zeros((), dtype=torch.float32), dist_reduce_fx="sum")
        self.add_state("count", torch.zeros((), dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, total: Tensor | float, count: Tensor | int) -> None:
        """Add a batch: `total` to the sum, such as its right answers, and `count` to the divisor."""
        self.total = self.total + total
        self.count = self.count + count

    def compute(self) -> Tensor:
        """Return the sum divided by the count."""
        return self.total / self.count
