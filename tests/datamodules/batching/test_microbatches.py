import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from datamodules.batching.microbatches import split_microbatches
from tests.datamodules.helpers import (
    seeded,
)


@seeded
@given(st.lists(st.integers(1, 500), min_size=1, max_size=60), st.integers(1, 9))
def test_shares_cover_the_step_and_differ_by_at_most_one_example(tokens, parts):
    shares = split_microbatches(np.array(tokens), parts)
    assert sorted(place for each in shares for place in each) == list(range(len(tokens)))
    loads = [sum(tokens[place] for place in each) for each in shares]
    assert max(loads) - min(loads) <= max(tokens)
