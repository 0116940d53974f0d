"""Sampling from a stream."""

import pytest

from lit_runner.reservoir import reservoir


def test_a_large_corpus_is_sampled_evenly():
    sample, seen = reservoir(map(str, range(100_000)), 1000)
    assert (len(set(sample)), seen) == (1000, 100_000)
    assert sum(map(int, sample)) / 1000 == pytest.approx(50_000, abs=3000)
