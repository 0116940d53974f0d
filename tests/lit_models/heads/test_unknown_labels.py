"""A test counts a label that the model does not know as wrong, and says so."""

import json
from pathlib import Path

import pytest
from sklearn.metrics import accuracy_score, f1_score
from sklearn.preprocessing import MultiLabelBinarizer

from datamodules import ClassificationDataModule, DataError
from lit_models import BertClassifier
from lit_runner.report.headlines import headlines
from lit_runner.report.runs import read_run
from tests.support import read_jsonl, record_of, refusal, run, task, trainer, write_csv, write_tags


def table(name, labels):
    rows = [(f"the river {name} {number}", label) for number, label in enumerate(labels)]
    return write_csv(f"{name}.csv", [("text", "label"), *rows])


def fit_and_test(name, models, train, test, **options):
    run("fit", *task(name, models, data__train=train, data__test=test, trainer__max_steps=2, **options))
    records = read_jsonl("run/test_predictions.jsonl")
    targets = [record["target"] for record in records]
    return record_of()["verdicts"]["test"], targets, [record["prediction"] for record in records]


def test_a_new_class(models, capsys):
    labels = ["new"] * 5 + ["a", "a", "b", "newer"]
    verdict, targets, predictions = fit_and_test(
        "classification", models, table("train", "ab" * 6), table("test", labels), folds=2
    )
    assert targets == labels
    assert verdict["scores"]["test_acc"] == pytest.approx(accuracy_score(targets, predictions))
    assert verdict["scores"]["test_f1"] == pytest.approx(f1_score(targets, predictions, average="macro"))
    assert verdict["baseline_scores"]["test_acc"] == pytest.approx(2 / 9)
    assert record_of()["baselines"]["test"]["value"] <= 3 / 9
    low, high = verdict["intervals"]["test_loss"]
    assert 0 < low < verdict["scores"]["test_loss"] < high
    output = capsys.readouterr()
    assert "does not know 'new', 'newer', so 6 label(s) count as wrong" in output.err
    assert "does not know count as wrong" in output.out
    assert json.loads(Path("run/model/config.json").read_text())["id2label"] == {"0": "a", "1": "b"}

    run("inspect", "--config=run/config.yaml")
    assert "only in test, and so always wrong: 'new', 'newer'" in capsys.readouterr().out
    run("test", "--config=run/config.yaml", f"--data.test={table('only', ['new'])}", "--wrong_labels=doubts.jsonl")
    assert "test_acc 0.0000, test_f1 0.0000, test_mcc 0.0000\n" in capsys.readouterr().out
    assert read_jsonl("doubts.jsonl") == []
    assert all("does not know count as wrong" in line.support for line in headlines(read_run("run"))[:2])


def test_a_new_label_in_a_set(models):
    verdict, targets, predictions = fit_and_test(
        "multi-label", models, table("train", ["a|b", "a", "b"] * 5), table("test", ["a|new", "new", "b|new", "a"])
    )
    assert targets == [["a", "new"], ["new"], ["b", "new"], ["a"]]
    encode = MultiLabelBinarizer(classes=["a", "b", "new"]).fit_transform
    for name, average in (("test_f1", "macro"), ("test_micro_f1", "micro")):
        assert verdict["scores"][name] == pytest.approx(f1_score(encode(targets), encode(predictions), average=average))
    assert verdict["scores"]["test_average_precision"] <= 2 / 3
    assert verdict["baseline_scores"]["test_f1"] == pytest.approx(2 / 3 / 3)


def test_a_new_type_of_entity_even_in_a_later_window(models, capsys):
    long_row = ("the river " * 20, "O O " * 18 + "O B-X B-NEW I-NEW")
    test = write_tags("test.jsonl", [("a bank", "O B-NEW"), long_row])
    verdict, targets, _ = fit_and_test(
        "tagging",
        models,
        write_tags("train.jsonl", [(f"the river {n}", "O B-X O") for n in range(10)]),
        test,
        data__max_input_length=16,
    )
    assert targets == [["O", "B-NEW"], long_row[1].split()]
    entities = read_jsonl("run/test_predictions.jsonl")[1]["target_entities"]
    assert [(entity["text"], entity["label"]) for entity in entities] == [("river", "X"), ("the river", "NEW")]
    assert verdict["scores"]["test_recall"] <= 1 / 3
    assert "test_loss" in verdict["intervals"]
    other_scheme = write_tags("other.jsonl", [("a bank", "O NEW-B")])
    assert "'NEW-B' was not seen" in refusal(capsys, "test", "--config=run/config.yaml", f"--data.test={other_scheme}")


def test_training_rows_may_not_have_such_a_class_and_nor_may_a_score_of_ones_own(models):
    class OwnScore(BertClassifier):
        def score(self, batch, outputs):
            return super().score(batch, outputs)

    rows = table("rows", "abc")
    with pytest.raises(DataError, match="'c' was not seen"):
        trainer().fit(BertClassifier(models["bert"], ["a", "b"]), ClassificationDataModule(train=rows, test=rows))
    with pytest.raises(DataError, match="'c' was not seen"):
        trainer().test(OwnScore(models["bert"], ["a", "b"]), ClassificationDataModule(test=rows))
