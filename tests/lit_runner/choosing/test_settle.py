"""A run chooses its open options once, says so, and keeps them."""

import shutil
import tarfile
from pathlib import Path

import pytest
import yaml

from datamodules import ClassificationDataModule
from lit_models import BertClassifier
from lit_models.defaults import encoders
from lit_runner.runs.settings import Settings
from tests.support import (
    ROOT,
    Interrupt,
    assert_same_run,
    checkpoint,
    chosen,
    exit_status,
    left_open,
    logged,
    read_jsonl,
    record_of,
    refusal,
    run,
    sample_part,
    slow_but,
    task,
    with_callback,
    write_csv,
)
from tests.tiny import SAMPLES


@pytest.fixture(autouse=True)
def _short_runs(monkeypatch):
    monkeypatch.setattr(encoders.ClassDefaults, "min_steps", 15)


def settings(run_dir="run"):
    return Settings(yaml.safe_load(Path(run_dir, "config.yaml").read_text())).flat


@pytest.mark.parametrize("name", slow_but("classification", "qna"))
def test_inspect_shows_what_fit_chooses_and_stores(models, capsys, name):
    args = left_open(name, models)
    run("inspect", *args)
    inspected = capsys.readouterr().out
    run("fit", *args)
    said = capsys.readouterr().err
    reasons = record_of()["reasons"]
    assert any(f"--model.lr {chosen()['model.lr']} " in reason for reason in reasons)
    assert all(reason in said and reason in inspected for reason in reasons)
    assert max(logged("run", "learning_rate").values()) == pytest.approx(chosen()["model.lr"])
    assert checkpoint("run")["epoch"] + 1 == chosen()["trainer.max_epochs"]
    assert 3 <= len(logged("run", "eval_loss")) <= 8


def test_the_base_model_is_chosen_and_later_commands_find_the_run(models, monkeypatch):
    monkeypatch.setattr(encoders, "JUDGEMENT_MODEL", models["bert+mean"])
    args = left_open("classification", models, model__pretrained=..., run_dir=...)
    run("fit", *args)
    (folder,) = Path("runs").iterdir()
    assert chosen(folder)["model.pretrained"] == models["bert+mean"]
    run("test", *args, f"--data.test={sample_part('classification', 'val')}")
    assert read_jsonl(folder / "metrics.jsonl")[-1]["test_acc"] == pytest.approx(record_of(folder)["best"]["value"])


def test_what_the_user_sets_stands_and_the_rest_adapts(models):
    given = {"model__lr": 1e-4, "data__global_batch_size": 32, "model__warmup_steps": 0, "model__fit_head": False}
    run("fit", *left_open("classification", models, trainer__max_steps=9, model__pretrained=models["bert"], **given))
    assert set(chosen()) == {"model.pooling"}  # The model, the rate and the length make it a plain run.
    run("fit", *left_open("classification", models, run_dir="b", data__global_batch_size=8, model__warmup_steps=0))
    assert not {"data.global_batch_size", "model.warmup_steps"} & set(chosen("b"))
    assert (settings("b")["model.warmup_steps"], record_of("b")["total_steps"]) == (0, 4 * 5)


def test_steps_and_an_optimiser_take_the_place_of_epochs_and_the_rate(models, capsys):
    run("fit", *left_open("classification", models, trainer__max_steps=30, run_dir="a"))
    assert record_of("a")["step"] == 30
    run("fit", *left_open("classification", models), "--optimizer=SGD", "--optimizer.lr=0.01")
    assert set(logged("run", "learning_rate").values()) == {0.01}
    assert "warning" not in capsys.readouterr().err


def test_a_plain_run_is_the_plain_config_but_for_its_pooling(models):
    args = task("classification", models, data__global_batch_size=..., model__pretrained=models["bert+mean"])
    run("fit", *args)
    run("fit", *args[2:], "--config=plain/classification", "--run_dir=plain")
    assert_same_run("run", "plain")
    assert chosen() == {"model.pooling": "mean"}
    assert (settings()["data.global_batch_size"], settings()["model.fit_head"]) == (16, False)


