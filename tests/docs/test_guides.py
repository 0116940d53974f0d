"""The code in the guides runs."""

import json
import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest
import torch

import lit_runner
from lit_runner.deploy.server import Limits, build_app
from tests.docs.pages import Reader, blocks
from tests.support import (
    Interrupt,
    checkpoint,
    exit_status,
    finish,
    flags,
    logged,
    post,
    read_jsonl,
    record_of,
    run,
    sample_of,
    serving,
    spawn,
    task,
    with_callback,
    write_csv,
)

ADDING = "guides/adding-a-task.md"


def test_the_scripts_that_use_a_model(models, finished, capsys):
    shutil.copytree("run", "runs/mine")
    shutil.copy("test.csv", "new.csv")
    names = {}
    for code in (*blocks("python", models, "guides/predicting.md"), *blocks("python", models, "guides/deploying.md")):
        exec(code, names)
    assert list(names["filled"]) == ["text", "label", "prediction", "probability"]
    assert capsys.readouterr().out.count(repr(names["model"].predict(["Where is my parcel?"])[0]["prediction"])) == 3


@pytest.mark.slow
def test_the_script_for_users_of_setfit(models, monkeypatch, capsys):
    monkeypatch.setattr("lit_models.defaults.encoders.JUDGEMENT_MODEL", models["bert+mean"])
    write_csv("few.csv", [("text", "label"), *((f"my card {n}", "ab"[n % 2]) for n in range(16))])
    exec(blocks("python", models, "guides/from-setfit.md")[0], {})
    assert "'prediction'" in capsys.readouterr().out


@pytest.mark.slow
def test_the_experiments(models):
    for name in ("corpus", "web", "papers"):
        Path(name).mkdir()
        Path(name, "text.txt").write_text(f"{name}\n" + sample_of("mlm").read_text())
    Path("held-out.txt").write_text(sample_of("summarization").read_text()[:3000])
    shutil.copy(sample_of("qna"), "trivia.csv")
    shutil.copy(sample_of("qna"), "questions.csv")
    Path("mixed.yaml").write_text(blocks("yaml", models, "guides/experiments.md")[0])
    tiny = flags(model__pretrained=models["t5"], data__max_input_length=32, trainer__max_steps=2)
    additions = {
        "fit --config mlm": tiny,
        "fit --config mixed.yaml": [*tiny, "--model.max_new_tokens=2"],
        "fit --config runs/stable": flags(model__decay_steps=2, trainer__max_steps=4, data__max_input_length=64),
        "fit --config qna": flags(trainer__max_steps=1, model__max_new_tokens=2),
    }
    Reader(models, additions).follow("guides/experiments.md")
    assert record_of("runs/decay")["step"] == 4
    assert read_jsonl("runs/mixed/predictions.jsonl")
    assert len(json.loads(Path("heads/specialization.json").read_text())["models"]) == 2


@pytest.mark.slow
def test_the_script_of_studies(models, monkeypatch, capsys):
    monkeypatch.setattr("lit_models.defaults.encoders.JUDGEMENT_MODEL", models["bert+mean"])
    write_csv("tickets.csv", [("text", "label"), *((f"my card {n}", "ab"[n % 2]) for n in range(20))])
    exec(blocks("python", models, "guides/improving.md")[0], {})
    assert "the defaults" in capsys.readouterr().out


def test_a_loss_an_optimiser_and_a_score_of_ones_own(models, monkeypatch):
    Path("focal.py").write_text(blocks("python", models, "guides/customising.md")[0])
    monkeypatch.syspath_prepend(".")
    args = task("classification", models, model__dropout=0.0, data__static_shapes=True, data__eval_batch_size=5)
    run("fit", *args, "--run_dir=stock")
    run("fit", "--config=stock/config.yaml", "--model=focal.FocalClassifier", "--run_dir=run")
    assert 0 < logged("run", "train_loss")[1] < 0.8 * logged("stock", "train_loss")[1]
    assert "square_avg" in checkpoint("run")["optimizer_states"][0]["state"][0]
    assert logged("run", "learning_rate") == logged("stock", "learning_rate")
    assert json.loads(Path("run/run.json").read_text())["best"]["value"] == max(logged("run", "eval_recall").values())


