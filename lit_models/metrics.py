"""Metrics that hold sums and counts, so that they are exact over any split of batches and devices."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any, Self

import torch
from lightning.pytorch.strategies import Strategy
from torch import Tensor, nn
from torchmetrics import Metric

_PUNCTUATION = str.maketrans("", "", string.punctuation)


class HostMetrics(nn.ModuleDict):
    """Metrics that stay on the host when their module moves. On XLA, each small sum would be a compile."""

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        return self


def take(metric: Metric, strategy: Strategy) -> Any:
    """The value over all devices of a metric on the host. The metric then starts anew."""

    def gather(state: Tensor, group: Any = None) -> list[Tensor]:
        return list(strategy.all_gather(state[None].to(strategy.root_device)).cpu().reshape(-1, *state.shape))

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
        """Add a batch's sum and its count."""
        self.total = self.total + total
        self.count = self.count + count

    def compute(self) -> Tensor:
        """The mean."""
        return self.total / self.count


def _answer_words(text: str) -> list[str]:
    """SQuAD's normalisation: lower case, and no punctuation or articles."""
    return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_PUNCTUATION)).split()


def _score(prediction: str, answer: str) -> tuple[float, float]:
    predicted, expected = _answer_words(prediction), _answer_words(answer)
    if not expected:
        # "A" and "The The" normalise to nothing, which an empty prediction would match.
        predicted, expected = (
            text.lower().translate(_PUNCTUATION).split() or text.split() for text in (prediction, answer)
        )
    common = (Counter(predicted) & Counter(expected)).total()
    return float(predicted == expected), 2 * common / (len(predicted) + len(expected))


def answer_scores(prediction: str, answers: Sequence[str]) -> tuple[float, float]:
    """Exact match and word-overlap F1, each against the answer that suits it best."""
    exact, overlap = zip(*(_score(prediction, answer) for answer in answers), strict=True)
    return max(exact), max(overlap)
