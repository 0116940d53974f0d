"""The files that `test` and `predict` refuse to write."""

import os
import shutil
from pathlib import Path

import pytest

from lit_runner.runs import outputs
from tests.support import contents, refusal, run


def test_the_sources_that_the_run_began_with_are_guarded_when_a_flag_names_others(finished, capsys):
    shutil.copy("test.csv", "other.csv")
    assert "--data.test reads it" in refusal(capsys, "test", finished, "--data.test=other.csv", "--output=test.csv")


def test_an_output_does_not_become_part_of_a_source(finished, capsys):
    os.mkdir("data")
    for name in ("train.csv", "test.csv"):
        shutil.copy(name, "data")
    test = "test", finished, "--data.test=data"
    assert "would become part of the input" in refusal(capsys, *test, "--output=data/test_predictions.csv")
    run(*test, "--output=data/answers.csv")  # Beside files that are named for their splits, this one is not read.


@pytest.mark.parametrize(
    "flags",
    [
        ("--config=classification", "--ckpt_path=run/checkpoints/best.ckpt"),
        ("--config=run/config.yaml", "--model.pretrained=run/model"),
    ],
    ids=["checkpoint", "config"],
)
def test_a_linked_file_of_the_run_that_a_command_reads_is_guarded_from_another_folder(finished, capsys, flags):
    shutil.move("run/checkpoints", "big")
    os.symlink("../big", "run/checkpoints")
    before = contents("big")
    predict = "predict", *flags, "--run_dir=other", "--data.predict=test.csv"
    assert "belongs to the run" in refusal(capsys, *predict, "--output=big/last.ckpt")
    assert contents("big") == before


def test_a_file_beside_the_splits_is_an_input_only_where_it_is_read(finished, capsys):
    os.mkdir("data")
    for name in ("train.csv", "test.csv"):
        shutil.copy(name, "data")
    predict = "predict", finished, "--data.predict=data"
    run(*predict, "--output=data/answers.csv")
    run(*predict, "--output=data/answers.csv")
    assert outputs.Input("--data.train", "data").includes(Path("data/labels.txt"))
    os.remove("data/test.csv")  # The file of no split now takes its place.
    assert "--data.predict reads it" in refusal(capsys, *predict, "--output=data/answers.csv")
