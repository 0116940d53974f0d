"""Our own cutting and marks give the tokenizer's tokens, at a cost that follows what is kept."""

import pytest
import transformers as hf
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

from datamodules.encoding.special_tokens import markup_ids
from datamodules.encoding.text import TextEncoder

TEXTS = st.lists(st.sampled_from(["the ", "river ", "a", ", ", "  ", "seashore", "7 "]), max_size=120).map(
    lambda words: "so " + "".join(words)
)


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("name", ["bert", "roberta", "t5", "mbart50", "gpt2", "byt5", "marian"])
def test_the_tokens_are_those_of_the_tokenizers_own_truncation(models, name, side):
    tokenizer = hf.AutoTokenizer.from_pretrained(models[name], truncation_side=side)

    @settings(max_examples=60, derandomize=True, deadline=None, database=None)
    @given(TEXTS, st.none() | TEXTS, st.integers(6, 30), st.booleans())
    def check(text, pair, limit, count_all):
        theirs = tokenizer(text, pair, truncation=True, max_length=limit)
        (ours,) = TextEncoder(tokenizer, limit)([text], pair and [pair], count_all)
        assert (ours.ids, ours.types) == (theirs["input_ids"], theirs.get("token_type_ids"))
        length = len(tokenizer(text, pair, verbose=False)["input_ids"])
        assert ours.length == length if count_all else ours.truncated == (length > limit)

    check()


def test_a_huge_text_is_hardly_read_and_no_window_is_made(models):
    tokenizer, calls = hf.AutoTokenizer.from_pretrained(models["bert"]), []

    class Watched:
        def __getattr__(self, name):
            return getattr(tokenizer, name)

        def __call__(self, **arguments):
            calls.append(arguments)
            return tokenizer(**arguments)

    text = "the river " * 500_000
    for pairs in (None, [text]):
        (encoded,) = TextEncoder(Watched(), 65)([text], pairs, count_all=False)
        assert len(encoded.ids) == 65 and encoded.truncated
    assert sum(len(str(each)) for each in calls) < 10_000
    assert not any("truncation" in each for each in calls)


@pytest.mark.parametrize("name", ["bert", "bart", "t5", "mbart25"])
def test_text_that_spells_a_special_token_is_text(models, name):
    tokenizer = hf.AutoTokenizer.from_pretrained(models[name])
    marks = markup_ids(tokenizer) - {tokenizer.unk_token_id}
    text = "the " + " ".join(tokenizer.convert_ids_to_tokens(sorted(marks)[:6]))
    encoded, plain = TextEncoder(tokenizer, 200, marks)([text, "the"])
    assert [each for each in encoded.ids if each in marks] == [each for each in plain.ids if each in marks]
    assert (encoded.spelled, plain.spelled) == (True, False)


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("name", ["bert", "roberta", "t5"])
def test_little_of_a_long_text_without_spaces_is_tokenised(models, monkeypatch, name, side):
    tokenizer = AutoTokenizer.from_pretrained(models[name], truncation_side=side)
    text = "river,sea\N{IDEOGRAPHIC SPACE}rose\n" * 20_000
    expected = tokenizer(text, truncation=True, max_length=32)["input_ids"]
    encoder = TextEncoder(tokenizer, 32)
    split = encoder._tokenise
    sizes = []
    monkeypatch.setattr(encoder, "_tokenise", lambda texts: sizes.extend(map(len, texts)) or split(texts))
    assert encoder([text], count_all=False)[0].ids == expected
    assert len(encoder([text], [text + "a"], count_all=False)[0].ids) == 32
    assert max(sizes) < 5000


def test_an_earlier_calls_truncation_and_padding_do_not_count(tokenizer):
    texts = ["the river rose and fell", "a"]
    expected = tokenizer(texts, add_special_tokens=False)["input_ids"]
    tokenizer(texts, truncation=True, max_length=3, padding=True)
    assert TextEncoder(tokenizer, limit=50).pieces(texts) == expected
