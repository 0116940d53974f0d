"""A model folder stands alone, and every way of using it gives what `predict` gives."""

import json
import os
import re
import runpy
import shutil
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import transformers as hf

from callbacks import SaveError, atomic
from lit_models.handlers import endpoint
from lit_runner.deploy.server import Limits, build_app
from tests.support import contents, post, read_jsonl, refusal, run, sample_part, serving, task, write_csv

TEXTS = ["Where is the <extra_id_0> river?", "a", "the river and the sea, " * 30, "", "Ștefan's 東京 <b>"]
KEYS = {"qna": "answer", "mlm": "spans", "translation": "translation"}


def handle(handlers, model, body, content_type="application/json"):
    request = handlers["input_fn"](body, content_type)
    return json.loads(handlers["output_fn"](handlers["predict_fn"](request, model), "application/json"))


def texts_of(name, response):
    return [each["label"] for each in response] if name == "classification" else response[KEYS[name]]


@pytest.mark.parametrize("name", [*KEYS, "classification"])
def test_a_moved_archive_answers_as_predict_does_in_every_way(models, monkeypatch, name):
    base = shutil.copytree(
        task_model := models[{"classification": "bert", "translation": "mbart50"}.get(name, "flan")], "base"
    )
    options = {"data__prefix": "the question: ", "model__num_beams": 2} if name == "qna" else {}
    if name in ("qna", "translation"):  # It takes this much for them to write anything.
        options = {
            "model__lr": 0.02,
            "model__num_beams": 1,
            "trainer__max_epochs": 5,
            "checkpoint__monitor": "eval_loss",
        } | options
    run("fit", *task(name, models, model__pretrained=base, data__max_input_length=32, **options))
    Path("texts.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in TEXTS))
    run("predict", "--config=run/config.yaml", "--data.predict=texts.jsonl", "--data.input_column=text")
    predicted = read_jsonl("run/predictions.jsonl")
    expected = [row["prediction"] for row in predicted]
    assert all(expected[:3])
    run("export", "run/checkpoints/best.ckpt", "out/model.tar.gz")
    with tarfile.open("out/model.tar.gz") as archive:
        archive.extractall("moved", filter="data")
    assert contents("moved") == contents("run/model")
    for folder in ("base", "run"):
        shutil.rmtree(folder)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert all(task_model.encode() not in content for content in contents("moved").values())

    handlers = runpy.run_path("moved/code/inference.py")
    model, body = handlers["model_fn"]("moved"), json.dumps({"inputs": TEXTS}, ensure_ascii=False)
    response = handle(handlers, model, body)
    assert texts_of(name, response) == expected
    if name == "classification":
        assert "truncated" not in response[2]
    else:  # QnA without a passage, and T5's pretraining, have no windows.
        assert response.get("truncated") == ([2] if name in ("qna", "mlm") else None)
    for sent, kind in (
        (body.encode(), "application/json"),
        (bytearray(body, "utf-16"), "Application/JSON; charset=UTF-16"),
    ):
        assert handle(handlers, model, sent, kind) == response
    with ThreadPoolExecutor(2) as threads:
        alone = threads.map(lambda text: handle(handlers, model, json.dumps({"inputs": text})), TEXTS)
        assert [texts_of(name, each)[0] for each in alone] == expected
    with serving(build_app(endpoint.model_fn("moved"), Limits())) as port:
        assert post(port, body.encode()) == (200, response)

    # The card's own example, which is plain transformers.
    example = re.search(r"```python\n(.*?)```", Path("moved/README.md").read_text(), re.DOTALL)[1]
    at, printed = int(name != "mlm"), []  # Elsewhere a sentinel is text for us, and a token for plain transformers.
    example = re.sub(r"Your .* here\.", TEXTS[at], example).replace('"."', '"moved"')
    exec(example, {"print": printed.append})
    assert re.sub("^<pad> ?|</s>$", "", printed[0]) == expected[at]
    if name == "classification":
        logits = torch.tensor(handle(handlers, model, json.dumps(TEXTS)))
        assert logits.shape == (5, len(model.model.config.id2label))
        assert float((logits[0] / model.settings["temperature"]).softmax(0).max()) == pytest.approx(
            predicted[0]["probability"], abs=1e-5
        )
        assert response[0]["probabilities"][expected[0]] == pytest.approx(predicted[0]["probability"], abs=1e-5)
        torch.testing.assert_close(torch.tensor(handle(handlers, model, json.dumps(TEXTS[1]))), logits[1:2])
    else:
        assert handle(handlers, model, json.dumps(TEXTS)) == response


def test_a_model_of_pairs_takes_pairs_alone(models):
    rows = [(f"river {n}", f"sea {n % 3}", n % 2) for n in range(8)]
    data = {"data__train": write_csv("pairs.csv", [("text", "other", "label"), *rows]), "data__test": "pairs.csv"}
    run("fit", *task("classification", models, data__pair_column="other", data__val_fraction=0, **data))
    model = endpoint.model_fn("run/model")
    body = json.dumps({"inputs": [{"text": text, "text_pair": other} for text, other, _ in rows]})
    shares = [max(each["probabilities"].values()) for each in handle(vars(endpoint), model, body)]
    assert shares == pytest.approx([row["probability"] for row in read_jsonl("run/test_predictions.jsonl")], abs=1e-5)
    with pytest.raises(ValueError, match="trained on pairs"):
        handle(vars(endpoint), model, '"one text"')


def test_the_card_has_the_base_data_settings_and_scores_and_keeps_text_as_text(models):
    prefix = "```\n# <script>: "
    run("fit", *task("qna", models, data__prefix=prefix, data__test=sample_part("qna", "val"), trainer__max_epochs=1))
    card = Path("run/model/README.md").read_text()
    for expected in ("base model: t5", "qna-train.csv", "examples: 40", "model.lr: 0.003", "eval_f1: ", "test_loss: "):
        assert expected in card
    outside = re.sub(r"^(`{3,})\w+\n.*?^\1$", "", card, flags=re.DOTALL | re.MULTILINE)
    assert "<script>" in card
    assert "<script>" not in outside
    assert os.environ["LIT_TEXT_CACHE"] not in card


def test_an_export_replaces_only_an_export_and_only_when_it_is_whole(models, capsys, monkeypatch):
    run("fit", *task("qna", models, trainer__max_steps=1, model__lora_rank=2))
    for _ in range(2):
        run("export", "run", "out")
    assert not any("lora" in name for name in hf.AutoModelForSeq2SeqLM.from_pretrained("out").state_dict())
    Path("out/notes.txt").write_text("mine")
    run("export", "run", "out")
    assert Path("out/notes.txt").read_text() == "mine"
    assert "would be lost" in refusal(capsys, "export", "run", models["flan"])
    assert "working directory" in refusal(capsys, "export", "run", ".")
    assert "no such checkpoint" in refusal(capsys, "export", "absent.ckpt", "other")
    assert "Give FOLDER" in refusal(capsys, "export", "run")
    Path("out/notes.txt").unlink()
    Path("data.tar.gz").write_text("mine")
    assert "data.tar.gz would be lost" in refusal(capsys, "export", "run", "data.tar.gz")
    Path("data.tar.gz").unlink()
    before = contents("out")

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(shutil, "copymode", full_disk)
    with pytest.raises(SystemExit, match="1"):
        run("export", "run", "out")
    assert contents("out") == before
    assert sorted(os.listdir()) == ["out", "run"]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere it takes two renames")
def test_a_folder_is_swapped_in_one_step(monkeypatch):
    Path("model").mkdir()
    monkeypatch.setattr(Path, "rename", lambda *_: pytest.fail("a rename leaves a moment with no folder"))
    with atomic.replacing_folder(Path("model")) as partial:
        (partial / "new").touch()
    assert (os.listdir(), sorted(os.listdir("model"))) == (["model"], [".lit-text-files", "new"])
    with pytest.raises(SaveError), atomic.replacing_folder(Path("model")) as partial:
        (partial / "absent" / "file").touch()
    assert sorted(os.listdir("model")) == [".lit-text-files", "new"]


def test_an_export_does_not_replace_the_base_of_its_own_adapters(models, capsys):
    run("fit", *task("qna", models, trainer__max_steps=1))
    run(
        "fit",
        *task("qna", models, trainer__max_steps=1, model__pretrained="run/model", model__lora_rank=2, run_dir="lora"),
    )
    assert "is the base" in refusal(capsys, "export", "lora", "run/model")


def test_a_model_folder_is_made_again_with_new_settings_or_lost_weights_and_keeps_the_users_files(models):
    args = task("qna", models, trainer__max_steps=1, data__test=sample_part("qna", "val"))
    run("fit", *args)
    Path("run/model/LICENSE").write_text("mine")
    run("fit", *args, "--model.num_beams=2")
    Path("run/model/model.safetensors").unlink()
    run("fit", *args, "--model.num_beams=2")
    for _ in range(2):
        run("export", "run", "out.tgz")
    run("export", "run", "out")
    assert hf.GenerationConfig.from_pretrained("out").num_beams == 2
    assert contents("run/model") == contents("out") | {Path("LICENSE"): b"mine"}
