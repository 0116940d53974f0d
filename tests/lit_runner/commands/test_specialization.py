"""Measuring a model's heads from the command line."""

import json
from pathlib import Path

import pytest
import transformers as hf

from lit_models import specialization_metric
from lit_runner.commands.specialization import command
from tests.support import finish, logged, refusal, run, sample_part, spawn, task

OWN_TASK = """
from lit_models import T5MLM

class Doubled(T5MLM):
    def loss_sum(self, logits, batch, label_smoothing=0.0):
        return 2 * super().loss_sum(logits, batch, label_smoothing)
"""


def measured(*args):
    run("specialization", *args, "--out=heads")
    return json.loads(Path("heads/specialization.json").read_text(), parse_constant=pytest.fail)


def pretraining(models, **options):
    steps = {"trainer__max_steps": 4, "val_every_n_steps": 2, "checkpoint__every_n_steps": 2, "checkpoint__keep": -1}
    return task("mlm", models, **steps | options)


@pytest.mark.report
def test_the_specialization_command_gives_the_functions_value(models, capsys):
    texts = ["The river rose overnight.", "A ferry is the simplest way over a river."]
    Path("text.txt").write_text("\n\n".join(texts))
    run("specialization", models["flan"], "--text", "text.txt", "--out", "heads")
    inputs = hf.AutoTokenizer.from_pretrained(models["flan"])(texts, padding=True, return_tensors="pt")
    expected = specialization_metric(hf.AutoModelForSeq2SeqLM.from_pretrained(models["flan"]), **inputs).mean().item()
    assert float(capsys.readouterr().out.split()[1].rstrip(",")) == pytest.approx(expected, abs=1e-5)
    assert len(json.loads(Path("heads/specialization.json").read_text())["by_head"]) == 4
    assert Path("heads/specialization.png").stat().st_size > 10_000
    assert "T5" in refusal(capsys, "specialization", models["mbart25"], "--text", "text.txt")


def test_a_long_line_is_cut_as_its_tokenizer_would_cut_it(models, capsys):
    text = "A ferry is the simplest way over a river."
    Path("text.txt").write_text(text)
    value = measured(models["flan"], "--text=text.txt", "--max_input_length=6")["specialization_metric"]
    inputs = hf.AutoTokenizer.from_pretrained(models["flan"])(text, truncation=True, max_length=6, return_tensors="pt")
    expected = specialization_metric(hf.AutoModelForSeq2SeqLM.from_pretrained(models["flan"]), **inputs)
    assert value == pytest.approx(expected.item(), abs=1e-5)
    assert "1 of 1 examples are truncated" in capsys.readouterr().err


def test_specialization_does_not_replace_its_text(models, capsys):
    Path("specialization.json").write_text('["the river rose"]')
    assert "is also the input" in refusal(capsys, "specialization", models["t5"], "--text=specialization.json")


def test_a_run_gives_the_values_that_its_validations_logged_and_draws_them(models, monkeypatch):
    run("fit", *pretraining(models, data__noise_density=0.3))
    expected = logged("run", "eval_specialization_metric")
    drawn = {}
    monkeypatch.setattr(command, "save_figure", lambda figure, path: drawn.update({path.name: figure}))
    numbers = measured("run", "--examples=4")
    by_step = {model["step"]: model["specialization_metric"] for model in numbers["models"]}
    assert by_step == pytest.approx({2: expected[2], 4: expected[4]}, abs=1e-6)
    assert numbers["interval"][0] < numbers["specialization_metric"] < numbers["interval"][1]
    curve = drawn["specialization-curve.png"].axes[0].lines[0]
    assert dict(zip(*curve.get_data(), strict=True)) == pytest.approx(by_step)
    scales = [image.get_clim() for axes in drawn["specialization.png"].axes for image in axes.images]
    assert scales == [(0, 2), (0, 2)]

    from_text = ["run/checkpoints/last.ckpt", f"--text={sample_part('mlm', 'val')}", "--examples=4"]
    assert measured(*from_text)["specialization_metric"] == pytest.approx(expected[4], abs=1e-6)
    assert measured(*from_text, "--inputs=lines")["specialization_metric"] != pytest.approx(expected[4], abs=1e-6)


