"""Folders for ONNX Runtime and CTranslate2."""

import json
import shutil
import sys
import tarfile
from pathlib import Path

import pytest
import torch
import transformers as hf

import lit_runner
from lit_models import T5QnA, TextModule
from lit_models.handlers import endpoint
from lit_models.handlers.predictor import Predictor
from lit_runner.deploy import check
from lit_runner.deploy.engines import ctranslate2, onnx
from tests.support import ROOT, close_to, finish, read_jsonl, refusal, run, sample_part, slow, spawn, task, write_csv

TEXTS = ["the river rose", "a", "who is [MASK] at the [MASK]? </s> Ünï", "", "the bank " * 90, "a [MASK] day", "no"]
WITHOUT_TORCH = """
import json, runpy, sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "lightning", "pyarrow", "scipy"]))
import lit_runner, lit_runner.commands.serve
served = runpy.run_path(sys.argv[1] + "/code/inference.py")
response = served["predict_fn"](served["input_fn"]('{"inputs": "a river"}', None), served["model_fn"](sys.argv[1]))
print(json.dumps([response, lit_runner.load(sys.argv[1]).predict("a river")]))
"""


def ask(folder, request):
    return endpoint.predict_fn(endpoint.input_fn(json.dumps(request), None), endpoint.model_fn(folder))


def settings(folder="fast"):
    return json.loads(Path(folder, "lit_text.json").read_text())


def assert_answers_alike(texts, *options):
    """Through `predict`, `load` and the handlers, in batches of several shapes."""
    Path("texts.json").write_text(json.dumps([each if isinstance(each, dict) else {"text": each} for each in texts]))
    args = "predict", "--config=run/config.yaml", "--data.predict=texts.json", *options
    run(*args, "--output=plain.jsonl")
    run(*args, "--output=fast.jsonl", "--model.pretrained=fast")
    assert read_jsonl("fast.jsonl") == (expected := close_to(read_jsonl("plain.jsonl"), 2e-4))
    model = lit_runner.load("fast")
    assert model.predict(texts) == expected
    assert [model.predict([each])[0] for each in texts] == expected
    for request in ({"inputs": texts}, texts[:2]):
        assert ask("fast", request) == close_to(ask("run/model", request), 2e-4)
    checked = settings()["check"]
    assert checked["after"] == close_to(checked["before"]) and checked["same_predictions"] == checked["examples"] > 0
    assert not list(Path("fast").glob("*.safetensors"))


def assert_needs_no_torch():
    answers = json.loads(finish(spawn("-c", WITHOUT_TORCH, "fast")).splitlines()[-1])
    assert answers == close_to([ask("fast", {"inputs": "a river"}), lit_runner.load("fast").predict("a river")])


@pytest.mark.parametrize(
    ("name", "family"),
    [
        *(("regression", "distilbert"), ("multi-label", "roberta"), ("tagging", "bert"), ("bert-mlm", "bert")),
        ("classification", "modernbert"),
        *(slow("classification", each) for each in ("modernbert-mean", "mpnet", "electra", "deberta-v2", "bart")),
    ],
)
def test_an_onnx_folder_answers_as_predict_does(models, name, family):
    run("fit", *task(name, models, model__pretrained=models[family], trainer__max_steps=3, model__lora_rank=2))
    run("export", "run", "fast", "--format=onnx")
    assert_answers_alike(TEXTS)
    best = json.loads(Path("run/run.json").read_text())["best"]
    assert name == "bert-mlm" or settings()["check"]["before"][best["metric"]] == pytest.approx(best["value"], abs=1e-4)


def test_an_onnx_folder_marks_the_same_characters(models):
    options = {"model__pretrained": models["roberta"], "model__allow_no_answer": False, "folds": 2}
    run(
        "fit",
        *task(
            "extractive-qa", models, trainer__max_steps=2, data__train=sample_part("extractive-qa", "val"), **options
        ),
    )
    run("export", "run", "fast", "--format=onnx")
    passages = ["👩‍👩‍👧 cafe\u0301 </s> by the river 🙂. " * count for count in (0, 1, 9)]
    assert_answers_alike([{"question": "Where?", "context": passage} for passage in passages])
    assert '.predict([{"question": ' in Path("fast/README.md").read_text()


