import gzip
import json
import os
import shutil
from pathlib import Path

import pytest
import sacrebleu
import torch
import transformers as hf
import yaml
from torchmetrics.functional import classification

from callbacks import Specialization
from lit_models import TextModule
from tests.support import (
    ROOT,
    TASKS,
    checkpoint,
    contents,
    flags,
    logged,
    read_jsonl,
    refusal,
    run,
    sample_part,
    slow,
    task,
    with_callback,
    write_csv,
)

SCORES = {
    "qna": {"loss", "exact_match", "f1", "strict_match"},
    "mlm": {"loss", "acc", "specialization_metric"},
    "classification": {"loss", "acc", "f1", "mcc"},
    "translation": {"loss", "bleu", "chrf"},
}


SPEED = {"examples_per_second", "tokens_per_second", "padding_fraction", "peak_memory_gib"}


@pytest.mark.parametrize("name", SCORES)
def test_fit_leaves_a_run_folder_that_the_other_commands_use(models, name, capsys):
    val = sample_part(name, "val")
    run("fit", *task(name, models, data__test=str(val)))
    output = capsys.readouterr()
    assert "Best eval_" in output.out
    assert "Model: run/model" in output.out
    assert f"Step {checkpoint('run')['global_step']}: eval_" in output.err

    rows = read_jsonl("run/metrics.jsonl")
    assert [row["step"] for row in rows] == list(range(name != "mlm", checkpoint("run")["global_step"] + 1))
    scores = {f"{split}_{score}" for split in ("eval", "test") for score in SCORES[name]}
    assert set(rows[-1]) >= {"time", "train_loss", "learning_rate", "grad_norm", *SPEED, *scores}
    best = checkpoint("run", "best")["global_step"]
    if name != "mlm":  # Its test split has noise of its own.
        assert rows[-1]["test_loss"] == pytest.approx(logged("run", "eval_loss")[best], abs=1e-6)

    loaded = TextModule.load_from_checkpoint("run/checkpoints/best.ckpt")
    saved = loaded.model_kind.auto_class.from_pretrained("run/model").state_dict()
    for key, weights in loaded.model.state_dict().items():
        if key.startswith("classifier."):
            torch.testing.assert_close(saved[key], weights / loaded.head.temperature)
        else:
            assert saved[key].equal(weights)

    shutil.move("run", "moved")
    before, tested = (
        contents("moved/checkpoints") | {"config": Path("moved/config.yaml").read_bytes()},
        read_jsonl("moved/test_predictions.jsonl"),
    )
    assert set(tested[0]) >= {"input", "prediction", "target"}
    run("test", "--config", "moved/config.yaml", "--data.eval_batch_size", "5")
    assert [row["prediction"] for row in read_jsonl("moved/test_predictions.jsonl")] == [
        row["prediction"] for row in tested
    ]
    assert logged("moved")[-1]["test_loss"] == pytest.approx(rows[-1]["test_loss"], abs=1e-5)
    run("validate", "--config", "moved/config.yaml", "--ckpt_path", "moved/checkpoints/last.ckpt")
    assert logged("moved")[-1]["eval_loss"] == rows[-1]["eval_loss"]

    Path("ask.txt").write_text("Where is the <extra_id_0>, then?\n\nA river\u2028runs.\n")
    run("predict", "--config", "moved/config.yaml", "--data.predict", "ask.txt")
    predicted = read_jsonl("moved/predictions.jsonl")
    assert [row["input"] for row in predicted] == ["Where is the <extra_id_0>, then?", "", "A river\u2028runs."]
    assert predicted[1] == {"input": "", "prediction": ""}
    assert contents("moved/checkpoints") | {"config": Path("moved/config.yaml").read_bytes()} == before


def test_a_folder_of_gzipped_semicolon_files_under_any_names(models):
    Path("shards").mkdir()
    for shard in range(2):
        rows = "".join(f"{shard}{n};What is river {shard}{n}, then?;water\n" for n in range(6))
        Path(f"shards/{shard}.csv.gz").write_bytes(gzip.compress(f"zeile;frage;antwort\n{rows}".encode()))
    run("fit", *task("qna", models, data__train="shards", data__val_fraction=0, trainer__max_epochs=1))
    assert list(logged("run", "train_loss")) == [1, 2, 3]


def test_label_names_stay_right_on_a_test_file_with_fewer_classes(models):
    words = {"neg": "broken late", "neu": "parcel account", "pos": "good thanks"}
    write_csv(
        "data/train.csv",
        [("sentence", "label"), *((f"{words[label]} {n}", label) for n in range(20) for label in words)],
    )
    labels = ["pos", "neg", "neg", "pos", "neg"]
    write_csv(
        "data/test.csv",
        [("sentence", "label"), *((words[label], label) for label in labels[:4]), (words["neu"], "neg")],
    )
    run("fit", *task("classification", models, data__train="data", trainer__max_epochs=4))
    predictions = [row["prediction"] for row in read_jsonl("run/test_predictions.jsonl")]
    assert predictions == [*labels[:4], "neu"]
    ours, theirs = (torch.tensor([list(words).index(label) for label in each]) for each in (predictions, labels))
    row = logged("run")[-1]
    assert row["test_acc"] == pytest.approx(0.8)
    assert row["test_f1"] == pytest.approx((0.8 + 0 + 1) / 3)
    assert row["test_mcc"] == pytest.approx(float(classification.multiclass_matthews_corrcoef(ours, theirs, 3)))
    assert hf.pipeline("text-classification", "run/model")(words["pos"])[0]["label"] == "pos"


