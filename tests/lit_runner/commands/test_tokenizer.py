"""Training a vocabulary."""

import os
import shutil
from pathlib import Path

import transformers as hf

from datamodules.encoding.special_tokens import sentinel_ids
from lit_models.loading.vocabulary import load_tokenizer
from tests.support import (
    checkpoint,
    refusal,
    run,
    sample_part,
    task,
)


def test_a_vocabulary_then_pretraining_from_scratch_then_qna(models):
    Path("long.txt").write_text("Ștefan " * 2000)
    run("tokenizer", "sample:mlm", "long.txt", "--out", "vocabulary", "--vocab_size", "300")
    tokenizer = hf.AutoTokenizer.from_pretrained("vocabulary")
    assert (len(tokenizer), sentinel_ids(tokenizer)[0], tokenizer.pad_token_id, tokenizer.eos_token_id) == (
        656,
        655,
        0,
        1,
    )
    assert tokenizer.decode(tokenizer("Ștefan is a river ☃")["input_ids"]) == "Ștefan is a river ☃</s>"
    run(
        "fit",
        *task(
            "mlm", models, model__from_scratch=True, model__tokenizer="vocabulary/spiece.model", trainer__max_steps=2
        ),
    )
    run("fit", *task("qna", models, model__pretrained="run/model", run_dir="qna", trainer__max_steps=1))
    assert checkpoint("qna")["state_dict"]["model.shared.weight"].shape == (656, 32)


def test_a_t5_vocabulary_spells_any_text_and_counts_its_bytes():
    run("tokenizer", "sample:mlm", "--out", "vocabulary", "--vocab_size", "500")
    texts = ["  if a:\r\n\t{b}  ", " a", "½ ﬁ…\xa0e\u0301", "中文 👍🏽\x00", "▁ a▁b", "a <0x41> <0x0A>"]
    bare = load_tokenizer("vocabulary/spiece.model", hf.T5Config())
    for tokenizer in (hf.AutoTokenizer.from_pretrained("vocabulary"), bare):
        assert len(tokenizer) == 600
        assert tokenizer.batch_decode(tokenizer(texts)["input_ids"], skip_special_tokens=True) == texts
        assert tokenizer("the <extra_id_0>")["input_ids"] == [*tokenizer("the")["input_ids"][:-1], 599, 1]


def test_an_mbart_vocabulary_learns_both_columns():
    run("tokenizer", "sample:translation", "--out", "vocabulary", "--vocab_size", "150", "--family", "mbart")
    tokenizer = hf.AutoTokenizer.from_pretrained("vocabulary", src_lang="ro_RO")
    assert tokenizer.decode(tokenizer("Noi așteptăm")["input_ids"]) == "Noi așteptăm</s>ro_RO"


def test_tokenizer_mistakes(capsys, models):
    assert "Use at most" in refusal(capsys, "tokenizer", "sample:mlm", "--out", "vocabulary")
    assert "other things" in refusal(capsys, "tokenizer", "sample:mlm", "--out", models["t5"])
    assert "--out" in refusal(capsys, "tokenizer", "sample:mlm")
    assert not Path("vocabulary").exists()


def test_a_tokenizer_inside_a_source_is_no_data(models, capsys):
    os.mkdir("data")
    shutil.copy(sample_part("classification", "train"), "data/train.csv")
    dump = "inspect", *task("classification", models, data__train="data", dump=True)
    run(*dump)
    rows = capsys.readouterr().out
    tokenizer = "tokenizer", "--family=bert", "--vocab_size=200", "--out=data/train_tok"
    run(*tokenizer, "data")
    run(*tokenizer, "data")
    capsys.readouterr()
    run(*dump)
    assert capsys.readouterr().out == rows
    assert "is also the input" in refusal(capsys, *tokenizer, "data/train_tok/tokenizer.json")


def test_a_tokenizers_folder_keeps_the_users_files(finished):
    command = "tokenizer", "train.csv", "--family=bert", "--out=words"
    run(*command, "--vocab_size=200")
    Path("words/NOTES.txt").write_text("mine")
    run(*command, "--vocab_size=150")
    assert sorted(os.listdir("words")) == [".lit-text-files", "NOTES.txt", "tokenizer.json", "tokenizer_config.json"]
