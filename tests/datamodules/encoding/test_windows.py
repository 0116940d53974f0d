import random
from itertools import accumulate, chain

import pytest
from transformers import AutoTokenizer

from datamodules.encoding import windows
from datamodules.encoding.inputs import encode_texts
from datamodules.encoding.sentences import sentence_spans
from datamodules.encoding.template import Filled, Part, Template
from datamodules.encoding.windows import in_pieces, overlapping_cuts
from tests.tiny import LINES

WORDS = [word for line in LINES for word in line.split() if word.isalpha() and word.isascii() and word.islower()]


def text(count, seed=0):
    return " ".join(random.Random(seed).choices(WORDS, k=count))


def encode(tokenizer, first, pair=None, windowing="overlapping", prefix="", limit=48):
    return encode_texts(tokenizer, [(first, pair)], limit, prefix, (), windowing)[0]


def ids_of(tokenizer, words):
    return tokenizer(words, add_special_tokens=False, verbose=False)["input_ids"]


def holds(ids, part):
    return any(ids[start : start + len(part)] == part for start in range(len(ids)))


def assert_all_is_read(encoded, ids):
    """Each run of four tokens is whole in some window."""
    assert all(any(holds(window.ids, ids[at : at + 4]) for window in encoded.windows) for at in range(len(ids)))
    assert not encoded.truncated


@pytest.fixture(params=["bert", "t5", "roberta"])
def tokenizer(models, request):
    return AutoTokenizer.from_pretrained(models[request.param])


@pytest.mark.parametrize("room", [1, 7, 40])
def test_each_unit_is_the_own_of_one_window_that_fits(room):
    lengths = [random.Random(unit).randint(1, min(room, 9)) for unit in range(200)]
    offsets = [0, *accumulate(lengths)]
    cuts = list(overlapping_cuts(offsets, room))
    assert list(chain.from_iterable(cut.own for cut in cuts)) == list(range(200))
    assert all(offsets[cut.read.stop] - offsets[cut.read.start] <= room for cut in cuts)
    assert all(set(cut.own) <= set(cut.read) for cut in cuts)


@pytest.mark.parametrize("windowing", ["overlapping", "passage", "sentences"])
def test_a_text_that_fits_has_the_tokenizers_own_tokens(tokenizer, windowing):
    filled = Template("question: {question} context: {context}").fill({"question": "who?", "context": "A b. C d."})
    (window,) = encode(tokenizer, filled, windowing=windowing, prefix="a: ").windows
    assert window.ids == tokenizer(f"a: {filled}")["input_ids"]


def test_a_long_text_is_read_whole_with_its_prefix_in_each_window(tokenizer, monkeypatch):
    monkeypatch.setattr(windows, "_PIECE_CHARACTERS", 100)
    long = text(300)
    encoded = encode(tokenizer, long, prefix="the river: ")
    assert encoded.length == len(tokenizer(f"the river: {long}", verbose=False)["input_ids"])
    assert_all_is_read(encoded, ids_of(tokenizer, f" {long}"))
    assert all(
        len(window.ids) <= 48 and holds(window.ids, ids_of(tokenizer, "the river:")) for window in encoded.windows
    )


@pytest.mark.parametrize("is_first_long", [True, False])
def test_the_shorter_text_of_a_pair_is_in_each_window_on_its_own_side(models, is_first_long):
    tokenizer = AutoTokenizer.from_pretrained(models["bert"])
    short, long = text(28, seed=1), text(300)
    encoded = encode(tokenizer, *((long, short) if is_first_long else (short, long)))
    assert_all_is_read(encoded, ids_of(tokenizer, long))
    for window in encoded.windows:
        side = [token for token, kind in zip(window.ids, window.types, strict=True) if kind == is_first_long]
        assert holds(side, ids_of(tokenizer, short))


def test_two_long_texts_are_both_read_in_as_many_windows_as_the_longer_needs(tokenizer):
    first, second = text(200, seed=1), text(400)
    encoded = encode(tokenizer, first, second, limit=64)
    assert_all_is_read(encoded, ids_of(tokenizer, first))
    assert_all_is_read(encoded, ids_of(tokenizer, second))
    assert len(encoded.windows) < len(ids_of(tokenizer, second)) / 20


def test_a_question_after_its_passage_is_in_each_window(tokenizer):
    filled = Template("{context} question: {question}").fill({"context": text(300), "question": "the river"})
    encoded = encode(tokenizer, filled, windowing="passage")
    assert len(encoded.windows) > 5
    assert all(holds(window.ids, ids_of(tokenizer, " question: the river")) for window in encoded.windows)


@pytest.mark.parametrize(
    "long",
    [
        text(300),
        Filled.of([Part("the river", "field"), Part(text(300), "question")]),
        Filled.of([Part(text(300), "field"), Part("a b", "history"), Part("who?", "question")]),
    ],
)
def test_an_input_without_a_passage_of_its_own_is_truncated_and_says_so(tokenizer, long):
    encoded = encode(tokenizer, long, windowing="passage")
    assert encoded.truncated
    assert encoded.windows == encode(tokenizer, long, windowing=None).windows


@pytest.mark.parametrize("windowing", ["overlapping", "sentences"])
def test_a_prefix_that_fills_the_window_leaves_a_truncated_input(tokenizer, windowing):
    assert encode(tokenizer, text(100), prefix=text(60), windowing=windowing).truncated


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("Dr. Ames left. She ran!\n\nA title\nThe end", ["Dr. Ames left.", "She ran!", "A title", "The end"]),
        ("A line that is\nwrapped here. Next.", ["A line that is\nwrapped here.", "Next."]),
        ("A line that is\r\nwrapped.\r\n\r\nnext", ["A line that is\r\nwrapped.", "next"]),
        ("1. One\n***\n2. Two\n42", ["One", "Two\n42"]),
        ("河水上涨了。我们走吧！", ["河水上涨了。", "我们走吧！"]),
        ("他说：“走吧。”我们走了。", ["他说：“走吧。”", "我们走了。"]),
        ("Ask Prof. Ames, e.g. Monday. Go.", ["Ask Prof. Ames, e.g. Monday.", "Go."]),
        ("Это стоит 5 руб. или больше. Да.", ["Это стоит 5 руб. или больше.", "Да."]),
        ("  A line that is\n  indented.", ["A line that is\n  indented."]),
        ("Steps:\na) One\nb) Two", ["Steps:", "a) One", "b) Two"]),
        ("123 456", ["123 456"]),
    ],
)
def test_sentences(given, expected):
    assert [given[start:end] for start, end in sentence_spans(given)] == expected


def test_sentences_and_their_gaps_give_back_the_text_even_without_any_full_stop(models):
    tokenizer = AutoTokenizer.from_pretrained(models["roberta"])
    long = f"  The {text(6)}.  The {text(200)}\n\n- - -\n\nThe {text(5)}."
    encoded = encode(tokenizer, long, windowing="sentences", prefix="say:")
    assert all(len(window.ids) <= 48 for window in encoded.windows)
    sentences = [tokenizer.decode(window.ids, skip_special_tokens=True) for window in encoded.windows]
    pieces = [
        window.gap + sentence.removeprefix("say:") for window, sentence in zip(encoded.windows, sentences, strict=True)
    ]
    assert "".join(pieces) == long


@pytest.mark.parametrize("long", [text(30_000), "河" * 100_000])
def test_pieces_are_short_and_give_back_the_text(long):
    pieces = list(in_pieces(long))
    assert "".join(pieces) == long
    assert max(map(len, pieces)) <= 2**15
