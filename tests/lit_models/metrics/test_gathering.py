import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from lightning.pytorch.strategies import SingleDeviceStrategy

from lit_models.metrics import Ratio
from lit_models.metrics.gathering import EvenSample, from_all_ranks
from lit_models.metrics.sums import compute_and_reset


def test_an_even_sample_is_bounded_whatever_the_order():
    samples = EvenSample(100), EvenSample(100)
    for sample, order in zip(samples, (range(1000), reversed(range(1000))), strict=True):
        for index in order:
            sample.add(index, index)
    assert sorted(samples[0].values) == sorted(samples[1].values) == list(range(0, 1000, 16))


def on_two_ranks(work):
    """Run `work(rank, strategy)` in two threads, whose strategies gather only tensors of one shape, as XLA's does."""
    barrier, offered = threading.Barrier(2, timeout=20), {}

    class WithoutProcessGroup(SingleDeviceStrategy):
        def all_gather(self, tensor, *_):
            offered[self.global_rank] = tensor
            barrier.wait()
            gathered = torch.cat([offered[0], offered[1]])  # torch-xla adds no axis for the ranks.
            barrier.wait()
            return gathered

    def run(rank):
        strategy = WithoutProcessGroup()
        strategy.world_size, strategy.global_rank = 2, rank
        return work(rank, strategy)

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(run, range(2)))


def test_a_metric_is_summed_by_a_strategy_that_has_no_process_group():
    def work(rank, strategy):
        metric = Ratio()
        metric.update(2.0 + rank, 1 + rank)
        return compute_and_reset(metric, strategy)

    assert on_two_ranks(work) == [torch.tensor(5 / 3)] * 2


def test_tables_of_different_sizes_are_gathered_by_it_too():
    for gathered in on_two_ranks(lambda rank, strategy: from_all_ranks({"rows": np.arange(900 * rank)}, strategy)):
        assert [part["rows"].tolist() for part in gathered] == [[], list(range(900))]
