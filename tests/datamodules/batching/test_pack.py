import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.batch import IGNORE, Example
from datamodules.batching.pack import pack
from tests.datamodules.helpers import (
    seeded,
)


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
