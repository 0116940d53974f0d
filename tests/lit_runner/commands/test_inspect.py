"""What `inspect` shows and dumps."""

import io
import json
import sys
from pathlib import Path

import pytest

from lit_models.loading.backbone import Backbone
from tests.support import TASKS, run, sample_of, task, write_csv


def test_inspect_shows_what_was_understood_and_loads_no_model(models, capsys, monkeypatch):
    monkeypatch.setattr(Backbone, "build", lambda _: pytest.fail("the model was loaded"))
    rows = [("1", "my parcel " * 20, "late"), ("2", "a bill ☃", "\x1b[2Jpaid"), ("3", "a bill", "late")]
    write_csv("data/train.csv", [("id", "Text", "Category"), *rows], delimiter=";")
    write_csv("data/dev.csv", [("text", "category"), rows[2][1:]])
    run("inspect", *task("classification", models, data__train="data", data__max_input_length=16))
    shown = capsys.readouterr().out
    for words in (
        "train: 3 rows",
        "\n  data/train.csv (semicolon-separated, utf-8): input is 'Text', target is 'Category'",
        "50% up to 5, 90% up to 42, 99% up to 42, longest 42; 0 truncated at 16",
        "1 long input is read in 4 windows",
        "cannot spell: ☃",
        "also in train: 1",
        "1        2        1  late",
        "\\x1b[2Jpaid",
        "[CLS] a bill [UNK] [SEP]",
    ):
        assert words in shown
    assert str(Path.cwd()) not in shown
    assert not Path("run").exists()


@pytest.mark.parametrize("name", [name for name in TASKS if name != "mixture"])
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
        assert name in ("tagging", "multi-label", "extractive-qa") or line.endswith(row["target"] or row["input"])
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
