"""Each score, picture and prediction file belongs to named weights and named data."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from lit_models.loading.checkpoints import weights_id
from lit_runner.report.runs import read_run
from tests.support import checkpoint, contents, read_jsonl, refusal, run, sample_part, task


def record():
    return json.loads(Path("run/run.json").read_text())


def seven_rows():
    Path("other.csv").write_text("".join(Path("test.csv").read_text().splitlines(keepends=True)[:8]))
    return "other.csv"


def test_a_later_test_adds_to_the_runs_own(finished, capsys):
    own = read_jsonl("run/test_predictions.jsonl")
    scores = record()["test_scores"]
    run("test", finished, f"--data.test={seven_rows()}")
    assert len(read_jsonl("run/test_predictions.jsonl")) == 7
    run("test", finished, "--ckpt_path=run/checkpoints/step-4.ckpt")
    capsys.readouterr()
    run("fit", finished)
    cited = re.search(r"Predictions: (\S+)", capsys.readouterr().out)[1]
    assert read_jsonl(cited) == own
    assert record()["test_scores"] == scores

    report = read_run("run")
    assert [(later.step, Path(later.data).name) for later in report.later] == [
        (4, "test.csv"),
        (record()["best"]["step"], "other.csv"),
    ]
    assert report.later[0].weights == weights_id("run/checkpoints/step-4.ckpt") != record()["best_weights"]
    assert [(each.split, each.verdict.examples) for each in report.evaluations[:2]] == [("test", 12), ("later test", 7)]
    last_row = read_jsonl("run/metrics.jsonl")[-1]
    assert (last_row["command"], last_row["weights"], Path(last_row["data"]).name) == (
        "test",
        report.later[0].weights,
        "test.csv",
    )


def test_a_later_validation_leaves_the_curves_and_pictures_of_the_run(models):
    run("fit", *task("mlm", models, trainer__max_steps=2))
    pictures = contents("run/specialization")
    curves = {name: values.tolist() for name, (_, values) in read_run("run").curves.items()}
    run("validate", "--config=run/config.yaml", f"--data.val={sample_part('mlm', 'train')}")
    run("validate", "--config=run/config.yaml", "--data.noise_density=0.4")
    assert pictures.items() < contents("run/specialization").items()
    report = read_run("run")
    assert {name: values.tolist() for name, (_, values) in report.curves.items()} == curves
    assert [later.changes for later in report.later] == [["--data.noise_density from 0.15 to 0.4"], []]


def test_a_rewind_leaves_nothing_of_the_abandoned_steps_in_the_results(finished, capsys):
    run("predict", finished, "--data.predict=test.csv")
    earlier = read_jsonl("run/predictions.jsonl")
    assert record()["best"]["step"] > 8
    capsys.readouterr()
    run("fit", finished, "--ckpt_path=run/checkpoints/step-4.ckpt", "--trainer.max_epochs=1")
    assert record()["best"]["step"] == checkpoint("run", "best")["global_step"] == 8
    assert "steps: 8\n" in Path("run/model/README.md").read_text()
    assert record()["verdicts"]["test"]["step"] == 8
    assert sorted(path.name for path in Path("run/samples").glob("step-*.json")) == ["step-8.json"]

    moved = re.search(r"run/predictions.jsonl was made with other weights.* now (\S+)\.", capsys.readouterr().err)[1]
    assert read_jsonl(moved) == earlier
    assert not Path("run/predictions.jsonl").exists()


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_model_folder_of_another_step_is_made_again(finished, is_stored):
    best = Path("run/model/model.safetensors").read_bytes()
    run("export", "run/checkpoints/step-4.ckpt", "early")
    shutil.rmtree("run/model")
    os.rename("early", "run/model")
    if is_stored:
        Path("run/run.json").write_text(json.dumps(record() | {"model_hashes": {}}))
    run("fit", finished)
    assert Path("run/model/model.safetensors").read_bytes() == best


def test_the_model_folder_follows_the_options_that_change_its_answers(models):
    args = task("multi-label", models, trainer__max_steps=1)
    run("fit", *args, "--model.threshold=0.3")
    run("fit", *args, "--model.threshold=0.9")
    run("export", "run", "again")
    for folder in ("run/model", "again"):
        assert json.loads(Path(folder, "lit_text.json").read_text())["threshold"] == 0.9
        assert "before a change of model.threshold" in Path(folder, "README.md").read_text()


@pytest.mark.parametrize(
    "flag", ["--trainer.check_val_every_n_epoch=0", "--trainer.val_check_interval=0", "--trainer.max_time=00:00:00:00"]
)
def test_an_interval_of_zero_is_refused(models, capsys, flag):
    assert flag.partition("=")[0] in refusal(capsys, "fit", *task("classification", models), flag)