def test_several_models_are_measured_on_the_first_ones_inputs(models):
    run("fit", *task("qna", models, trainer__max_steps=1))
    numbers = measured("run/checkpoints/best.ckpt", "run/model", models["t5"], "--examples=3", "--importance=true")
    best, saved, base = (model["specialization_metric"] for model in numbers["models"])
    assert best == pytest.approx(saved, abs=1e-6)
    assert base != pytest.approx(best, abs=1e-6)
    for name in ("specialization", "specialization-curve", "specialization-importance"):
        assert Path(f"heads/{name}.png").stat().st_size > 10_000


def test_a_heads_importance_is_the_rise_in_eval_loss_when_it_is_masked(models):
    run("fit", *pretraining(models))
    importance = measured("run/checkpoints/last.ckpt", "--importance=true")["importance"]
    assert importance["loss"] == pytest.approx(logged("run", "eval_loss")[4], abs=1e-5)
    (head,) = [head for head in importance["heads"] if (head["layer"], head["head"]) == (1, 2)]
    run("validate", "--config=run/config.yaml", "--ckpt_path=last", "--model.mask_heads={encoder: {1: [2]}}")
    assert abs(head["loss_rise"]["value"]) > 1e-4
    assert importance["loss"] + head["loss_rise"]["value"] == pytest.approx(logged("run", "eval_loss")[4], abs=1e-5)


@pytest.mark.report
def test_a_run_with_masked_heads_logs_reports_and_measures_the_others(models):
    run("fit", *pretraining(models, model__mask_heads="{encoder: {0: [1]}}"))
    assert logged("run", "eval_specialization_head_0") and not logged("run", "eval_specialization_head_1")
    assert "Head specialization" in Path("run/report.html").read_text()
    numbers = measured("run/checkpoints/last.ckpt", "--examples=4", "--importance=true")
    assert numbers["specialization_metric"] == pytest.approx(logged("run", "eval_specialization_metric")[4], abs=1e-6)
    assert numbers["by_head"][1] is None
    assert {head["head"] for head in numbers["importance"]["heads"]} == {0, 2, 3}


def test_a_model_without_a_run_takes_chunks_of_a_text(models, capsys):
    numbers = measured(models["t5"], "--text=sample:mlm", "--max_input_length=32", "--examples=1", "--importance=true")
    assert "over 1 corrupted chunks" in capsys.readouterr().out
    assert numbers["interval"] is None
    assert len(numbers["importance"]["heads"]) == 8


@pytest.mark.slow
def test_a_subclass_is_found_by_its_module_and_keeps_its_loss(models, capsys, monkeypatch):
    Path("doubled.py").write_text(OWN_TASK)
    fit = ["-c", "import lit_runner; lit_runner.main()", "fit", *pretraining(models), "--model=doubled.Doubled"]
    finish(spawn(*fit))
    assert "with --module" in refusal(capsys, "specialization", "run")
    monkeypatch.syspath_prepend(".")
    numbers = measured("run", "--module=doubled", "--importance=true")
    assert numbers["importance"]["loss"] == pytest.approx(logged("run", "eval_loss")[4], abs=1e-4)


def test_mistakes_are_refused(models, capsys):
    t5 = ["specialization", models["t5"]]
    assert "has no data of its own" in refusal(capsys, *t5)
    assert "lines have none" in refusal(capsys, *t5, "--text=sample:mlm", "--inputs=lines", "--importance=true")
    assert "another vocabulary" in refusal(capsys, *t5, models["byt5"], "--text=sample:mlm")
    assert "no such checkpoint" in refusal(capsys, "specialization", "absent.ckpt")
    assert "Give MODEL" in refusal(capsys, "specialization", "--text=sample:mlm")
