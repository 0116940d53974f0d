"""`--data.input_template`, from the columns of a file to the fields of a request."""

import json
import runpy
from pathlib import Path

import pytest
import transformers as hf

from datamodules.encoding.template import Template
from datamodules.encoding.text import TextEncoder
from lit_models import TextModule
from lit_models.handlers import endpoint
from lit_runner.cli import TextCLI
from lit_runner.deploy import server
from tests.support import close_to, post, read_jsonl, refusal, run, serving, task, write_csv

TEMPLATE = "about: {the.text} ask: {question} end"
ROWS = [{"question": f"why {{x}} {n}?", "the.text": "the river and the sea " * (1 + 9 * (n % 2))} for n in range(8)]


def test_braces_of_a_cell_and_doubled_ones_are_text():
    assert Template("{{{a}}} {b c} {a}").fill({"a": "{b c}", "b c": "{0}}"}) == "{{b c}} {0}} {b c}"


@pytest.mark.parametrize("text", ["ask: {question}", "{0}", "[{a}] #{b} 😀\n"])
def test_a_flag_that_is_yaml_too_stays_text(text):
    for flags in (["--data.input_template", text], [f"--data.input_template={text}", "--data.prefix=a: b"]):
        cli = TextCLI("fit", ["--config=qna", *flags])
        assert cli.datamodule.read_settings.options.template == cli.settings.flat["data.input_template"] == text


@pytest.mark.parametrize("name", ["t5", "byt5", "bert", "roberta"])
@pytest.mark.parametrize("count_all", [True, False])
def test_the_longest_field_is_cut_and_neither_the_question_nor_the_words(models, name, count_all):
    tokenizer = hf.AutoTokenizer.from_pretrained(models[name])

    def kept(limit, **cells):
        text = "go " + Template("{a} or {b} ask {question} end").fill(cells)
        (encoding,) = TextEncoder(tokenizer, limit)([text], count_all=count_all)
        assert encoding.truncated and len(encoding.ids) == limit
        return tokenizer.decode(encoding.ids, skip_special_tokens=True)

    def size(text):
        return len(tokenizer(text)["input_ids"])

    long, question = "the river " * 4000 + "water", "is the sea the sea or is the sea a river"
    for expected, cells in (
        ("go the river the or sea ask why end", {"a": long, "b": "sea", "question": "why"}),
        ("go the river or the river ask why end", {"a": long, "b": long[:300] + "a", "question": "why"}),
        (f"go the or the ask {question} end", {"a": "the river", "b": long, "question": question}),
    ):
        assert kept(size(expected), **cells) == expected
    assert kept(size("go or ask why end") + 2, a="a", b="b", question=long).endswith(" end")


@pytest.mark.parametrize("name", ["qna", "classification", "regression"])
def test_predict_serve_and_the_handlers_take_the_same_fields_and_agree(models, name):
    Path("rows.jsonl").write_text("".join(json.dumps(row | {"label": n % 2}) + "\n" for n, row in enumerate(ROWS)))
    options = {"data__train": "rows.jsonl", "data__val_fraction": 0, "data__max_input_length": 32}
    run("fit", *task(name, models, data__input_template=TEMPLATE, trainer__max_steps=1, **options))
    write_csv("new.csv", [list(ROWS[0]), *(row.values() for row in ROWS)])
    run("predict", "--config=run/config.yaml", "--data.predict=new.csv")
    records = read_jsonl("run/predictions.jsonl")
    assert records[0]["input"] == "about: the river and the sea  ask: why {x} 0? end"
    # The folder alone knows its template.
    run(
        "predict",
        *task(name, models, model__pretrained="run/model", run_dir="bare", **options),
        "--data.predict=new.csv",
    )
    assert read_jsonl("bare/predictions.jsonl") == close_to(records)
    assert TextModule.load_from_checkpoint("run/checkpoints/best.ckpt").predict_texts(ROWS) == close_to(records)

    served = runpy.run_path("run/model/code/inference.py")
    response = served["predict_fn"](
        served["input_fn"](json.dumps({"inputs": ROWS}), None), served["model_fn"]("run/model")
    )
    answers = response["answer"] if name == "qna" else [next(iter(each.values())) for each in response]
    assert answers == close_to([record["prediction"] for record in records])
    with serving(server.build_app(endpoint.model_fn("run/model"), server.Limits())) as port:
        assert post(port, {"inputs": ROWS}) == (200, close_to(response))
        for wrong in ("why?", {"question": "why?"}, ROWS[0] | {"id": "1"}):
            status, body = post(port, {"inputs": wrong})
            assert (status, "takes the fields the.text, question" in body["error"]) == (400, True)
        assert post(port, {"inputs": ROWS[0] | {"question": 1}})[0] == 400


@pytest.mark.parametrize("name", ["mlm", "bert-mlm", "multi-label", "translation", "summarization"])
def test_the_other_tasks_read_it_too(models, capsys, name):
    write_csv("rows.csv", [("head", "rest", "label"), ("a", "b", "x"), ("c", "", "y")])
    args = task(name, models, data__train="rows.csv", data__val_fraction=0, data__input_template="{head}: {rest}")
    run("inspect", *args, "--dump=true")
    shown = capsys.readouterr()
    assert [json.loads(line)["input"] for line in shown.out.splitlines()] == ["a: b", "c: "]
    assert "1 row(s) have nothing for {rest}" in shown.err


@pytest.mark.parametrize(
    ("name", "flags", "words"),
    [
        ("qna", ["{question} {passage}"], "no column 'passage'. The file's columns are 'question', 'answer'"),
        ("qna", ["question: {question"], "has a lone {"),
        ("qna", ["question"], "names no field"),
        ("qna", ["{question} {answer}"], "found no column for the target"),
        ("qna", ["{question}", "--data.input_column=0"], "Leave out --data.input_column"),
        ("qna", ["so " * 9 + "{question}", "--data.max_input_length=8"], "Raise --data.max_input_length"),
        ("classification", ["{text}", "--data.pair_column=1"], "leave out --data.pair_column"),
        ("tagging", ["{text}"], "Leave out --data.input_template"),
    ],
)
def test_mistakes(models, capsys, name, flags, words):
    assert words in refusal(capsys, "fit", *task(name, models), "--data.input_template", *flags)


def test_a_filled_text_gets_its_parts_back():
    template = Template("(question) {question} context: {context}")
    filled = template.fill({"question": "why?", "context": "two\nlines"})
    assert template.with_parts(str(filled)).parts == filled.parts
    assert template.with_parts("another text") == "another text"
