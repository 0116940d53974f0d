"""Data that would train to something else than the user means is stopped, or named."""

import json
from pathlib import Path

import pytest

from datamodules import (
    ClassificationDataModule,
    DataError,
    QnADataModule,
    SpanCorruptionDataModule,
    SummarizationDataModule,
    TranslationDataModule,
)
from lit_models import T5MLM, BertClassifier, Summarizer, T5QnA, Translator
from tests.support import run, task, write_csv

SENTENCES = [f"The river {n} runs to the sea." for n in range(60)]


def warnings_of(module, data):
    data.prepare(module, "fit")
    return "\n".join(data.warnings)


def class_warnings(models, labels, texts=SENTENCES, **options):
    write_csv("rows.csv", [("text", "label"), *zip(texts, labels, strict=False)])
    return warnings_of(BertClassifier(models["bert"], **options), ClassificationDataModule(train="rows.csv"))


@pytest.mark.parametrize(
    ("labels", "said"),
    [
        ([f"Someone says that it is {n}." for n in range(60)], "sentences.*--data.pair_column"),
        ([f"{n / 13:.2f}" for n in range(60)], "regression"),
        ([f"{n / 13:.2f}".replace(".", ",") for n in range(60)], "regression"),
    ],
)
def test_labels_that_cannot_be_classes_are_a_stop_unless_they_are_listed(models, labels, said):
    with pytest.raises(DataError, match=f"rows.csv, line .*{said}"):
        class_warnings(models, labels)
    class_warnings(models, labels, label_names=labels)


@pytest.mark.parametrize(
    ("labels", "said"),
    [
        (["1", "2", "1,2", "3", "2,3"] * 12, "'1,2' looks like several labels"),
        (["['a']", "['b']", "['a', 'b']"] * 20, "several labels"),
        (["O", "B-THING", "O"] * 20, "a tag for each word"),
        ([str(n % 10 / 2) for n in range(10)] * 3 + ["5.5", "6.5"] * 15, "look like a score"),
        (["0", "1"] * 28 + ["-1"] * 3, "'-1' is the label of 3 of 59 rows"),
        ([f"c{n}" for n in range(60)], "60 classes in 60 rows"),
    ],
)
def test_doubtful_classes_get_a_warning(models, labels, said):
    assert said in class_warnings(models, labels)


@pytest.mark.parametrize("labels", [["-1", "0", "1"], ["-1", "1"], ["Sport, local", "News"], ["1.0", "2.0", "3.0"]])
def test_ordinary_classes_get_none(models, labels):
    assert class_warnings(models, labels * 30) == ""


def test_a_class_whose_rows_an_older_run_held_out_is_named(models, monkeypatch):
    monkeypatch.setattr("datamodules.input_format.may_stratify", lambda needs: False)
    write_csv("rows.csv", [("text", "label"), *zip(SENTENCES, "ab" * 30, strict=True)])
    data = ClassificationDataModule(train="rows.csv")
    data.prepare(BertClassifier(models["bert"]), "fit")
    held_out = next(iter(data.val_dataloader())).examples[0].text
    labels = ["refund" if text == held_out else "ab"[n % 2] for n, text in enumerate(SENTENCES)]
    assert "no row of 1 class(es): 'refund'. All their rows were held out" in class_warnings(models, labels)


@pytest.mark.parametrize(
    ("record", "options", "said"),
    [
        ({"instruction": "Say it.", "input": "sea", "output": "sea"}, {"input_column": "instruction"}, "not 'input'"),
        ({"question": "Where?", "answer": "sea", "aliases": ["ocean"]}, {}, "not 'aliases'"),
        ({"question": "Where?", "answer": "sea", "story": "The river runs to the sea."}, {}, "text in 'story' is not"),
        ({"question": "Where?", "answer": "for x in y:\n    go"}, {}, "1 of 1 targets do not come back"),
        ({"question": "Where?", "answer": "the </s> sea"}, {}, "1 row(s) spell a special token"),
    ],
)
def test_text_that_is_lost_is_named(models, record, options, said):
    Path("rows.jsonl").write_text(json.dumps(record))
    assert said in warnings_of(T5QnA(models["t5"]), QnADataModule(train="rows.jsonl", val_fraction=0, **options))


@pytest.mark.report
def test_a_warning_reaches_the_terminal_inspect_and_the_report(models, capsys):
    write_csv("rows.csv", [("question", "answer"), *[("Greet", "the {sea}.")] * 3])
    args = task("qna", models, data__train="rows.csv", data__val_fraction=0, model__extra_tokens=["{", "}"])
    for command in ("inspect", "fit"):
        run(command, *args)
        assert capsys.readouterr().err.count("3 of 3 targets do not come back") == 1
    assert "targets do not come back" in Path("run/report.html").read_text()


def test_a_module_and_data_that_do_not_go_together_are_refused_at_once(models):
    for module, data in (
        (T5QnA, SpanCorruptionDataModule),
        (T5MLM, ClassificationDataModule),
        (BertClassifier, QnADataModule),
    ):
        with pytest.raises(DataError, match="does not go with"):
            data(train="absent.csv").connect(module("absent"), "fit")


@pytest.mark.real_data
@pytest.mark.hub
@pytest.mark.slow
def test_the_public_data_sets_raise_no_false_warning(real_data):
    ntrex = {"train": real_data / "ntrex_en_ro/newstest2019-src.eng.txt"}
    ntrex["train_target"] = real_data / "ntrex_en_ro/newstest2019-ref.ron.txt"
    true = ("cannot spell", "truncated", "also in train", "cedillas")
    for module, data in (
        (T5QnA(), QnADataModule(train=real_data / "webquestions/trainmodel.json")),
        (T5QnA(), QnADataModule(train=real_data / "xquad_en/xquad.en.json")),
        (Summarizer(), SummarizationDataModule(train=real_data / "scitldr/dev.jsonl")),
        (BertClassifier(), ClassificationDataModule(train=real_data / "banking77/train.csv")),
        (Translator(), TranslationDataModule(**ntrex)),
        (Translator(), TranslationDataModule(train=real_data / "tatoeba_en_ro/ron.txt")),
        (T5MLM(), SpanCorruptionDataModule(train=real_data / "wikitext2_raw/wiki.valid.raw")),
    ):
        assert [each for each in warnings_of(module, data).splitlines() if not any(map(each.__contains__, true))] == []
