import json
from pathlib import Path

import pytest
import torch

import lit_runner
from lit_models import TextModule
from tests.lit_runner.studies.helpers import TRAINED, Stop, assert_same_study, study, weights_in
from tests.support import (
    TASKS,
    Crash,
    Interrupt,
    checkpoint,
    chosen,
    close_to,
    contents,
    exit_status,
    left_open,
    read_jsonl,
    record_of,
    refusal,
    run,
    slow,
    with_callback,
    write_csv,
)
from tests.wandb_file import OfflineRun

_QUICK = ("classification", "tagging", "multi-label", "qna")
_WITH_LABELS = [name if name in _QUICK else slow(name) for name in TASKS if not name.endswith(("mlm", "mixture"))]


def tickets(count=30):
    """Each of ten customers has one label, and writes on every tenth day."""
    rows = [(f"ticket {n} about my card", "ab"[n % 2], f"c{n % 10}", f"2024-01-{n + 1:02}") for n in range(count)]
    return write_csv("tickets.csv", [("text", "label", "customer", "day"), *rows])


@pytest.mark.parametrize("name", _WITH_LABELS)
def test_each_row_is_predicted_once_and_the_saved_model_is_that_of_all_rows(models, capsys, name):
    run("fit", *study(name, models, folds=2))
    record = record_of()
    predictions = read_jsonl("run/cv_predictions.jsonl")
    assert len(predictions) == 40
    assert record["examples"]["train"] == 40 or name == "extractive-qa"  # That trains on windows.
    assert {prediction["fold"] for prediction in predictions} == {1, 2}
    low, high = record["cross_validation"]["interval"]
    assert low <= record["cross_validation"]["value"] == record["best"]["value"] <= high
    assert weights_in("run") == ["checkpoints/best.ckpt", "checkpoints/last.ckpt"]

    run("fit", *study(name, models, data__val_fraction=0, run_dir="all"))
    torch.testing.assert_close(checkpoint("run", "best")["state_dict"], checkpoint("all")["state_dict"], rtol=0, atol=0)
    capsys.readouterr()
    run("validate", "--config=run/config.yaml")
    assert f"{record['best']['metric']} {record['best']['value']:.4f}" in capsys.readouterr().out


@pytest.mark.report
def test_the_score_the_temperature_and_the_wrong_labels_come_from_the_folds(models):
    run("fit", *study("classification", models, folds=3))
    predictions = read_jsonl("run/cv_predictions.jsonl")
    right = [prediction["prediction"] == prediction["target"] for prediction in predictions]
    assert record_of()["cross_validation"]["value"] == pytest.approx(sum(right) / 40)
    assert TextModule.load_from_checkpoint("run/checkpoints/best.ckpt").head.temperature != 1
    assert "Cross-validated eval_acc" in Path("run/report.html").read_text()
    run("validate", "--config=run/config.yaml", "--wrong_labels=wrong.jsonl")
    mistakes = {prediction["input"] for prediction, is_right in zip(predictions, right, strict=True) if not is_right}
    assert {row["input"] for row in read_jsonl("wrong.jsonl")} <= mistakes


def test_a_group_is_in_one_fold_and_folds_in_time_train_only_on_the_past(models):
    args = study("classification", models, data__train=tickets(), folds=2)
    run("fit", *args, "--data.group_column=customer")
    assert (
        len({(int(row["input"].split()[1]) % 10, row["fold"]) for row in read_jsonl("run/cv_predictions.jsonl")}) == 10
    )
    assert record_of()["verdicts"]["val"]["groups"] == 10

    run("fit", *args, "--data.time_column=day", "--run_dir=timed")
    folds = {int(row["input"].split()[1]): row["fold"] for row in read_jsonl("timed/cv_predictions.jsonl")}
    assert folds == dict.fromkeys(range(10, 20), 1) | dict.fromkeys(range(20, 30), 2)
    sizes = [record_of(folder)["examples"]["train"] for folder in ("timed/folds/fold-1", "timed/folds/fold-2", "timed")]
    assert sizes == [10, 20, 30]


def test_folds_are_the_default_for_few_rows_and_a_class_of_one_row_reaches_the_model(models, capsys):
    rows = [("text", "label"), *((f"my card {n}", "ab"[n % 2]) for n in range(14)), ("a loan", "rare")]
    args = left_open("classification", models, data__train=write_csv("few.csv", rows), trainer__max_steps=2, folds=...)
    run("fit", *args)
    assert chosen()["folds"] == 5
    assert "--folds 0 is about 5 times as fast" in capsys.readouterr().err
    assert "rare" in json.loads(Path("run/model/config.json").read_text())["label2id"]
    assert len(read_jsonl("run/cv_predictions.jsonl")) == 15


