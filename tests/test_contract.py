"""What every task promises. A task gets these tests, and those on other devices, by its line in `TASKS`."""

import json
import re
import runpy
from pathlib import Path

import jsonschema
import pytest
import torch
import transformers as hf
from openapi_spec_validator import validate

import lit_runner
from datamodules.subclasses import subclasses
from lit_models import TextModule
from lit_runner.deploy.openapi import description
from tests.support import (
    ROOT,
    TASKS,
    Interrupt,
    assert_same_run,
    close_to,
    exit_status,
    logged,
    part_of,
    read_jsonl,
    run,
    sample_part,
    task,
    with_callback,
)

pytestmark = pytest.mark.parametrize("name", TASKS)


def first_value(entry):
    return next(iter(entry.values())) if isinstance(entry, dict) else entry


def test_packing_accumulation_and_static_shapes_change_no_loss_or_score(models, name):
    options = {"model__dropout": 0.0, "model__eps": 1e-3, "trainer__max_steps": 2, "data__global_batch_size": 13}
    run("fit", *task(name, models, **options))
    options |= {"data__packing": False, "data__static_shapes": True, "data__eval_batch_size": 5}
    run("fit", *task(name, models, run_dir="other", trainer__accumulate_grad_batches=14, **options))
    for ours, theirs in zip(logged("run"), logged("other"), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-4)


def test_with_lora_it_resumes_exactly_and_its_folder_answers_as_its_test_did(models, name, capsys):
    args = task(name, models, model__lora_rank=2, trainer__max_steps=4, data__test=sample_part(name, "val"))
    run("fit", *args, "--run_dir=unbroken")
    assert exit_status("fit", *args, with_callback(Interrupt, step=2)) == 143
    run("fit", *args)
    assert_same_run("run", "unbroken")

    module = TextModule.load_from_checkpoint("run/checkpoints/best.ckpt")
    assert (module.spec.name, module.monitor) == (name, json.loads(Path("run/run.json").read_text())["best"]["metric"])
    assert all(
        logged("run", f"test_{score}") and module.evaluation.mode_of(f"eval_{score}") for score in module.spec.scores
    )
    verdict = json.loads(Path("run/run.json").read_text())["verdicts"]["test"]
    without = {"average_precision", *["acc"] * name.endswith("mlm")}
    scores = {"loss", *module.evaluation.score_modes()} - without
    assert set(verdict["intervals"]) == {
        f"test_{score}" for score in scores if name != "mixture" or "text" not in score
    }
    assert bool(verdict["baseline"]) != (name in ("bert-mlm", "mixture"))
    _, report = getattr(hf, module.spec.handler.loader).from_pretrained("run/model", output_loading_info=True)
    assert not any(report.values())

    tested = read_jsonl("run/test_predictions.jsonl")
    texts = [row["input"] for row in tested]
    rows = [{"text": text} for text in texts]
    empty_and_long = ["", "river " * 999]
    if name == "extractive-qa":
        texts = rows = [{"question": row["input"], "context": row["pair"]} for row in tested]
        empty_and_long = [
            {"question": question, "context": text} for question in ("", "Why?") for text in empty_and_long
        ]
    Path("texts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    run(
        "predict",
        "--config=run/config.yaml",
        "--data.predict=texts.jsonl",
        f"--data.input_column={next(iter(rows[0]))}",
    )
    part = part_of(name)
    served = runpy.run_path("run/model/code/inference.py")
    with torch.no_grad():
        request = served["input_fn"](json.dumps({"inputs": texts} | part), None)
        response = served["predict_fn"](request, served["model_fn"]("run/model"))
    expected = [row["prediction"] for row in read_jsonl("run/predictions.jsonl")]
    assert list(map(first_value, first_value(response))) == close_to(expected)
    model = lit_runner.load("run")
    assert model.predict(texts, **part) == close_to(read_jsonl("run/predictions.jsonl"))

    validate(described := description(model.predictor, 256, has_key=True))
    operation = described["paths"]["/invocations"]["post"]
    single = {"inputs": texts[0]} | part if part or name == "extractive-qa" else texts[0]
    for body in ({"inputs": [*texts, *empty_and_long]} | part, single):
        answer = served["predict_fn"](served["input_fn"](json.dumps(body), None), model.predictor)
        for value, message in ((body, operation["requestBody"]), (answer, operation["responses"]["200"])):
            schema = message["content"]["application/json"]["schema"]
            jsonschema.validate(json.loads(json.dumps(value)), schema)
            assert not jsonschema.Draft202012Validator(schema).is_valid([{"other": 1}])

    capsys.readouterr()
    run("inspect", "--config=run/config.yaml")
    assert "As the model sees them" in capsys.readouterr().out


def test_neither_the_runner_nor_a_callback_names_it(name):
    (cls,) = (each for each in subclasses(TextModule) if each.spec.name == name and each.__module__.startswith("lit_m"))
    data = re.search(r"class_path: (\w+DataModule)", (ROOT / f"configs/{name}.yaml").read_text())[1]
    for path in (*(ROOT / "lit_runner").rglob("*.*"), *(ROOT / "callbacks").rglob("*.py")):
        if path.suffix in (".py", ".html"):
            assert not re.search(rf"(?i:\b{name}\b)|{cls.__name__}|{data}", path.read_text()), path