@pytest.mark.parametrize("form", ["documented", "with a handler", "as first released"])
def test_adding_a_task(models, monkeypatch, form):
    code, _, handler = blocks("python", models, ADDING)
    if form == "with a handler":
        Path("headline_handler.py").write_text(handler)
        code = "from headline_handler import HeadlineHandler\n" + code.replace(
            '"max"}', '"max"}, handler=HeadlineHandler'
        )
    elif form == "as first released":
        code = re.sub("spec = .*", 'monitor = "eval_recall"', code)
    Path("headlines.py").write_text(code)
    Path("headlines.yaml").write_text(blocks("yaml", models, ADDING)[0])
    monkeypatch.syspath_prepend(".")
    monkeypatch.delitem(sys.modules, "headlines", raising=False)
    write_csv("news.csv", [("headline", "article"), *(("river", f"The water rose on day {n}.") for n in range(99))])
    run("fit", "--config=headlines.yaml", "--data.train=news.csv", "--run_dir=run", "--model.lr=0.03")
    assert list(logged("run", "eval_recall")) == [3, 6, 9]
    assert json.loads(Path("run/run.json").read_text())["best"]["value"] == max(logged("run", "eval_recall").values())
    served = runpy.run_path("run/model/code/inference.py")
    response = served["predict_fn"](served["input_fn"]('"The water rose."', None), served["model_fn"]("run/model"))
    assert list(response) == ["headlines" if form == "with a handler" else "output"]


def test_a_new_kind_of_output_in_one_file_fits_resumes_is_reported_exports_and_serves(models, monkeypatch):
    Path("ranges.py").write_text(blocks("python", models, ADDING)[1])
    Path("ranges.yaml").write_text(blocks("yaml", models, ADDING)[1])
    monkeypatch.syspath_prepend(".")
    rows = [(f"the {'river' if n % 2 else 'sea'} {n}", 1000 + 500 * (n % 2) + n) for n in range(120)]
    args = ["--config=ranges.yaml", f"--data.train={write_csv('prices.csv', [('text', 'price'), *rows])}"]
    args += ["--model.lr=0.003", "--data.global_batch_size=8", "--data.val_fraction=0.2", "--trainer.precision=32-true"]
    run("fit", *args, "--run_dir=whole")
    assert exit_status("fit", *args, "--run_dir=run", with_callback(Interrupt, step=17)) == 143
    run("fit", *args, "--run_dir=run")
    torch.testing.assert_close(checkpoint("run")["state_dict"], checkpoint("whole")["state_dict"], rtol=0, atol=0)

    verdict = json.loads(Path("run/run.json").read_text())["verdicts"]["val"]
    low, high = verdict["intervals"]["eval_coverage"]
    assert 0 < low < verdict["scores"]["eval_coverage"] <= high <= 1
    run("report", "run")
    assert "eval_coverage" in Path("run/report.html").read_text()

    Path("new.txt").write_text("the river 7\n")
    run("predict", "--config=run/config.yaml", "--data.predict=new.txt")
    (predicted,) = read_jsonl("run/predictions.jsonl")
    assert 500 < predicted["prediction"][0] < predicted["prediction"][1] < 2500
    run("export", "run", "exported")
    assert Path("exported/code/ranges.py").exists()
    assert Path("exported/code/requirements.txt").read_text().startswith("lit-text")
    with serving(build_app(lit_runner.load("exported").predictor, Limits())) as port:
        _, response = post(port, {"inputs": ["the river 7", ""]})
    assert response == [{"prediction": pytest.approx(predicted["prediction"], rel=1e-5)}, {"prediction": ""}]


def test_adding_a_family_and_a_layout(models):
    """In a process of their own, since they would stay for all later tests."""
    Path("mine.py").write_text("\n".join(blocks("python", models, "development.md")))
    rows = [("ab"[n % 2], "the river " * (1 + n % 5) + str(n)) for n in range(12)]
    Path("rows.txt").write_text("".join(f"{label} => {text}\n" for label, text in rows))
    write_csv("rows.csv", [("label", "text"), *rows])
    args = task(
        "classification",
        models,
        model__pretrained=models["camembert"],
        model__dropout=0.0,
        data__train="rows.csv",
        data__val_fraction=0.0,
    )
    run("fit", *args, "--run_dir=padded")
    output = finish(spawn("-c", "import mine, lit_runner; lit_runner.main()", "fit", *args, "--data.train=rows.txt"))
    assert "(arrows, utf-8)" in output and "unpacked" not in output
    assert logged("run", "train_loss") == pytest.approx(logged("padded", "train_loss"), abs=1e-4)
