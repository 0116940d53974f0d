"""A folder is cleared by the list of what lit-text wrote there."""

import os
import shutil
from pathlib import Path

import pytest

from lit_runner.runs.folder import RunFolder
from tests.support import (
    refusal,
    run,
    task,
)

ADDED = (
    "model/NOTES.txt",
    "model/model-v1.safetensors",
    "model/extra.model",
    "wandb/other/run.wandb",
    "samples/a.json",
)
EDITED = {"model/README.md": "model/README.kept.md", "model/code/inference.py": "model/code/inference.kept.py"}


def add_and_edit(names):
    for name in names:
        Path("run", name).parent.mkdir(parents=True, exist_ok=True)
        Path("run", name).write_text(f"my {name}")


@pytest.mark.parametrize(
    "command",
    [
        ("fit", "--config=run/config.yaml", "--trainer.max_epochs=5"),
        ("fit", "--config=run/config.yaml", "--overwrite=true", "--trainer.max_steps=1"),
        ("export", "run", "run/model"),
    ],
    ids=["continued", "overwritten", "exported"],
)
def test_what_the_user_added_stays_and_what_they_edited_is_moved_aside(finished, capsys, command):
    add_and_edit([*ADDED, *EDITED, "checkpoints/step-999.ckpt"])
    capsys.readouterr()
    run(*command)
    said = capsys.readouterr().err
    for name in (*ADDED, "checkpoints/step-999.ckpt"):
        assert Path("run", name).read_text() == f"my {name}"
    for name, kept in EDITED.items():
        assert Path("run", kept).read_text() == f"my {name}" != Path("run", name).read_text()
        assert f"run/{name} has been edited, so it is kept as run/{kept}" in said
    assert said.count("is kept as") == len(EDITED)


def test_corrected_predictions_and_an_edited_config_are_not_lost(finished):
    predict = "predict", finished, "--data.predict=test.csv"
    run(*predict)
    run(*predict)
    assert not list(Path("run").glob("*.kept*"))
    for kept in ("kept", "kept-2"):
        Path("run/predictions.jsonl").write_text(f"corrected for {kept}")
        run(*predict)
        assert Path(f"run/predictions.{kept}.jsonl").read_text() == f"corrected for {kept}"
    with open("run/config.yaml", "a") as file:
        file.write("# My note.\n")
    run("fit", finished, "--overwrite=true", "--trainer.max_steps=1")
    assert "My note" in Path("run/config.kept.yaml").read_text()
    assert not Path("run/predictions.jsonl").exists()


def test_in_a_stored_folder_only_the_exact_names_are_ours(finished):
    for folder in ("run", "run/model"):
        os.remove(f"{folder}/.lit-text-files")
    for package in ("lit_models", "datamodules"):  # Such a folder had all its code in one file.
        shutil.rmtree(f"run/model/code/{package}")
    add_and_edit(ADDED)
    run("fit", finished, "--overwrite=true", "--trainer.max_steps=1")
    assert all(Path("run", name).read_text() == f"my {name}" for name in ADDED)
    assert sorted(os.listdir("run/checkpoints")) == ["best.ckpt", "last.ckpt"]
    assert not list(Path("run").rglob("*.kept*"))


def test_a_model_folder_that_is_a_link_is_written_through(finished):
    shutil.move("run/model", "elsewhere")
    os.symlink("../elsewhere", "run/model")
    for steps in (1, 2):
        before = Path("elsewhere/model.safetensors").read_bytes()
        run("fit", finished, "--overwrite=true", f"--trainer.max_steps={steps}")
        assert Path("run/model").is_symlink()
        assert Path("elsewhere/model.safetensors").read_bytes() != before


def test_a_second_live_run_is_refused(models, capsys):
    with RunFolder(Path("run")).claimed():
        assert "Another run is live" in refusal(capsys, "fit", *task("qna", models, overwrite=True))