def test_a_long_answer_comes_out_whole_everywhere(models):
    answer = (
        "the water takes the steepest way down, joining other streams as it goes, "
        "until the many small channels have become one river and reach the sea at last"
    )
    write_csv("rows.csv", [("question", "answer"), ("What does water do?", answer), ("Is it wet?", "yes")])
    options = {
        "model__max_new_tokens": ...,
        "model__dropout": 0.0,
        "model__lr": 0.01,
        "model__pretrained": models["flan"],
    }
    run(
        "fit",
        *task(
            "qna",
            models,
            data__train="rows.csv",
            data__val="rows.csv",
            trainer__max_epochs=150,
            val_every_n_steps=150,
            **options,
        ),
    )
    assert logged("run", "eval_exact_match") == {150: 1}
    run("predict", "--config=run/config.yaml", "--data.predict=rows.csv", "--output=out/answers.jsonl")
    assert [row["prediction"] for row in read_jsonl("out/answers.jsonl")] == [answer, "yes"]
    tokenizer, plain = (
        hf.AutoTokenizer.from_pretrained("run/model"),
        hf.AutoModelForSeq2SeqLM.from_pretrained("run/model"),
    )
    (generated,) = plain.generate(**tokenizer("What does water do?", return_tensors="pt"))
    assert len(generated) > 40
    assert tokenizer.decode(generated, skip_special_tokens=True) == answer


@pytest.mark.parametrize("model", [slow("mbart25"), "mbart50"])
def test_mbart_learns_in_fp16_and_its_bleu_is_sacrebleus(models, model, capsys):
    options = {
        "model__max_new_tokens": 20,
        "model__lr": 0.01,
        "model__label_smoothing": 0.1,
        "model__pretrained": models[model],
    }
    trainer = {
        "trainer__max_epochs": 12,
        "trainer__precision": "16-mixed",
        "trainer__gradient_clip_algorithm": "value",
        "val_every_n_steps": 999,
    }
    run("fit", *task("translation", models, data__test=str(sample_part("translation", "val")), **options, **trainer))
    rows = read_jsonl("run/test_predictions.jsonl")
    bleu = sacrebleu.corpus_bleu([row["prediction"] for row in rows], [[row["target"] for row in rows]])
    assert logged("run")[-1]["test_bleu"] == pytest.approx(bleu.score, abs=1e-4)
    assert bleu.score > 5
    assert checkpoint("run")["MixedPrecision"]["scale"] > 1
    assert "tok:13a" in capsys.readouterr().err


def test_t5_in_fp16_warns_and_names_bf16(models, capsys):
    run("fit", *task("qna", models, trainer__precision="16-mixed", trainer__max_steps=1))
    assert "bf16-mixed" in capsys.readouterr().err.partition("overflows in fp16")[2]


def test_without_a_checkpoint_the_pretrained_model_is_used_and_that_is_said(models, capsys):
    run("validate", *task("qna", models))
    assert "uses the pretrained model" in capsys.readouterr().err
    assert sorted(os.listdir("run")) == [".lit-text-files", "evaluations", "metrics.jsonl"]


@pytest.mark.report
def test_heads_are_logged_and_drawn_for_pretraining_and_on_request_for_qna(models):
    run("fit", *task("mlm", models, trainer__max_steps=2, run_dir="mlm"))
    run(
        "fit",
        *task("qna", models, trainer__max_steps=2, run_dir="qna", model__pretrained="mlm/model"),
        with_callback(Specialization),
    )
    for folder in ("mlm", "qna"):
        row = logged(folder)[-1]
        heads = [row[f"eval_specialization_head_{head}"] for head in range(4)]
        assert sum(heads) / 4 == pytest.approx(row["eval_specialization_metric"])
        assert 0.5 < row["train_specialization_metric"] < 1.2
        assert json.loads(Path(folder, "specialization/step-2.json").read_text())["by_head"] == heads
        assert Path(folder, "specialization/step-2.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("path", sorted((ROOT / "configs" / "recipes").iterdir()), ids=lambda path: path.stem)
def test_every_recipe_runs_on_a_tiny_model(models, path):
    name = {"pretrain": "mlm"}.get(kind := path.stem.partition("-")[0], kind)
    model = models[TASKS[name]]
    options = {"model__tokenizer" if path.stem == "translation-small" else "model__pretrained": model}
    options |= {
        "data__max_input_length": 24,
        "data__global_batch_size": 4,
        "data__max_val_examples": 2,
        "data__val": f"sample:{name}",
    }
    if path.stem == "qna-passage":
        options["data__val"] = write_csv("rows.csv", [("question", "context", "answer"), ("Who?", "I did.", "I")])
        options["data__max_input_length"] = 32
    run(
        "fit",
        "--config",
        f"recipes/{path.stem}",
        *flags(data__train=options["data__val"], run_dir="run", trainer__max_steps=2, **options),
    )
    assert checkpoint("run")["global_step"] == 2
    assert "model.lr" not in yaml.safe_load(Path("run/config.yaml").read_text()).get("chosen", {})
    assert Path("run/model/model.safetensors").exists()


@pytest.mark.parametrize("name", ["mlm", "classification"])
def test_true_bf16_trains_and_saves_fp32(models, name):
    run("fit", *task(name, models, trainer__precision="bf16-true"))
    losses = list(logged("run", "train_epoch_loss").values())
    assert losses[1] < losses[0]
    assert json.loads(Path("run/model/config.json").read_text())["dtype"] == "float32"


def test_evaluation_says_where_it_departs_from_the_checkpoint(models, capsys):
    run("fit", *task("classification", models, trainer__max_steps=1))
    run("validate", "--config=run/config.yaml", "--data.max_input_length=9")
    assert "--data.max_input_length from 512 to 9" in capsys.readouterr().err
    other_model = f"--model.pretrained={models['roberta']}"
    assert "names one model" in refusal(capsys, "validate", "--config=run/config.yaml", other_model)
