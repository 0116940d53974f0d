import shlex
import sys
from pathlib import Path

import pytest

from lit_runner import next_command
from tests.support import read_jsonl, run, sample_part, task


def suggested(capsys):
    *_, purpose, command = capsys.readouterr().err.splitlines()
    assert purpose.startswith("Next, ")
    program, *args = shlex.split(command)
    assert program == "lit-text"
    return args


@pytest.mark.parametrize(
    ("python", "script", "expected"),
    [
        ("python3", "run.py", "python3 run.py"),
        (".venv/bin/python", "my code/run.py", ".venv/bin/python 'my code/run.py'"),
        ("python", "{cwd}/bin/lit-text", "lit-text"),
        ("python", "other/lit-text", "other/lit-text"),
        ("python", "train.py", "lit-text"),
    ],
)
def test_the_program_is_named_as_it_was_started(monkeypatch, python, script, expected):
    Path("bin").mkdir()
    Path("bin/lit-text").touch(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").absolute()))
    script = script.format(cwd=Path.cwd())
    monkeypatch.setattr(sys, "argv", [script, "fit"])
    monkeypatch.setattr(sys, "orig_argv", [python, script, "fit"])
    assert next_command.program() == expected


def test_a_table_is_to_be_filled_in_and_no_file_is_replaced(models, capsys):
    folder = "Ann's $run; 2"
    Path("predictions.xlsx").touch()
    for _ in ("trains", "has finished"):
        run("fit", *task("classification", models, run_dir=folder, trainer__max_steps=1))
        assert suggested(capsys) == [
            "predict", "--config", f"{folder}/config.yaml", "--data.predict", "FILE",
            "--output", "predictions-2.xlsx", "--data.keep_columns", "all",
        ]  # fmt: skip
    run("test", "--config", folder, "--data.test", sample_part("classification", "val"))
    run(*suggested(capsys))
    assert Path(folder, "report.html").exists()


def test_without_a_table_the_suggested_predict_writes_into_the_run_folder(models, capsys):
    Path("labelled.txt").write_text("".join(f"__label__{'ab'[n % 2]} the river {n}\n" for n in range(20)))
    run("fit", *task("classification", models, data__train="labelled.txt", trainer__max_steps=1))
    Path("FILE").write_text("the river\nthe sea\n")
    run(*suggested(capsys))
    assert len(read_jsonl("run/predictions.jsonl")) == 2


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("bert-mlm", {}, "fit --config TASK --model.pretrained run/model --data.train FILE"),
        ("regression", {"data__train": "sample:regression"}, "fit --config regression --data.train FILE"),
        ("mixture", {}, "predict --config run/config.yaml --data.part trivia --data.predict FILE"),
    ],
)
def test_other_runs_lead_to_other_commands(models, capsys, name, options, expected):
    run("fit", *task(name, models, trainer__max_steps=1, **options))
    assert shlex.join(suggested(capsys)).startswith(expected)


def test_a_trial_and_a_sagemaker_job_suggest_nothing(models, capsys, monkeypatch):
    run("fit", *task("classification", models, trainer__fast_dev_run=True))
    monkeypatch.setenv("SM_HPS", "{}")
    run("fit", *task("classification", models, trainer__max_steps=1))
    assert "Next" not in capsys.readouterr().err