def test_pairs_in_onnx_and_then_a_damaged_folder(models, capsys):
    rows = [
        ("text", "text_pair", "label"),
        *((f"river {n}", "the bank " * (n % 4 + 1), "ab"[n % 2]) for n in range(30)),
    ]
    options = {"data__train": write_csv("pairs.csv", rows), "data__pair_column": "text_pair", "model__top_k": 2}
    run("fit", *task("classification", models, trainer__max_steps=3, **options))
    run("export", "run", "fast", "--format=onnx")
    assert_answers_alike([{"text": first, "text_pair": second} for first in TEXTS[:5] for second in TEXTS[1:5:3]])
    assert "eval_acc" in Path("fast/README.md").read_text().partition("## Check")[2].partition("## Scores")[0]
    assert "takes only predict" in refusal(capsys, "validate", "--config=run/config.yaml", "--model.pretrained=fast")
    assert "engine's folder" in refusal(
        capsys, "fit", *task("classification", models, model__pretrained="fast", run_dir="b")
    )
    for name in ("model.onnx", "tokenizer.json", "config.json"):
        shutil.copytree("fast", "damaged", dirs_exist_ok=True)
        Path("damaged", name).write_bytes(Path("fast", name).read_bytes()[:-1] + b" ")
        assert f"{name} is missing, damaged or from another export" in refusal(capsys, "serve", "damaged", "--port=0")
    Path("damaged/lit_text.json").write_text("{")
    TextModule.load_from_checkpoint("run/checkpoints/best.ckpt").save_pretrained("damaged")
    assert not Path("damaged/model.onnx").exists()


@pytest.mark.parametrize(
    ("name", "family", "options"),
    [
        ("qna", "t5", {"model__lora_rank": 2, "data__input_template": "question: {question}"}),
        ("summarization", "bart-seq2seq", {"model__generation": {"no_repeat_ngram_size": 2, "min_new_tokens": 2}}),
        ("translation", "mbart25", {}),
        ("translation", "mbart50", {"model__max_new_tokens": 7}),
        ("mlm", "flan", {"model__max_new_tokens": 5}),
        slow("qna", "mt5", {"model__num_beams": 2}),
        slow("qna", "umt5", {"model__generation": {"repetition_penalty": 1.5}}),
    ],
)
def test_a_ctranslate2_folder_answers_as_predict_does(models, name, family, options):
    run("fit", *task(name, models, model__pretrained=models[family], trainer__max_steps=2, **options))
    run("export", "run", "fast", "--format=ctranslate2")
    texts = [{"question": each} for each in TEXTS if each] if "data__input_template" in options else TEXTS
    assert_answers_alike(texts, *["--data.input_column=text"] * (texts is TEXTS))


@pytest.mark.parametrize(("name", "engine"), [("classification", "onnx"), ("translation", "ctranslate2")])
def test_int8_is_tried_in_other_ways_and_then_refused(models, monkeypatch, capsys, name, engine):
    run(
        "fit", *task(name, models, trainer__max_steps=2, model__pretrained=models["bert" if engine == "onnx" else "t5"])
    )
    run("export", "run", "fast")
    losses = iter([5, 4, *[3] * (engine == "onnx"), 5, 0.5])
    monkeypatch.setattr(check.Check, "worst_drop", lambda *_: check.ScoreDrop(next(losses), "eval_x"))
    args = "export", "run", "fast", f"--format={engine}", "--quantize=int8"
    assert "--max_loss 5.1" in refusal(capsys, *args)
    assert Path("fast/model.safetensors").exists() and not list(Path().glob(".*partial"))
    run(*args)
    assert settings()["engine"]["weights"].startswith("int8, with")
    assert b"scale" in next(path for path in Path("fast").rglob("model.*")).read_bytes()
    assert_needs_no_torch()

    shutil.copytree("fast", "saved")
    run("export", "run", "fast")
    TextModule.load_from_checkpoint("run/checkpoints/best.ckpt").save_pretrained("saved")
    for folder in map(Path, ("fast", "saved")):
        assert not [*folder.rglob("*.onnx"), *folder.rglob("*.bin")] and "engine" not in settings(folder)


def test_a_real_loss_is_measured_in_points(models, monkeypatch, capsys):
    rows = [("question", "answer"), *((f"what is {n}", "river") for n in range(40))]
    run("fit", *task("qna", models, data__train=write_csv("a.csv", rows), model__lr=0.02, trainer__max_epochs=3))
    monkeypatch.setattr(
        "lit_models.handlers.engines.CTranslate2Model.search", lambda _, ids, mask: [([0, 9, 1], 0, True)] * len(ids)
    )
    assert "loses 100.00 points" in refusal(capsys, "export", "run", "fast", "--format=ctranslate2")
    run("export", "run", "fast", "--format=ctranslate2", "--max_loss=100")
    assert "Most predictions are not the original's" in capsys.readouterr().err
    assert [settings()["check"][side]["eval_exact_match"] for side in ("before", "after")] == [1, 0]


