"""inspect, tokenizer and specialization."""

import io
import json
import sys
from pathlib import Path

import pytest
import transformers as hf

from datamodules.tokens.corruption import sentinel_ids
from lit_models import specialization_metric
from lit_models.loading.backbone import Backbone
from lit_runner.reservoir import reservoir
from tests.support import TASKS, checkpoint, refusal, run, sample_of, task, write_csv


def test_inspect_shows_what_was_understood_and_loads_no_model(models, capsys, monkeypatch):
    monkeypatch.setattr(Backbone, "build", lambda _: pytest.fail("the model was loaded"))
    rows = [("1", "my parcel " * 20, "late"), ("2", "a bill ☃", "\x1b[2Jpaid"), ("3", "a bill", "late")]
    write_csv("data/train.csv", [("id", "Text", "Category"), *rows], delimiter=";")
    write_csv("data/dev.csv", [("text", "category"), rows[2][1:]])
    run("inspect", *task("classification", models, data__train="data", data__max_input_length=16))
    shown = capsys.readouterr().out
    for words in (
        "train: 3 rows",
        "train.csv (semicolon-separated, utf-8): input is 'Text', target is 'Category'",
        "50% up to 5, 90% up to 42, 99% up to 42, longest 42; 1 truncated at 16",
        "cannot spell: ☃",
        "also in train: 1",
        "1        2        1  late",
        "\\x1b[2Jpaid",
        "[CLS] a bill [UNK] [SEP]",
    ):
        assert words in shown
    assert not Path("run").exists()


@pytest.mark.parametrize("name", TASKS)
def test_a_dump_is_the_training_text_as_read_in_file_order(models, capsys, name):
    lines = (sample := sample_of(name)).read_text().splitlines()
    args = task(
        name,
        models,
        data__train=f"sample:{sample.stem}",
        dump=True,
        **({"model__pretrained": models["t5"]} if name == "translation" else {}),
    )
    run("inspect", *args, "--data.val_fraction=0")
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert len(rows) == len(lines) - (sample.suffix in (".csv", ".tsv"))
    for row, line in zip(reversed(rows), reversed(lines), strict=False):
        assert line.lstrip('"').removeprefix('{"text": "').startswith(row["input"])
        assert name in ("tagging", "multi-label") or line.endswith(row["target"] or row["input"])
    run("inspect", *args, "--data.val_fraction=0.3")
    assert 0.4 * len(rows) < len(capsys.readouterr().out.splitlines()) < 0.9 * len(rows)


def test_a_terminal_without_unicode_gets_escapes(models, monkeypatch):
    write_csv("rows.csv", [("question", "answer"), ("Ștefan?", "Țara")])
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    for dump in (True, False):
        run("inspect", *task("qna", models, data__train="rows.csv", data__val_fraction=0, dump=dump))
    dumped, shown = stream.buffer.getvalue().split(b"\n", 1)
    assert json.loads(dumped) == {"input": "Ștefan?", "target": "Țara"}
    assert b"\\u0218" in shown


def test_a_vocabulary_then_pretraining_from_scratch_then_qna(models):
    Path("long.txt").write_text("Ștefan " * 2000)
    run("tokenizer", "sample:mlm", "long.txt", "--out", "vocabulary", "--vocab_size", "300")
    tokenizer = hf.AutoTokenizer.from_pretrained("vocabulary")
    assert (len(tokenizer), sentinel_ids(tokenizer)[0], tokenizer.pad_token_id, tokenizer.eos_token_id) == (
        400,
        399,
        0,
        1,
    )
    assert tokenizer.decode(tokenizer("Ștefan is a river ☃")["input_ids"]) == "Ștefan is a river <unk></s>"
    run(
        "fit",
        *task(
            "mlm", models, model__from_scratch=True, model__tokenizer="vocabulary/spiece.model", trainer__max_steps=2
        ),
    )
    run("fit", *task("qna", models, model__pretrained="run/model", run_dir="qna", trainer__max_steps=1))
    assert checkpoint("qna")["state_dict"]["model.shared.weight"].shape == (400, 32)


def test_an_mbart_vocabulary_learns_both_columns():
    run("tokenizer", "sample:translation", "--out", "vocabulary", "--vocab_size", "150", "--family", "mbart")
    tokenizer = hf.AutoTokenizer.from_pretrained("vocabulary", src_lang="ro_RO")
    assert tokenizer.decode(tokenizer("Noi așteptăm")["input_ids"]) == "Noi așteptăm</s>ro_RO"


def test_tokenizer_mistakes(capsys, models):
    assert "Use at most" in refusal(capsys, "tokenizer", "sample:mlm", "--out", "vocabulary")
    assert "other things" in refusal(capsys, "tokenizer", "sample:mlm", "--out", models["t5"])
    assert "--out" in refusal(capsys, "tokenizer", "sample:mlm")
    assert not Path("vocabulary").exists()


def test_a_large_corpus_is_sampled_evenly():
    sample, seen = reservoir(map(str, range(100_000)), 1000)
    assert (len(set(sample)), seen) == (1000, 100_000)
    assert sum(map(int, sample)) / 1000 == pytest.approx(50_000, abs=3000)


@pytest.mark.report
def test_the_specialization_command_gives_the_functions_value(models, capsys):
    texts = ["The river rose overnight.", "A ferry is the simplest way over a river."]
    Path("text.txt").write_text("\n\n".join(texts))
    run("specialization", models["flan"], "--text", "text.txt", "--out", "heads")
    inputs = hf.AutoTokenizer.from_pretrained(models["flan"])(texts, padding=True, return_tensors="pt")
    expected = specialization_metric(hf.AutoModelForSeq2SeqLM.from_pretrained(models["flan"]), **inputs).mean().item()
    assert float(capsys.readouterr().out.split()[1].rstrip(",")) == pytest.approx(expected, abs=1e-5)
    assert len(json.loads(Path("heads/specialization.json").read_text())["by_head"]) == 4
    assert Path("heads/specialization.png").stat().st_size > 10_000
    assert "T5" in refusal(capsys, "specialization", models["mbart25"], "--text", "text.txt")
