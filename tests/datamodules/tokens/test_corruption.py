from dataclasses import dataclass

import numpy as np
import pytest
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from datamodules import DataError, Denoiser, PrefixLM, RandomSpans
from datamodules.denoisers import UL2
from datamodules.encoding.special_tokens import sentinel_ids
from datamodules.tokens.corruption import Corruption
from lit_models import T5MLM
from tests.datamodules.helpers import recombine

SENTINELS = list(range(9999, 8000, -1))
MODES = {"": [], "[NLU]": [7001], "[NLG]": [7002, 7003], "[S2S]": [7004], "[unknown]": [7001]}


class Tokenizer:
    eos_token_id = 1

    def __call__(self, text, add_special_tokens):
        return {"input_ids": MODES[text]}

    def get_vocab(self):
        return {f"<extra_id_{number}>": token_id for number, token_id in enumerate(SENTINELS)}


def corruption_by(*denoisers):
    return Corruption(denoisers, Tokenizer())


def chunk_of(inputs, targets, denoiser):
    mode = MODES[denoiser.mode]
    assert inputs[: len(mode)].tolist() == mode
    if denoiser.has_sentinels:
        return recombine(inputs[len(mode) :], targets, SENTINELS)
    return [*inputs[len(mode) : -1], *targets[:-1]]


def test_the_papers_lengths():
    corruption = corruption_by(RandomSpans())
    assert corruption.raw_length(512) == 568
    assert corruption.lengths(568, key=0) == (512, 114)


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from([2, 9, 568, 2300]) | st.integers(2, 700),
    st.sampled_from(UL2)
    | st.builds(PrefixLM, st.floats(0.01, 0.99))
    | st.builds(RandomSpans, st.floats(0.01, 0.95), st.floats(1, 12), st.booleans()),
    st.integers(0, 2**62),
)
def test_input_and_target_have_the_planned_lengths_and_give_back_the_chunk(length, denoiser, key):
    corruption = corruption_by(denoiser)
    inputs, targets = corruption.corrupt(np.arange(2, length + 2), key)
    assert (len(inputs), len(targets)) == corruption.lengths(length, key)
    assert np.less_equal((len(inputs), len(targets)), corruption.longest(length)).all()
    assert chunk_of(inputs, targets, denoiser) == list(range(2, length + 2))


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(200, 1000), st.floats(0.1, 0.5), st.floats(1.5, 5))
def test_the_input_has_the_length_density_and_spans_asked_for(length, density, span):
    corruption = corruption_by(RandomSpans(density, span))
    raw = corruption.raw_length(length)
    inputs, targets = corruption.corrupt(np.arange(2, raw + 2), 5)
    spans = (targets > 8000).sum()
    masked = len(targets) - spans - 1
    assert len(inputs) == length
    assert masked / raw == pytest.approx(density, abs=1 / raw)
    assert spans == pytest.approx(masked / span, abs=0.5)


@pytest.mark.parametrize("denoiser", [*UL2, PrefixLM()], ids=repr)
def test_each_denoiser_masks_its_density_in_spans_of_its_length(denoiser):
    masks = np.array([denoiser.mask(2560, key) for key in range(400)])
    span_count = (np.diff(masks.astype(int), prepend=0) == 1).sum()
    assert masks.mean() == pytest.approx(denoiser.noise_density, rel=0.06)
    if isinstance(denoiser, PrefixLM):
        assert span_count == len(masks)
        assert masks[:, -1].all()
        assert len(set(masks.sum(axis=1))) > 300
    else:
        assert masks.sum() / span_count == pytest.approx(denoiser.mean_span_length, rel=0.01)


def test_a_lone_long_span_lies_anywhere_in_its_chunk():
    starts = [RandomSpans(0.15, 64, ends_anywhere=True).mask(400, key).argmax() for key in range(300)]
    assert min(starts) < 20
    assert max(starts) > 320


def test_denoisers_are_drawn_by_their_weights():
    corruption = corruption_by(RandomSpans(weight=3), PrefixLM(mode="[S2S]"))
    drawn = [corruption.denoiser_of(key).mode for key in range(4000)]
    assert drawn.count("[S2S]") / len(drawn) == pytest.approx(0.25, abs=0.02)


@dataclass(frozen=True)
class EveryFifth(Denoiser):
    def mask(self, length, key):
        return np.arange(length) % 5 == key % 5


def test_a_denoiser_needs_only_a_mask():
    corruption = corruption_by(EveryFifth())
    inputs, targets = corruption.corrupt(np.arange(2, 24), key=0)
    assert (len(inputs), len(targets)) == corruption.lengths(22, key=0) == (23, 11)
    assert recombine(inputs, targets, SENTINELS) == list(range(2, 24))


def test_modes_that_the_tokenizer_cannot_tell_apart_are_refused():
    with pytest.raises(DataError, match="cannot tell the modes"):
        corruption_by(RandomSpans(mode="[NLU]"), PrefixLM(mode="[unknown]"))


def test_mt5_keeps_its_sentinels_as_pieces():
    pieces = ["<pad>", "</s>", "<unk>", "▁", "a", *(f"▁<extra_id_{n}>" for n in (2, 1, 0))]
    tokenizer = transformers.T5Tokenizer(vocab=[(piece, 0.0) for piece in pieces], extra_ids=0)
    assert sentinel_ids(tokenizer) == [7, 6, 5]


@pytest.mark.hub
def test_the_sentinels_of_t5_small_do_not_move_when_tokens_are_added():
    tokenizer = T5MLM(extra_tokens=["<sep>", "<cls>", *(f"<mask{n}>" for n in range(100))]).tokenizer
    assert sentinel_ids(tokenizer) == list(range(32099, 31999, -1))
    assert len(tokenizer) == 32202
