"""Every command that writes, aimed at each file of a run and at the user's own."""

import os
import shutil
from pathlib import Path

import pytest

from datamodules.sources.run_files import without_results
from lit_runner.errors import UsageError
from lit_runner.runs import outputs
from lit_runner.runs.folder import PREDICTIONS, RunFolder
from tests.support import contents, exit_status, read_jsonl, refusal, run, sample_part, task


def files_of_the_run():
    return sorted(str(path) for path in Path("run").rglob("*") if path.is_file())


def commands_that_write(config, target):
    return [
        ("predict", config, "--data.predict=test.csv", f"--output={target}"),
        ("test", config, f"--output={target}"),
        ("test", config, f"--wrong_labels={target}"),
        ("report", "run", f"--output={target}"),
        ("export", "run/checkpoints/step-4.ckpt", target),
        ("tokenizer", "train.csv", "--family=bert", "--vocab_size=200", f"--out={target}"),
    ]


@pytest.mark.parametrize(
    "target", ["train.csv", "link.csv", "run/checkpoints/best.ckpt", "run/model/config.json", "run/model", "run"]
)
def test_no_command_writes_over_a_source_or_the_run(finished, capsys, target):
    Path("link.csv").symlink_to("train.csv")
    before = contents(".")
    for command in commands_that_write(finished, target):
        assert target in refusal(capsys, *command) or target == "link.csv", command
    assert contents(".") == before


def test_each_file_of_a_run_is_guarded_but_for_the_one_that_the_output_is(finished):
    run("predict", finished, "--data.predict=test.csv")
    run("test", finished, "--data.test=train.csv")
    for name in files_of_the_run():
        if name == "run/predictions.jsonl":
            outputs.check_file(Path(name), "--output", [], allowed=[PREDICTIONS])
            continue
        with pytest.raises(UsageError, match="belongs to"):
            outputs.check_file(Path(name), "--output", [], allowed=[PREDICTIONS], run=RunFolder(Path("run")))
    outputs.check_file(Path("run/mine.csv"), "--output", [])
    assert without_results([name for name in files_of_the_run() if "/." not in name], ".") == []


def test_a_run_folder_inside_its_source_is_no_data(models, capsys):
    os.mkdir("data")
    shutil.copy(sample_part("classification", "train"), "data/rows.csv")
    args = task("classification", models, data__train="data", run_dir="data/run", data__cache_dir="data/cache")
    run("fit", *args, "--trainer.max_steps=1")
    run("fit", *args, "--trainer.max_steps=2")
    assert "Continuing from step 1" in capsys.readouterr().err


def test_a_run_does_not_write_where_its_data_is(finished, models, capsys):
    os.mkdir("samples")
    shutil.copy("test.csv", "samples/test.json")
    args = task("classification", models, data__test="samples/test.json", run_dir=".")
    assert "the run writes a file of that name" in refusal(capsys, "fit", *args)
    run("predict", finished, "--data.predict=train.csv")
    before = contents(".")
    again = "--overwrite=true", "--data.train=run/predictions.jsonl"
    assert "Copy it elsewhere" in refusal(capsys, "fit", finished, *again)
    assert contents(".") == before


def test_a_folder_or_a_read_only_file_is_no_output(finished, capsys):
    predict = "predict", finished, "--data.predict=test.csv"
    assert "is a folder" in refusal(capsys, *predict, "--output=new/")
    assert "is a folder" in refusal(capsys, "report", "run", "--output=.")
    Path("locked.jsonl").touch(0o444)
    assert "read-only" in refusal(capsys, *predict, "--output=locked.jsonl")
    Path("notes.txt").write_text("mine")
    assert "no HTML file" in refusal(capsys, "report", "run", "--output=notes.txt")


def full_disk(*args, **kwargs):
    raise Exception("No space left on device (os error 28)")  # As the libraries that are written in Rust say it.


