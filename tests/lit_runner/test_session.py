import os
import shutil
from pathlib import Path

import pytest
import yaml

from lit_runner.hardware import precision
from tests.support import (
    run,
    sample_part,
    task,
)


@pytest.mark.parametrize(("native", "expected"), [(True, "bf16-mixed"), (False, "32-true")])
def test_the_precision_follows_the_hardware(models, monkeypatch, native, expected):
    monkeypatch.setattr(precision, "has_native_bf16", lambda _: native)
    run("fit", *task("mlm", models, trainer__precision=..., trainer__max_steps=1))
    assert yaml.safe_load(Path("run/config.yaml").read_text())["trainer"]["precision"] == expected


def test_the_default_folder_follows_what_defines_the_run(models, capsys):
    train = shutil.copy(sample_part("qna", "train"), "train.csv")
    args = task("qna", models, run_dir=..., data__train=train, trainer__max_steps=1)
    run("fit", *args)
    run("fit", *args, "--trainer.max_steps=2", "--data.packing=false")
    run("test", *args, "--data.test=train.csv")
    (folder,) = os.listdir("runs")
    assert folder.startswith("qna-")
    assert "Using step" in capsys.readouterr().err
    run("fit", *args, "--model.lr=0.1")
    Path(train).write_text(Path(train).read_text().replace("capital", "city"))
    run("fit", *args)
    assert len(os.listdir("runs")) == 3
