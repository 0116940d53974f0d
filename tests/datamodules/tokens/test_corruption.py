import numpy as np
import pytest
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from datamodules.tokens.corruption import SpanCorruption, sentinel_ids
from lit_models import T5MLM
from tests.datamodules.helpers import recombine

SENTINELS = list(range(9999, 8000, -1))


def test_the_papers_lengths():
    corruption = SpanCorruption(0.15, 3, SENTINELS[:100], 1)
    assert corruption.raw_length(512) == 568
    assert corruption.lengths(568) == (512, 114)


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from([2, 9, 568, 2300]) | st.integers(2, 700),
    st.sampled_from([0.15, 0.5]) | st.floats(0.01, 0.95),
    st.floats(1, 12),
    st.integers(0, 2**62),
)
def test_input_and_target_recombine_into_the_original(length, density, span, key):
    corruption = SpanCorruption(density, span, SENTINELS, 1)
    inputs, targets = corruption.corrupt(np.arange(2, length + 2), key)
    assert (len(inputs), len(targets)) == corruption.lengths(length)
    assert recombine(inputs, targets, SENTINELS) == list(range(2, length + 2))


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(200, 1000), st.floats(0.1, 0.5), st.floats(1.5, 5))
def test_the_input_has_the_length_density_and_spans_asked_for(length, density, span):
    corruption = SpanCorruption(density, span, SENTINELS, 1)
    raw = corruption.raw_length(length)
    inputs, targets = corruption.corrupt(np.arange(2, raw + 2), 5)
    spans = (targets > 8000).sum()
    masked = len(targets) - spans - 1
    assert len(inputs) == length
    assert masked / raw == pytest.approx(density, abs=1 / raw)
    assert spans == pytest.approx(masked / span, abs=0.5)


def test_mt5_keeps_its_sentinels_as_pieces():
    pieces = ["<pad>", "</s>", "<unk>", "▁", "a", *(f"▁<extra_id_{n}>" for n in (2, 1, 0))]
    tokenizer = transformers.T5Tokenizer(vocab=[(piece, 0.0) for piece in pieces], extra_ids=0)
    assert sentinel_ids(tokenizer) == [7, 6, 5]


@pytest.mark.hub
def test_the_sentinels_of_t5_small_do_not_move_when_tokens_are_added():
    tokenizer = T5MLM(extra_tokens=["<sep>", "<cls>", *(f"<mask{n}>" for n in range(100))]).tokenizer
    assert sentinel_ids(tokenizer) == list(range(32099, 31999, -1))
    assert len(tokenizer) == 32202