def test_a_stopped_run_keeps_its_choices_when_the_rules_change(models, monkeypatch):
    args = left_open("classification", models)
    run("fit", *args, "--run_dir=unbroken")
    assert exit_status("fit", *args, with_callback(Interrupt, step=4)) == 143
    monkeypatch.setattr(encoders.ClassDefaults, "choose_for_data", None)
    assert exit_status("fit", *args, with_callback(Interrupt, step=8)) == 143
    run("fit", "--config=run/config.yaml", "--trainer.callbacks=[]")
    assert_same_run("run", "unbroken")
    assert chosen() == chosen("unbroken")


def test_a_finished_run_goes_on_with_a_longer_length_and_refuses_another_rate(models, capsys):
    args = left_open("classification", models)
    run("fit", *args)
    assert "this changes --model.lr" in refusal(capsys, "fit", *args, "--model.lr=0.5")
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("trainer.max_epochs: 5", "trainer.max_epochs: 6"))
    run("fit", "--config=run/config.yaml")
    assert record_of()["step"] == 18
    run("fit", *args, "--trainer.max_steps=20")
    assert record_of()["step"] == 20


def test_a_runs_config_chooses_anew_for_other_data(models):
    run("fit", *left_open("classification", models))
    Path("few.csv").write_text("".join(sample_part("classification", "train").read_text().splitlines(True)[:17]))
    run("fit", "--config=run/config.yaml", "--run_dir=few", "--data.train=few.csv", "--data.val=few.csv")
    assert (chosen()["trainer.max_epochs"], chosen("few")["trainer.max_epochs"]) == (5, 15)


def test_a_run_of_a_release_that_chose_nothing_continues_under_the_bundled_config():
    with tarfile.open(ROOT / "tests/stored/format-1.tar.xz") as files:
        files.extractall(filter="data")
    shutil.copytree("classification/stopped", "as-stored")
    (data,) = Path("classification").glob("data.*")
    sources = [f"--data.{split}={data}" for split in ("train", "val", "test")]
    run("fit", "--config=as-stored/config.yaml", *sources)
    given_then = [
        "--model.eps=1e-3",
        "--trainer.max_steps=6",
        "--data.max_val_examples=8",
        "--trainer.precision=32-true",
        f"--trainer.log_every_n_steps={settings('as-stored')['trainer.log_every_n_steps']}",
    ]
    run("fit", "--config=classification", "--run_dir=classification/stopped", *sources, *given_then)
    assert logged("classification/stopped", "train_loss") == logged("as-stored", "train_loss")


@pytest.mark.parametrize(
    "counts", [{"apples": 2, "pears": 2}, {"apples": 9, "pears": 9, "plums": 1}, {"0": 5, "1": 5, "7": 5}]
)
def test_tiny_classes_and_numbers_as_names(models, counts):
    rows = [(f"{label} of the shop, number {n}", label) for label, count in counts.items() for n in range(count)]
    run("fit", *left_open("classification", models, data__train=write_csv("t.csv", [("text", "label"), *rows])))
    assert checkpoint("run")["lit_text"]["task"]["label_names"] == list(counts)
    assert record_of()["finished"]


def test_a_trial_of_a_few_steps_goes_on_to_a_chosen_end(models):
    run("fit", *left_open("classification", models, trainer__max_steps=2))
    run("fit", *left_open("classification", models))
    assert record_of()["step"] == 15


def test_a_limit_of_time_on_a_resume_keeps_the_epochs(models):
    args = left_open("classification", models, model__schedule="constant")
    assert exit_status("fit", *args, with_callback(Interrupt, step=4)) == 143
    run("fit", *args, "--trainer.max_time=00:00:00:30")
    assert record_of()["step"] == 15


def test_an_edit_of_a_chosen_value_is_checked(models, capsys):
    run("fit", *left_open("classification", models))
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("trainer.max_epochs: 5", "trainer.max_epochs: many"))
    assert "max_epochs" in refusal(capsys, "fit", "--config=run/config.yaml")


