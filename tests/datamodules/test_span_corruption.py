import json
import pickle
from collections import Counter
from pathlib import Path

import datasets
import numpy as np
import pytest
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from datamodules import DataError, SpanCorruptionDataModule
from datamodules.tokens import tokenizing
from datamodules.tokens.corruption import SpanCorruption, sentinel_ids
from lit_models import T5MLM
from tests.support import write_csv
from tests.tiny import SAMPLES

SENTINELS = list(range(9999, 8000, -1))
DOCUMENTS = (SAMPLES / "mlm.txt").read_text().splitlines()


def recombine(inputs, targets, sentinels):
    spans = {}
    for token in targets[:-1].tolist():
        if token in sentinels:
            span = spans[token] = []
        else:
            span.append(token)
    assert [token for token in inputs.tolist() if token in sentinels] == list(spans) == sentinels[: len(spans)]
    assert all(spans.values())
    return [each for token in inputs[:-1].tolist() for each in spans.get(token, [token])]


@pytest.fixture
def tokenizer(models):
    return T5MLM(models["t5"]).tokenizer


def loaded(tokenizer, train, **options):
    data = SpanCorruptionDataModule(
        **{"train": train, "tokenizer": tokenizer, "val_fraction": 0, "max_input_length": 32} | options
    )
    data.load("fit")
    return data


def stream_of(data, split="train", epoch=0):
    examples = data.splits[split].examples
    taken = examples.take(np.arange(len(examples)), epoch)
    return [token for each in taken for token in recombine(each.input_ids, each.target_ids, data.corruption.sentinels)]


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


@pytest.mark.parametrize("workers", [0, 2])
def test_every_token_is_in_one_chunk_across_shards_and_runs(tokenizer, monkeypatch, workers):
    monkeypatch.setattr(tokenizing, "_RUN_RECORDS", 3)
    Path("corpus").mkdir()
    for number, start in enumerate(range(0, len(DOCUMENTS), 3)):
        Path(f"corpus/part{number}.txt").write_text("\n \n".join(DOCUMENTS[start : start + 3]))
    data = loaded(tokenizer, "corpus", num_workers=workers, cache_dir="cache")
    expected = [token for ids in tokenizer(DOCUMENTS)["input_ids"] for token in ids]
    assert stream_of(data) == expected[: len(expected) - len(expected) % data.chunk_length]


def test_special_token_text_in_the_corpus_is_ordinary_text(tokenizer):
    Path("odd.txt").write_text("a river <pad> and </s> then <extra_id_0> or <extra_id_3> the sea\n" * 30)
    data = loaded(tokenizer, "odd.txt")
    stream = stream_of(data)
    assert not {tokenizer.pad_token_id, *data.corruption.sentinels} & set(stream)
    assert stream.count(tokenizer.eos_token_id) <= 30
    assert "pad" in tokenizer.decode(stream)
    assert any("30 document(s)" in warning for warning in data.warnings)


def test_noise_is_new_each_epoch_and_fixed_for_validation(tokenizer):
    def inputs(split, epoch, seed=0):
        data = loaded(tokenizer, "sample:mlm", val="sample:mlm", seed=seed)
        return data.splits[split].examples.take(np.array([3]), epoch)[0].input_ids.tolist()

    assert inputs("train", 0) == inputs("train", 0)
    assert inputs("train", 1) != inputs("train", 0) != inputs("train", 0, seed=1)
    assert inputs("val", 0) == inputs("val", 0, seed=1)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a", {}, "one chunk takes"),
        ("A short sentence.", {"max_input_length": 512}, "one chunk takes 568"),
        ("a river " * 3000, {"max_input_length": 2048}, "100 sentinels"),
        ("a river " * 3000, {"max_input_length": 512, "noise_density": 0.5}, "100 sentinels"),
        ("a river", {"noise_density": 1.0}, "noise_density"),
        ("a river", {"weights": [1, 2]}, "weights"),
        ("\n \n", {}, "empty"),
    ],
    ids=range(7),
)
def test_what_cannot_be_corrupted_is_refused_before_training(tokenizer, text, options, message):
    Path("corpus.txt").write_text(text)
    with pytest.raises(DataError, match=message):
        loaded(tokenizer, "corpus.txt", **options)


