"""A sum over a count, and the reading of any metric over all devices."""

from typing import Any, Self

import torch
from lightning.pytorch.strategies import Strategy
from torch import Tensor, nn
from torchmetrics import Metric

from lit_models.training.ranks import from_all_ranks


class HostMetrics(nn.ModuleDict):
    """Metrics that stay on the host when their module moves. On XLA, each small sum would be a compile."""

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        return self


def take(metric: Metric, strategy: Strategy) -> Any:
    """The value over all devices of a metric on the host. The metric then starts anew."""

    def gather(state: Tensor, group: Any = None) -> list[Tensor]:
        return from_all_ranks(state, strategy)

    # torchmetrics would use torch.distributed, which on GPUs takes no host tensors, and XLA does not start.
    usual = metric.dist_sync_fn, metric.distributed_available_fn
    metric.dist_sync_fn, metric.distributed_available_fn = gather, lambda: getattr(strategy, "world_size", 1) > 1
    value = metric.compute()
    metric.dist_sync_fn, metric.distributed_available_fn = usual
    metric.reset()
    return value


class Ratio(Metric):
    """A sum over a count. Unlike `MeanMetric` it takes a batch that counts for nothing."""

    full_state_update = False
    total: Tensor
    count: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("total", torch.zeros((), dtype=torch.float32), dist_reduce_fx="sum")
        self.add_state("count", torch.zeros((), dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, total: Tensor | float, count: Tensor | int) -> None:
        self.total = self.total + total
        self.count = self.count + count

    def compute(self) -> Tensor:
        return self.total / self.count
