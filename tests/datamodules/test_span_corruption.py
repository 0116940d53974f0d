import json
import pickle
from pathlib import Path

import datasets
import numpy as np
import pytest
import transformers

from datamodules import DataError
from lit_models import T5MLM
from tests.datamodules.helpers import (
    DOCUMENTS,
    loaded,
    stream_of,
)
from tests.support import write_csv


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
