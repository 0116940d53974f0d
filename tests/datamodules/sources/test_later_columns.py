"""An option that describes the training file does not misread a later one, and still serves one that is like it."""

import pickle
from pathlib import Path

import pytest

from tests.support import Interrupt, exit_status, read_jsonl, refusal, run, task, with_callback

TEXTS = [f"the río rose on day {day}" for day in range(3)]
ROWS = [(f"the río {'rose' if day % 2 else 'fell'} on day {day}", "up" if day % 2 else "down") for day in range(12)]


def fit(models, content, encoding="utf-8", name="classification", **options):
    Path("train.csv").write_text(content, encoding)
    run("fit", *task(name, models, data__train="train.csv", trainer__max_steps=1, **options))


def inputs_read(content, *flags, name="new.txt", encoding="utf-8"):
    Path(name).write_text(content, encoding)
    run("predict", "--config=run/config.yaml", f"--data.predict={name}", *flags)
    return [row["input"] for row in read_jsonl("run/predictions.jsonl")]


def lines(pattern):
    return "".join(pattern.format(text=text, number=number) + "\n" for number, text in enumerate(TEXTS))


def test_a_header_an_encoding_and_a_delimiter(models):
    content = "satz^klasse\n" + "".join(f"{text}^{label}\n" for text, label in ROWS)
    fit(models, content, "cp437", data__header=True, data__encoding="cp437", data__delimiter="^")
    assert inputs_read(lines("{text}")) == TEXTS
    assert inputs_read("id,text\n" + lines("{number},{text}"), name="new.csv") == TEXTS
    assert inputs_read("klasse^satz\n" + lines("up^{text}"), encoding="cp437") == TEXTS
    assert inputs_read("anything\n" + lines("{text}"), "--data.header=true") == TEXTS


def test_the_command_that_trained_finds_its_run_and_reads_a_later_file_right(models):
    Path("train.csv").write_text("satz,klasse\n" + "".join(f"{text},{label}\n" for text, label in ROWS))
    Path("new.txt").write_text(lines("{text}"))
    args = task("classification", models, data__train="train.csv", data__header=True, run_dir=..., trainer__max_steps=1)
    run("fit", *args)
    run("predict", *args, "--data.predict=new.txt", "--output=out.jsonl")
    assert [row["input"] for row in read_jsonl("out.jsonl")] == TEXTS


def test_column_positions(models, capsys):
    content = "".join(f"a title of some words,{text},{label}\n" for text, label in ROWS)
    fit(models, content, data__header=False, data__input_column=1, data__target_column=2)
    assert inputs_read(lines("another title of words,{text},up"), name="new.csv") == TEXTS
    assert inputs_read("text,id,date\n" + lines("{text},{number},2020"), name="new.csv") == TEXTS
    assert inputs_read(lines("{text},up"), name="new.csv") == TEXTS
    Path("new.csv").write_text(lines("{text},a note of some words"))
    assert "--data.input_column" in refusal(capsys, "predict", "--config=run/config.yaml", "--data.predict=new.csv")


def test_a_decimal_mark(models):
    content = "text;score\n" + "".join(f"{text};{number},5\n" for number, (text, _) in enumerate(ROWS))
    fit(models, content, name="regression", data__decimal_mark="comma")
    for written, expected in (("2.5", 2.5), ("1,250", 1.25)):
        Path("new.csv").write_text("text;score\n" + lines("{text};" + written))
        run("test", "--config=run/config.yaml", "--data.test=new.csv")
        assert read_jsonl("run/test_predictions.jsonl")[0]["target"] == expected


def test_trust_in_one_pickle_is_not_trust_in_the_next(models, capsys):
    for name in ("train.pkl", "new.pkl"):
        Path(name).write_bytes(pickle.dumps([{"text": text, "label": label} for text, label in ROWS]))
    run("fit", *task("classification", models, data__train="train.pkl", data__trust_pickle=True, trainer__max_steps=1))
    assert "is a pickle" in refusal(capsys, "predict", "--config=run/config.yaml", "--data.predict=new.pkl")


@pytest.mark.parametrize("command", ["fit", "test"])
def test_test_data_that_joins_a_run_stays_a_later_file(models, command):
    Path("train.csv").write_text("satz,klasse\n" + "".join(f"{text},{label}\n" for text, label in ROWS))
    Path("test.csv").write_text(lines("{text},up"))
    args = task("classification", models, data__train="train.csv", data__header=True)
    assert exit_status("fit", *args, with_callback(Interrupt, step=1)) == 143
    assert exit_status("fit", *args, "--data.test=test.csv", with_callback(Interrupt, step=4)) == 143
    run(command, "--config=run/config.yaml", "--trainer.callbacks=null")
    assert [row["input"] for row in read_jsonl("run/test_predictions.jsonl")] == TEXTS