def test_a_plain_run_from_a_runs_config_keeps_its_batch_and_clipping(models, capsys):
    run("fit", *left_open("classification", models))
    run("fit", "--config=run/config.yaml", "--run_dir=b", "--model.lr=1e-3", "--trainer.max_epochs=1")
    assert "this is a plain run" in capsys.readouterr().err
    assert (settings("b")["data.global_batch_size"], settings("b")["trainer.gradient_clip_val"]) == (16, 1.0)


def test_a_printed_config_leaves_the_same_options_open(models, capsys):
    args = left_open("classification", models)
    assert exit_status("fit", *args, "--print_config") == 0
    Path("printed.yaml").write_text(capsys.readouterr().out)
    run("fit", "--config=printed.yaml", "--run_dir=printed")
    run("fit", *args)
    assert chosen("printed") == chosen()


def test_a_model_folder_is_read_at_its_own_length_and_another_file_is_validated_whole(models, capsys, monkeypatch):
    monkeypatch.setattr("lit_models.defaults.text_to_text._MAX_VALIDATED", 5)
    run("fit", *left_open("qna", models, trainer__max_steps=1))
    Path("long.txt").write_text("the river " * 100)
    capsys.readouterr()
    run(
        "predict", "--config=qna", "--model.pretrained=run/model", "--model.max_new_tokens=2", "--data.predict=long.txt"
    )
    assert "truncated" not in capsys.readouterr().err
    run("validate", "--config=run/config.yaml", f"--data.val={sample_part('qna', 'train')}")
    assert "on 40 examples" in capsys.readouterr().out


def test_a_runs_pooling_is_not_forced_on_another_base_model(models, capsys):
    run("fit", *left_open("classification", models, trainer__max_steps=1))
    run("fit", *task("classification", models, trainer__max_steps=1, run_dir="first"))
    run("validate", "--config=run/config.yaml", "--run_dir=other", "--model.pretrained=first/model")
    assert logged("other", "eval_acc")[0] == pytest.approx(record_of("first")["best"]["value"])
    run("inspect", "--config=run/config.yaml", f"--model.pretrained={models['roberta']}")
    assert "--model.pooling" not in capsys.readouterr().out


class OwnBatch(ClassificationDataModule):
    def __init__(self, train: str, batch_size: int = 8):
        super().__init__(train=train, global_batch_size=batch_size)


@pytest.mark.parametrize(
    ("flags", "epochs"),
    [
        ([f"--data={__name__}.OwnBatch", f"--data.train={SAMPLES / 'classification.csv'}"], 4),
        (["--lr_scheduler=ReduceLROnPlateau", "--lr_scheduler.monitor=eval_loss", "--data.global_batch_size=40"], 15),
        (["--model.warmup_fraction=0", "--trainer.limit_train_batches=1"], 5),
    ],
)
def test_the_choices_suit_a_users_own_classes_and_options(models, capsys, flags, epochs):
    run("fit", *left_open("classification", models), *flags)
    assert chosen()["trainer.max_epochs"] == epochs
    assert f"which make {record_of()['step']} steps" in capsys.readouterr().err
    assert ("model.warmup_steps" in chosen()) == (epochs == 4)


def test_a_decoder_gets_no_fitted_head(models, capsys):
    args = left_open("classification", models, model__pretrained=models["gpt2"], trainer__max_steps=1)
    assert "cannot be fitted" in refusal(capsys, "fit", *args, "--model.fit_head=true", "--run_dir=refused")
    run("fit", *args)
    assert not chosen()["model.fit_head"]


def test_lora_on_a_folder_with_a_pooling_layer_and_other_labels_is_told_and_saved(models, capsys):
    BertClassifier(models["bert"], ["a", "b"], pooling="mean", dropout=0.0).save_pretrained("base")
    run("fit", *left_open("classification", models, model__pretrained="base", model__lora_rank=2, trainer__max_steps=2))
    assert "The head is new" in capsys.readouterr().err
    run(
        "validate",
        "--config=run/config.yaml",
        "--run_dir=folder",
        "--model.pretrained=run/model",
        "--model.lora_rank=0",
    )
    assert logged("folder", "eval_loss")[0] == pytest.approx(logged("run", "eval_loss")[2], abs=1e-4)
