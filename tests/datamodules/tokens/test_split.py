import json
from pathlib import Path

import pytest

from datamodules import (
    QnADataModule,
    SummarizationDataModule,
)
from lit_models import T5QnA
from tests.datamodules.helpers import (
    warnings_of,
)
from tests.support import run, task, write_csv


@pytest.mark.parametrize(
    ("record", "options", "said"),
    [
        ({"instruction": "Say it.", "input": "sea", "output": "sea"}, {"input_column": "instruction"}, "not 'input'"),
        ({"question": "Where?", "answer": "sea", "aliases": ["ocean"]}, {}, "not 'aliases'"),
        ({"question": "Where?", "answer": "sea", "story": "The river runs to the sea."}, {}, "text in 'story' is not"),
        ({"question": "Where?", "answer": "for x in y:\n    go"}, {}, "write the targets: U+000A '  '"),
        ({"question": "Where?", "answer": "the </s> sea"}, {}, "1 row(s) spell a special token"),
    ],
)
def test_text_that_is_lost_is_named(models, record, options, said):
    Path("rows.jsonl").write_text(json.dumps(record))
    assert said in warnings_of(T5QnA(models["t5"]), QnADataModule(train="rows.jsonl", val_fraction=0, **options))


@pytest.mark.report
def test_a_warning_reaches_the_terminal_inspect_and_the_report(models, capsys):
    write_csv("rows.csv", [("question", "answer"), *[("Greet", "the {sea}.")] * 3])
    args = task("qna", models, data__train="rows.csv", data__val_fraction=0, model__pretrained=models["mbart25"])
    for command in ("inspect", "fit"):
        run(command, *args)
        assert capsys.readouterr().err.count("3 of 3 targets do not come back") == 1
    assert "targets do not come back" in Path("run/report.html").read_text()


@pytest.mark.parametrize(
    ("count", "size", "windows"), [(1, "1 row", "1 long input is read in"), (2, "2 rows", "2 long inputs are read in")]
)
def test_a_count_of_one_takes_the_singular(tokenizer, count, size, windows):
    rows = [{"document": f"The river {number} runs to the sea. " * 9, "summary": "sea"} for number in range(count)]
    data = SummarizationDataModule(train=rows, tokenizer=tokenizer, val_fraction=0, max_input_length=16)
    data.load("fit")
    lines = list(data.labels.split_lines(data.splits["train"], 16, 16))
    assert lines[0] == size
    assert lines[2].startswith(windows)
