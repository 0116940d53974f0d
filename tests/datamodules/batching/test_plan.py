import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from datamodules.batching.plan import LongestFirst, Plan
from tests.datamodules.helpers import (
    seeded,
)


def epoch_order(plan, epoch):
    return np.concatenate([plan.examples(epoch, step) for step in range(plan.steps_per_epoch)]).tolist()


@seeded
@given(st.integers(1, 300), st.integers(1, 40), st.integers(0, 2**32))
def test_an_epoch_holds_each_example_once(size, batch_size, seed):
    assert sorted(epoch_order(Plan(size, batch_size, seed), 3)) == list(range(size))


def test_the_order_follows_the_seed_and_the_epoch_and_not_the_batch_size():
    order = epoch_order(Plan(100, 8, 0), 0)
    assert order == epoch_order(Plan(100, 7, 0), 0)
    assert order != epoch_order(Plan(100, 8, 0), 1)
    assert order != epoch_order(Plan(100, 8, 1), 0)


def test_the_order_is_frozen_because_stored_runs_continue_on_it():
    assert Plan(1000, 6, 0).examples(2, 5).tolist() == [851, 413, 445, 542, 181, 94]


def test_every_example_is_as_likely_in_every_place():
    counts = np.zeros((10, 10))
    for epoch in range(3000):
        counts[np.arange(10), Plan(10, 10, 0).examples(epoch, 0)] += 1
    assert np.abs(counts - 300).max() < 70


def test_a_step_of_a_huge_corpus_draws_from_all_of_it():
    examples = Plan(10**13, 1000, 0).examples(7, 10**9)
    assert len(set(examples // 10**12)) == 10


@seeded
@given(st.lists(st.integers(1, 50), min_size=1, max_size=400), st.integers(1, 5))
def test_longest_first_holds_each_example_once_and_moves_none_far(lengths, batch_size):
    lengths, window = np.array(lengths), 64 * batch_size
    order = np.array(epoch_order(LongestFirst(len(lengths), batch_size, lengths.take, room=lambda length: 0), 0))
    assert sorted(order) == list(range(len(lengths)))
    assert (order // window == np.arange(len(lengths)) // window).all()
    assert (np.diff(lengths[order[:window]]) <= 0).all()