@pytest.mark.parametrize("flag", ["--folds=0", "--data.val_fraction=0.2", "--data.val=tickets.csv"])
def test_validation_that_is_given_means_one_run(models, capsys, flag):
    args = left_open("classification", models, data__train=tickets(), folds=...)
    run("inspect", *args)
    assert "--folds 5" in capsys.readouterr().out
    run("inspect", *args, flag)
    assert "--folds 5" not in capsys.readouterr().out


@pytest.mark.parametrize("url", [False, True])
def test_a_study_that_is_killed_again_and_again_ends_as_an_unbroken_one(models, url):
    args = ["fit", *study("classification", models, folds=2, checkpoint__every_n_steps=1), with_callback(Stop)]
    run(*args, "--run_dir=unbroken")
    steps = [(folder.replace("unbroken", "run"), step) for folder, step in TRAINED[-11:]]
    TRAINED.clear()
    run_dir = f"local://{Path.cwd()}/run" if url else "run"
    for number, stop in enumerate([("fold-1", 3), ("fold-1", "end"), ("fold-2", 0), ("run", 3), ("run", "end")]):
        Stop.at = stop
        with pytest.raises(Crash):
            run(*args, f"--run_dir={run_dir}", f"--data.cache_dir=machine-{number}")
    run(*args, f"--run_dir={run_dir}")
    assert_same_study("run", "unbroken")
    assert steps == TRAINED


def test_a_signal_says_which_fold_it_has_stopped_and_other_settings_are_then_refused(models, capsys):
    args = ["fit", *study("classification", models, data__train=tickets(), folds=2)]
    assert exit_status(*args, with_callback(Interrupt, step=1)) == 143
    assert "Stopped by SIGTERM in fold 1 of 2; step 1 is saved" in capsys.readouterr().err
    before = contents("run")
    assert "--model.lr from 0.003 to 0.1" in refusal(capsys, *args, "--model.lr=0.1")
    assert "--folds from 2 to 3" in refusal(capsys, *args, "--folds=3")
    tickets(count=28)
    assert "the data has changed since the study began" in refusal(capsys, *args)
    assert contents("run") == before
    run(*args, "--folds=0", "--overwrite=true")
    assert not Path("run/folds").exists()


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("classification", ["--folds=1"], "at least 2"),
        ("classification", ["--folds=11", "--data.group_column=customer"], "10 group(s), which are too few"),
        ("classification", ["--data.val_fraction=0.2"], "cannot go with --data.val_fraction"),
        ("classification", ["--data.val=tickets.csv"], "Leave out one of them"),
        ("classification", ["--checkpoint.patience=2"], "cannot go with --checkpoint.patience"),
        ("mlm", [], "give --seeds"),
    ],
)
def test_folds_that_cannot_be_are_refused_before_anything_is_written(models, capsys, name, flags, message):
    args = study(name, models, data__train=tickets(), folds=2)
    assert message in refusal(capsys, "fit", *args, *flags)
    assert not Path("run").exists()


def test_the_runs_of_a_study_are_one_group_in_wandb(models, offline_wandb):
    run("fit", *study("classification", models, folds=2))
    starts = [OfflineRun(Path(folder)).starts[0] for folder in ("run", "run/folds/fold-1", "run/folds/fold-2")]
    assert {start.run_group for start in starts} == {f"run-{record_of()['id']}"}
    assert len({start.run_id for start in starts}) == 3
    assert OfflineRun(Path("run")).summary["eval_acc"] == pytest.approx(record_of()["best"]["value"])


@pytest.mark.parametrize("name", ["classification", slow("regression")])
def test_an_export_is_checked_against_the_original_on_the_training_rows(models, capsys, name):
    run("fit", *study(name, models, folds=2))
    capsys.readouterr()
    run("export", "run", "engine", "--format=onnx")
    notes = capsys.readouterr().err
    assert "scored against the original's predictions" in notes
    assert "also in train" not in notes
    assert notes.endswith("lit-text serve engine\n")
    texts = ["my card has not come", "I love it"]
    ours, theirs = (lit_runner.load(folder).predict(texts) for folder in ("engine", "run/model"))
    assert ours == close_to(theirs, 1e-3)


def test_the_library_gives_the_same_study_and_leaves_the_random_state(models):
    args = study("classification", models, folds=2)
    run("fit", *args, "--run_dir=command")
    state = torch.get_rng_state()
    record = lit_runner.fit("classification", dict(flag.removeprefix("--").split("=", 1) for flag in args[2:]))
    assert torch.equal(state, torch.get_rng_state())
    assert record.cross_validation == record_of("command")["cross_validation"]
    with pytest.raises(ValueError, match="lrr"):
        lit_runner.fit("classification", {"model.lrr": 0.1})
