"""Rows that are also in the training data: each score gets a twin without them, which leads."""

import csv
import json
import os
from pathlib import Path

import pytest

from datamodules import ClassificationDataModule
from datamodules.loaded_splits import LoadedSplits
from lit_models import BertClassifier
from tests.datamodules.helpers import (
    HEADER,
    QUESTIONS,
)
from tests.support import (
    Interrupt,
    checkpoint,
    exit_status,
    logged,
    read_jsonl,
    run,
    sample_part,
    slow_but,
    task,
    trainer,
    with_callback,
    write_csv,
)


def record(run_dir="run"):
    return json.loads(Path(run_dir, "run.json").read_text())


def with_repeats(name):
    """Returns a file of the task's validation rows, and one that has 5 training rows after them."""
    clean = sample_part(name, "val")
    mixed = Path(f"mixed{clean.suffix}")
    mixed.write_text(clean.read_text() + "".join(sample_part(name, "train").read_text().splitlines(keepends=True)[1:6]))
    return clean, mixed


@pytest.mark.parametrize(
    "name", [each for each in slow_but("classification", "multi-label", "qna") if "mlm" not in str(each)]
)
def test_each_twin_is_the_score_of_the_other_rows_and_picks_the_best(models, name, capsys):
    clean, mixed = with_repeats(name)
    sources = {"data__train": sample_part(name, "train"), "trainer__max_epochs": 1}
    run("fit", *task(name, models, data__val=clean, data__test=clean, run_dir="clean", **sources))
    capsys.readouterr()
    run("fit", *task(name, models, data__val=mixed, data__test=mixed, **sources))
    expected = record("clean")
    assert record()["best"]["metric"] == expected["best"]["metric"].removesuffix("_unseen") + "_unseen"
    assert record()["best"]["value"] == pytest.approx(expected["best"]["value"], abs=1e-4)
    for score in expected["test_scores"]:
        if not score.endswith(("_unseen", "_threshold")):
            of_unseen = expected["test_scores"].get(f"{score}_unseen", expected["test_scores"][score])
            assert record()["test_scores"][f"{score}_unseen"] == pytest.approx(of_unseen, abs=1e-4)
    assert record()["test_scores"]["test_loss"] != pytest.approx(record()["test_scores"]["test_loss_unseen"])
    for chosen in ("temperature", "threshold"):
        ours, theirs = (checkpoint(folder)["lit_text"]["task"].get(chosen, 1) for folder in ("run", "clean"))
        assert ours == pytest.approx(theirs, rel=1e-2)
    headline = capsys.readouterr().out.splitlines()[1 + len(record()["diagnosis"])]
    assert headline.split()[0].removesuffix(":").endswith("_unseen")  # A part's score has its value after its name.
    rows = "that are new to the model" if name == "extractive-qa" else "that are not in the training data"
    assert ": 95% interval" in headline and rows in headline


@pytest.mark.parametrize("has_kept_inputs", [True, False])
def test_a_later_test_knows_the_training_rows(finished, has_kept_inputs, capsys):
    rows = list(csv.reader(Path("train.csv").read_text().splitlines()))
    write_csv("again.csv", [rows[0], *((text.upper(), label) for text, label in rows[1:])])
    os.remove("train.csv" if has_kept_inputs else "run/training-inputs.npz")
    run("test", finished, "--data.test=again.csv")
    assert "on the 8 examples that are not in the training data" in capsys.readouterr().out
    best = record()["best"]
    assert read_jsonl("run/metrics.jsonl")[-1]["test_acc_unseen"] == pytest.approx(best["value"])


def test_a_stored_run_without_its_training_file_says_that_it_cannot_tell(finished, capsys):
    os.remove("run/training-inputs.npz")
    os.remove("train.csv")
    run("test", finished)
    assert "these scores may count some of them" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["classification", "mlm"])
def test_a_score_of_the_training_set_is_labelled_so(models, name, capsys):
    train = sample_part(name, "train")
    run("fit", *task(name, models, data__train=train, data__val=train, trainer__max_steps=1))
    assert "this is a score of the training set" in capsys.readouterr().out
    assert not any("unseen" in key for key in logged("run")[-1])
    assert "a score of the training set" in Path("run/model/README.md").read_text()


def test_a_run_that_began_without_twins_goes_on_by_the_whole_score(models, monkeypatch):
    args = task("classification", models, data__train=sample_part("classification", "train"))
    args.append(f"--data.val={with_repeats('classification')[1]}")
    with monkeypatch.context() as older:
        older.setattr(LoadedSplits, "examples_to_score", lambda self, name: self[name].examples)
        assert exit_status("fit", *args, with_callback(Interrupt, step=12)) == 143
    run("fit", *args)
    assert list(logged("run", "eval_acc_unseen")) == [20]
    assert record()["best"]["metric"] == "eval_acc"


def test_a_script_gets_the_twins_of_a_model_that_it_has_loaded(finished):
    model = BertClassifier.load_from_checkpoint("run/checkpoints/best.ckpt")
    (scores,) = trainer().test(model, ClassificationDataModule(train="train.csv", test="train.csv"), verbose=False)
    assert model.verdict.seen == 32
    assert scores["test_acc_unseen"] == pytest.approx(record()["best"]["value"])


def test_rows_shared_with_train_are_counted(qna):
    write_csv("val.csv", [HEADER, QUESTIONS[0], QUESTIONS[0], QUESTIONS[9], ["A new one?", "yes"]])
    assert "val: 3 of 4 rows have an input that is also in train." in qna(val="val.csv").warnings