def test_a_graph_with_other_outputs_is_refused_whatever_its_scores(models, monkeypatch, capsys):
    run("fit", *task("classification", models, trainer__max_steps=1))
    forward = onnx._Logits.forward
    monkeypatch.setattr(onnx._Logits, "forward", lambda self, *inputs: forward(self, *inputs) + 1.0)
    assert "gives other outputs" in refusal(capsys, "export", "run", "fast", "--format=onnx")


@pytest.mark.parametrize("family", ["t5", "flan", "bart-seq2seq"])
def test_smoothing_changes_nothing_in_float(models, family):
    (module := T5QnA(models[family], max_new_tokens=3)).configure_model()
    module.save_pretrained("model")
    predictor, ids = Predictor("model"), torch.tensor([[5, 9, 7]])
    ctranslate2._smooth(predictor, [(text, None) for text in TEXTS])
    plain = hf.AutoModelForSeq2SeqLM.from_pretrained("model")
    torch.testing.assert_close(
        *(each(ids, labels=ids).logits for each in (predictor.model, plain)), atol=1e-4, rtol=1e-4
    )
    assert not all(map(torch.equal, predictor.model.parameters(), plain.parameters()))


def test_what_cannot_be_exported_or_checked_is_said(models, monkeypatch, capsys):
    shutil.copy(sample_part("qna", "train"), "rows.csv")
    run(
        "fit", *task("qna", models, trainer__max_steps=1, data__train="rows.csv", model__generation={"do_sample": True})
    )
    args = "export", "run", "fast", "--format=ctranslate2"
    assert "with do_sample" in refusal(capsys, *args)
    assert "use --format ctranslate2" in refusal(capsys, *args, "--format=onnx")
    assert "needs --format" in refusal(capsys, *args[:3], "--quantize=int8")
    assert "absent.csv" in refusal(capsys, *args, "--data=absent.csv")
    Path("rows.csv").rename("moved.csv")
    assert "no data to check it on" in refusal(capsys, *args, "--generation={}", "--quantize=int8")
    run(*args, "--generation={}", "--quantize=int8", "--max_loss=.inf")
    predict = "predict", "--config=run/config.yaml", "--model.pretrained=fast", "--data.predict=moved.csv"
    assert "generates as it was exported to" in refusal(capsys, *predict, "--model.num_beams=3")
    run(*args, "--generation={}")
    assert "is not checked" in capsys.readouterr().err and settings()["check"] is None
    assert "not checked" in Path("fast/README.md").read_text()
    shutil.copy("run/checkpoints/best.ckpt", "alone.ckpt")
    run(
        "export",
        "alone.ckpt",
        "fast.tar.gz",
        "--format=ctranslate2",
        "--generation={}",
        "--data=moved.csv",
        "--check_examples=7",
    )
    with tarfile.open("fast.tar.gz") as archive:
        assert json.load(archive.extractfile("lit_text.json"))["check"]["examples"] == 7
    monkeypatch.setitem(sys.modules, "ctranslate2", None)
    assert "pip install 'lit-text[ctranslate2]'" in refusal(capsys, *args)
    assert "pip install ctranslate2" in refusal(capsys, "serve", "fast", "--port=0")


@pytest.mark.parametrize("engine", ["onnx", "ctranslate2"])
def test_a_stored_folder_answers_as_it_did(engine):
    """The archive is never made again."""
    with tarfile.open(ROOT / "tests/stored/folder-format-2.tar.xz") as files:
        files.extractall(filter="data")
    request, expected = json.loads(Path(f"{engine}.json").read_text())
    assert ask(engine, request) == close_to(expected)


@pytest.mark.parametrize(("name", "engine"), [("classification", "onnx"), slow("qna", "ctranslate2")])
def test_an_engines_folder_keeps_the_masked_heads_and_takes_no_others(models, capsys, name, engine):
    run("fit", *task(name, models, trainer__max_steps=3, model__mask_heads="{encoder: {0: [1, 2]}}"))
    run("export", "run", "fast", f"--format={engine}")
    assert_answers_alike(TEXTS[:2])
    args = ["--config=run/config.yaml", "--data.predict=texts.json", "--model.pretrained=fast"]
    assert "export again with --mask_heads" in refusal(capsys, "predict", *args, "--model.mask_heads={}")


def test_the_check_warns_once_of_the_texts_that_every_folder_is_given(models, capsys):
    run("fit", *task("qna", models, trainer__max_steps=1))
    capsys.readouterr()
    run("export", "run", "fast", "--format=ctranslate2", "--max_loss=100")
    assert capsys.readouterr().err.count("reached the limit of new tokens") == 1
