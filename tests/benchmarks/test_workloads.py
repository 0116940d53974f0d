import numpy as np
import pytest

from benchmarks.contestants import Workload
from benchmarks.workloads import typical_batches


@pytest.mark.parametrize("grouped", [False, True])
def test_a_sample_has_the_padding_of_an_epoch(grouped):
    lengths = np.random.default_rng(0).lognormal(2.5, 0.5, (6400, 2)).astype(int)
    sample, epoch = (typical_batches(lengths, Workload("qna", "", 32, steps), grouped) for steps in (10, 200))
    assert sorted(epoch.flatten()) == list(range(6400))
    assert len(set(sample.flatten())) == 320
    assert lengths[sample].max(axis=1).mean() == pytest.approx(lengths[epoch].max(axis=1).mean(), rel=0.02)
