"""The command that began a run finds its folder, also if a release that chose nothing began it."""

import json
from pathlib import Path

import pytest

from lit_runner.choosing.default_folder import default_run_dir
from lit_runner.cli import TextCLI

RELEASED = {
    "qna": "qna-5f7851fd",
    "mlm": "mlm-4e99f6d6",
    "classification": "classification-6853f34f",
    "translation": "translation-f0ea9ac0",
    "regression": "regression-e16c993d",
    "multi-label": "multi-label-576307b7",
    "tagging": "tagging-b5f2769b",
    "bert-mlm": "bert-mlm-fc022657",
    "summarization": "summarization-874c1fd1",
    "classification --model.lr=1e-4": "classification-5209f8a7",
    "qna --model.lr=3e-4 --trainer.max_steps=5": "qna-a1bf3da9",
    "recipes/classification-bert-base --data.train=sample:classification": "classification-bert-base-cb00123e",
}
"""The folders that 0.2.0 gives these commands."""


def folder_of(command, **options):
    return default_run_dir(TextCLI("fit", ["--config", *command.split()]), **options)


def stopped_run(name, **record):
    folder = Path("runs", name)
    (folder / "checkpoints").mkdir(parents=True)
    (folder / "checkpoints/last.ckpt").touch()
    (folder / "run.json").write_text(json.dumps({"id": "a", "format": 1, **record}))
    return folder


@pytest.mark.parametrize(("command", "name"), RELEASED.items())
def test_a_released_runs_folder_is_found(command, name):
    former = stopped_run(name)
    assert folder_of(command) == former


def test_starting_anew_leaves_that_run_alone_and_is_found_from_then_on():
    former = stopped_run(RELEASED["classification"])
    new = folder_of("classification", starts_anew=True)
    assert new != former
    stopped_run(new.name, reasons=[])
    assert folder_of("classification") == new


def test_an_option_at_its_constructors_default_makes_another_run_and_a_length_does_not():
    assert folder_of("classification --model.lr=1e-4") != folder_of("classification")
    assert folder_of("qna --model.lr=1e-4 --trainer.max_epochs=9") == folder_of("qna --model.lr=1e-4")