@pytest.mark.parametrize(
    ("writer", "command"),
    [
        (
            "lit_models.loading.vocabulary.write_files",
            ("predict", "--config=run/config.yaml", "--data.predict=test.csv"),
        ),
        ("lit_models.loading.vocabulary.to_files", ("export", "run", "out.tar.gz")),
        ("lit_models.loading.vocabulary.to_files", ("tokenizer", "train.csv", "--family=bert", "--out=words")),
    ],
)
def test_a_full_disk_is_one_line(finished, capsys, monkeypatch, writer, command):
    monkeypatch.setattr(writer, full_disk)
    before = contents(".")
    assert exit_status(*command) == 1
    assert "error: No space left on device" in capsys.readouterr().err
    assert contents(".") == before


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_predictions_that_fill_the_disk_leave_the_earlier_ones(finished, capsys, monkeypatch):
    predict = "predict", finished, "--data.predict=train.csv"
    run(*predict)
    earlier = read_jsonl("run/predictions.jsonl")
    monkeypatch.setattr("tempfile.TemporaryFile", lambda dir: open("/dev/full", "r+b", buffering=200))  # noqa: SIM115
    assert exit_status(*predict) == 1
    assert "Cannot write run/predictions.jsonl: No space left" in capsys.readouterr().err
    assert read_jsonl("run/predictions.jsonl") == earlier


@pytest.mark.parametrize("source", ["*/predictions.jsonl", "linked"])
def test_an_overwrite_spares_a_run_file_that_a_glob_or_a_link_makes_data(finished, capsys, source):
    run("predict", finished, "--data.predict=train.csv")
    os.mkdir("linked")
    os.symlink("../run/predictions.jsonl", "linked/rows.jsonl")
    before = contents(".")
    columns = "--data.input_column=input", "--data.target_column=target", "--data.val=null", "--data.test=null"
    message = refusal(capsys, "fit", finished, "--overwrite=true", f"--data.train={source}", *columns)
    assert "--data.train reads run/predictions.jsonl" in message
    assert contents(".") == before


def test_a_new_run_does_not_write_into_its_own_glob(finished):
    sources = [outputs.Input("--data.train", "*/test_predictions.jsonl")]
    with pytest.raises(UsageError, match="the run writes a file of that name"):
        outputs.require_inputs_apart(RunFolder(Path("new")), sources)
    outputs.require_inputs_apart(RunFolder(Path("deeper/new")), sources)


def test_of_a_pretrained_folder_only_the_models_files_are_guarded(models, capsys):
    shutil.copytree(models["bert"], "base")
    test_file = sample_part("classification", "val")
    options = {"model__pretrained": "base", "run_dir": "base/ft", "data__test": test_file, "trainer__max_steps": 1}
    run("fit", *task("classification", models, **options))
    config = "--config=base/ft/config.yaml"
    run("test", config)
    run("report", "base/ft")
    Path("base/out.jsonl").write_text("earlier")
    run("test", config, "--output=base/out.jsonl")
    base = outputs.Input("--model.pretrained", "base")
    assert all(base.includes(Path("base", name)) for name in os.listdir(models["bert"]))
    assert "--model.pretrained reads it" in refusal(capsys, "test", config, "--output=base/config.json")


def test_a_run_trains_on_the_corrections_that_it_has_moved_aside(finished):
    run("predict", finished, "--data.predict=train.csv")
    os.rename("run/predictions.jsonl", "run/predictions.kept.jsonl")
    corrections = Path("run/predictions.kept.jsonl").read_bytes()
    columns = "--data.input_column=input", "--data.target_column=target", "--data.val=null", "--data.test=null"
    run(
        "fit",
        finished,
        "--overwrite=true",
        "--data.train=run/predictions.kept.jsonl",
        *columns,
        "--trainer.max_steps=1",
    )
    assert Path("run/predictions.kept.jsonl").read_bytes() == corrections
