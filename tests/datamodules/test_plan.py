import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from datamodules.batch import IGNORE, Example
from datamodules.batching.microbatches import split_microbatches
from datamodules.batching.pack import pack
from datamodules.batching.plan import LongestFirst, Plan

seeded = settings(derandomize=True, deadline=None, database=None)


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
@given(st.lists(st.integers(1, 500), min_size=1, max_size=60), st.integers(1, 9))
def test_shares_cover_the_step_and_differ_by_at_most_one_example(tokens, parts):
    shares = split_microbatches(np.array(tokens), parts)
    assert sorted(place for each in shares for place in each) == list(range(len(tokens)))
    loads = [sum(tokens[place] for place in each) for each in shares]
    assert max(loads) - min(loads) <= max(tokens)


def examples_of(lengths):
    random = np.random.default_rng(0)
    return [Example(random.integers(1, 99, inputs), random.integers(1, 99, targets)) for inputs, targets in lengths]


@seeded
@given(st.lists(st.tuples(st.integers(1, 300), st.integers(1, 80)), min_size=1, max_size=40), st.booleans())
def test_unpacking_gives_the_examples_back(lengths, packing):
    examples = examples_of(lengths)
    batch = pack(examples, 0, packing=packing)
    for rows, side in ((batch.inputs, "input_ids"), (batch.targets, "target_ids")):
        for pad_left in (False, True):
            ids, mask = rows.unpack(rows.ids, pad_left=pad_left)
            assert [row[real.bool()].tolist() for row, real in zip(ids, mask, strict=True)] == [
                getattr(each, side).tolist() for each in examples
            ]
            assert mask[:, -1 if pad_left else 0].all()
    assert (batch.inputs.starts // batch.inputs.ids.shape[1]).tolist() == (
        batch.targets.starts // batch.targets.ids.shape[1]
    ).tolist()
    assert (batch.labels != IGNORE).sum() == batch.step_targets == sum(targets for _, targets in lengths)


@pytest.mark.parametrize("longest", [20, 100, 500])
def test_packing_leaves_little_padding(longest):
    lengths = np.random.default_rng(1).integers(2, [longest, longest // 2], (32, 2))
    packed, padded = (pack(examples_of(lengths), 0, packing=packing) for packing in (True, False))
    assert 1 - packed.tokens / packed.slots < 0.1
    assert 1 - padded.tokens / padded.slots > 0.3


@pytest.mark.parametrize(("count", "length"), [(32, 48), (4, 512), (13, 32)])
def test_chunks_of_one_length_need_no_padding(count, length):
    batch = pack(examples_of([(length, length // 4)] * count), 0)
    assert batch.tokens == batch.slots


def test_filler_has_no_labels_and_no_examples():
    batch = pack(examples_of([(3, 2)]), 0, filler=True, step_targets=9)
    assert (batch.labels == IGNORE).all()
    assert (batch.examples, batch.tokens, int(batch.step_targets)) == ([], 0, 9)


@seeded
@given(st.lists(st.integers(1, 50), min_size=1, max_size=400), st.integers(1, 5))
def test_longest_first_holds_each_example_once_and_moves_none_far(lengths, batch_size):
    lengths, window = np.array(lengths), 64 * batch_size
    order = np.array(epoch_order(LongestFirst(len(lengths), batch_size, lengths.take), 0))
    assert sorted(order) == list(range(len(lengths)))
    assert (order // window == np.arange(len(lengths)) // window).all()
    assert (np.diff(lengths[order[:window]]) <= 0).all()