@pytest.mark.parametrize(("name", "extra"), [("t5", None), ("t5", ["<sep>", "<cls>"]), ("byt5", None)])
def test_the_first_span_carries_the_first_sentinel(models, name, extra):
    tokenizer = T5MLM(models[name], extra_tokens=extra).tokenizer
    example = loaded(tokenizer, "sample:mlm").splits["train"].examples.take(np.array([0]), 0)[0]
    assert tokenizer.convert_ids_to_tokens(int(example.target_ids[0])) == "<extra_id_0>"
    assert example.target_ids[0] == {"t5": 599, "byt5": 259}[name]


def test_mt5_keeps_its_sentinels_as_pieces():
    pieces = ["<pad>", "</s>", "<unk>", "▁", "a", *(f"▁<extra_id_{n}>" for n in (2, 1, 0))]
    tokenizer = transformers.T5Tokenizer(vocab=[(piece, 0.0) for piece in pieces], extra_ids=0)
    assert sentinel_ids(tokenizer) == [7, 6, 5]


@pytest.mark.hub
def test_the_sentinels_of_t5_small_do_not_move_when_tokens_are_added():
    tokenizer = T5MLM(extra_tokens=["<sep>", "<cls>", *(f"<mask{n}>" for n in range(100))]).tokenizer
    assert sentinel_ids(tokenizer) == list(range(32099, 31999, -1))
    assert len(tokenizer) == 32202


def test_a_tokenizer_without_sentinels_is_refused(models):
    with pytest.raises(DataError, match="no sentinels"):
        loaded(transformers.AutoTokenizer.from_pretrained(models["mbart25"]), "sample:mlm")


def test_text_token_ids_and_pickles_give_the_same_chunks(tokenizer):
    ids = tokenizer(DOCUMENTS)["input_ids"]
    Path("ids.jsonl").write_text("".join(json.dumps({"input_ids": each}) + "\n" for each in ids))
    write_csv("ids.csv", [["input_ids"], *([each[:-1]] for each in ids)])
    write_csv("named.csv", [["title", "text"], *(["Rivers", each] for each in DOCUMENTS)])
    write_csv("first.csv", [["inhalt", "source"], *([each, "2020"] for each in DOCUMENTS)])
    datasets.Dataset.from_dict({"input_ids": [[*each, 0, 0] for each in ids]}).save_to_disk("padded")
    Path("corpus.pkl").write_bytes(pickle.dumps(datasets.Dataset.from_dict({"text": DOCUMENTS})))
    expected = stream_of(loaded(tokenizer, "sample:mlm"))
    for source in ("ids.jsonl", "ids.csv", "named.csv", "first.csv", "padded"):
        assert stream_of(loaded(tokenizer, source)) == expected, source
    with pytest.raises(DataError, match="trust_pickle"):
        loaded(tokenizer, "corpus.pkl")
    assert stream_of(loaded(tokenizer, "corpus.pkl", trust_pickle=True)) == expected


@pytest.mark.parametrize("token", [599, 70000, -1, 1.5])
def test_token_ids_that_do_not_fit_are_refused(tokenizer, token):
    Path("ids.jsonl").write_text(json.dumps({"input_ids": [5, 6]}) + "\n" + json.dumps({"input_ids": [5, token]}))
    with pytest.raises(DataError, match="line 2"):
        loaded(tokenizer, "ids.jsonl")


def test_weights_set_the_mixture_and_a_large_source_is_covered_over_epochs(tokenizer):
    Path("small.txt").write_text("1 2 3 4 5 6 7 8 9 0\n" * 12)
    data = loaded(tokenizer, ["sample:mlm", "small.txt"], weights=[1, 3])
    mixture, length = data.splits["train"].examples, data.chunk_length
    whole = stream_of(loaded(tokenizer, "sample:mlm"))
    large = {tuple(whole[at : at + length]) for at in range(0, len(whole), length)}
    streams = [stream_of(data, epoch=epoch) for epoch in range(5)]
    drawn = [[tuple(stream[at : at + length]) for at in range(0, len(stream), length)] for stream in streams]
    assert sum(chunk in large for chunk in drawn[0]) / len(mixture) == pytest.approx(0.25, abs=0.01)
    counts = Counter(chunk for epoch in drawn for chunk in epoch if chunk in large)
    assert set(counts) == large
    assert max(counts.values()) == 2
