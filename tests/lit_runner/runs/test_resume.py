import json
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch
import yaml

from callbacks.best_score import best_score
from datamodules.batching.loader import StepLoader
from lit_models.loading.checkpoints import read_checkpoint
from lit_runner.loggers import jsonl
from tests.support import (
    Crash,
    Interrupt,
    assert_same_run,
    checkpoint,
    contents,
    exit_status,
    logged,
    read_jsonl,
    refusal,
    run,
    sample_part,
    slow,
    slow_but,
    task,
    with_callback,
)  # fmt: skip


def stop(args, step, **how):
    expected = 128 + signal.Signals[how.get("how", "SIGTERM")]
    assert exit_status("fit", *args, with_callback(Interrupt, step=step, **how)) == expected


@pytest.mark.parametrize("accumulates", [True, slow(False)])
@pytest.mark.parametrize("name", slow_but("qna", "tagging"))
def test_a_run_stopped_again_and_again_equals_an_unbroken_one(models, name, accumulates):
    options = {"trainer__accumulate_grad_batches": 3, "data__num_workers": 2, "trainer__log_every_n_steps": 4}
    options = options if accumulates else {}
    if name == "extractive-qa":  # Its 40 rows make more windows.
        options["data__global_batch_size"] = 6
    args = task(name, models, val_every_n_steps=6, model__dropout=0.2, data__eval_batch_size=4, **options)
    run("fit", *args, "--run_dir=unbroken")
    epoch = checkpoint("unbroken")["global_step"] // 2
    assert 8 < epoch <= 12
    # Mid-epoch; just before, in and just after a validation; on an epoch's last step; and in the next epoch.
    for step, when in (
        (3, "batch"),
        (6, "batch"),
        (6, "validation"),
        (6, "validated"),
        (epoch, "batch"),
        (13, "batch"),
    ):
        stop(args, step, when=when)
        assert checkpoint("run")["global_step"] == step
    run("fit", *args)
    assert_same_run("run", "unbroken")
    assert [step for step in logged("run", "eval_loss") if step] == sorted({6, 12, 18, 2 * epoch})


@pytest.mark.parametrize(
    "options",
    [
        {},
        slow({"trainer__max_steps": 17, "model__optimizer": "adafactor"}),
        slow({"model__lora_rank": 2}),
        {"data__val_fraction": 0, "data__train": "sample:qna", "data__global_batch_size": 22},
    ],
    ids=["epochs", "steps", "lora", "no validation"],
)
def test_crashes_and_stops_at_the_ends_of_epochs_and_of_the_run(models, options):
    args = task("qna", models, checkpoint__every_n_steps=4, **options)
    run("fit", *args, "--run_dir=unbroken")
    last = checkpoint("unbroken")["global_step"]
    for step in (2, 7):
        with pytest.raises(Crash):
            run("fit", *args, with_callback(Interrupt, step=step, how="crash"))
    stop(args, 10, how="SIGINT")
    with pytest.raises(Crash):
        run("fit", *args, with_callback(Interrupt, step=15, how="crash"))
    stop(args, last)
    assert not Path("run/model").exists()
    run("fit", *args)
    assert_same_run("run", "unbroken")
    assert contents("run/model") == contents("unbroken/model")


def test_a_mixture_from_scratch_resumes_exactly(models):
    sources = [str(sample_part("mlm", "train")), str(sample_part("mlm", "val"))]
    args = task(
        "mlm",
        models,
        data__train=sources,
        data__weights=[1, 2],
        model__from_scratch=True,
        model__pretrained=models["flan"],
    )
    run("fit", *args, "--run_dir=unbroken")
    stop(args, 13)
    run("fit", *args)
    assert_same_run("run", "unbroken")


def test_validating_the_best_file_gives_its_recorded_score(models):
    args = task("classification", models, val_every_n_steps=5, checkpoint__every_n_steps=5)
    stop(args, 5)
    run("fit", *args)
    best = best_score(read_checkpoint("run/checkpoints/best.ckpt"))
    run("validate", "--config=run/config.yaml")
    row = logged("run")[-1]
    assert (row["step"], row["eval_acc"], row["eval_loss"]) == (best.step, pytest.approx(best.value), best.loss)
    assert all(round(12 * accuracy, 4).is_integer() for accuracy in logged("run", "eval_acc").values())


def test_speed_settings_may_change_and_the_run_may_grow(models, capsys):
    args = task("qna", models, model__dropout=0.0, model__schedule="constant", model__eps=1e-3)
    run("fit", *args, "--run_dir=unbroken")
    run("fit", *args, "--trainer.max_steps=7")
    run("fit", *args, "--trainer.max_steps=14", "--trainer.accumulate_grad_batches=2", "--data.packing=false")
    assert "Changed: --data.packing from true to false." in capsys.readouterr().err
    run("fit", "--config=run/config.yaml", "--trainer.max_steps=19", "--model.num_beams=2")
    run("fit", "--config=run/config.yaml", "--trainer.max_steps=-1", "--trainer.precision=bf16-mixed")
    ours, theirs = (list(logged(folder, "train_loss").values()) for folder in ("run", "unbroken"))
    assert ours[:19] == pytest.approx(theirs[:19], abs=1e-4)
    assert ours[19] == pytest.approx(theirs[19], abs=0.1)
    assert json.loads(Path("run/model/generation_config.json").read_text())["num_beams"] == 2


def test_a_longer_run_stretches_its_schedule(models):
    for steps in (4, 8):
        run("fit", *task("qna", models, trainer__max_steps=steps, model__lr=0.008))
    assert list(logged("run", "learning_rate").values()) == pytest.approx(
        [0.008, 0.006, 0.004, 0.002, 0.004, 0.003, 0.002, 0.001]
    )


def test_a_far_step_is_reached_without_building_the_ones_before(models, monkeypatch):
    args = task("qna", models, trainer__max_epochs=-1, model__schedule="constant")
    run("fit", *args, "--trainer.max_steps=3")
    torch.save(checkpoint("run") | {"global_step": 100_003}, "run/checkpoints/last.ckpt")
    built, original = [], StepLoader.batches
    monkeypatch.setattr(
        StepLoader,
        "batches",
        lambda self, *at: (self.plan.seed is not None and built.append(at[:2])) or original(self, *at),
    )
    run("fit", *args, "--trainer.max_steps=100005")
    assert built == [(10_000, 3), (10_000, 4)]


def test_what_would_make_another_run_is_refused_by_name_and_harms_nothing(models, capsys):
    train, val = (shutil.copy(sample_part("qna", split), f"{split}.csv") for split in ("train", "val"))
    args = task("qna", models, data__train=train, data__val=val)
    stop(args, 3)
    before = contents("run")
    for flag in (
        "--model.lr=0.1",
        "--seed_everything=1",
        "--data.global_batch_size=5",
        f"--model.pretrained={models['flan']}",
        "--data.prefix=x",
        "--trainer.gradient_clip_val=9",
    ):
        message = refusal(capsys, "fit", *args, flag)
        assert flag.partition("=")[0] in message
        assert "--overwrite" in message
    for name in (val, train):
        Path(name).write_text(Path(name).read_text().replace("capital", "city"))
        assert f"--data.{Path(name).stem}" in refusal(capsys, "fit", *args)
    assert "no such file" in refusal(capsys, "fit", *args, "--overwrite=true", "--data.train=absent.csv")
    assert contents("run") == before
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    config["model"]["init_args"]["lr"] = 0.5
    Path("run/config.yaml").write_text(yaml.safe_dump(config))
    assert "--model.lr" in refusal(capsys, "fit", "--config=run/config.yaml")


def test_a_moved_run_continues_with_moved_data_and_without_its_base(models):
    shutil.copytree(models["t5"], "base")
    run("fit", *task("qna", models, run_dir="unbroken"))
    stop(task("qna", models, model__pretrained="base"), 5)
    shutil.rmtree("base")
    shutil.move("run", "moved")
    Path("resaved.csv").write_bytes(sample_part("qna", "train").read_text().encode("utf-16"))
    run("fit", "--config=moved/config.yaml", "--data.train=resaved.csv")
    assert_same_run("moved", "unbroken")
    assert not Path("run").exists()


def test_a_finished_run_says_so_and_overwrite_deletes_only_its_own_files(models, capsys):
    args = task("qna", models, checkpoint__keep=-1)
    run("fit", *args)
    for name in ("notes.txt", "checkpoints/mine.ckpt"):
        Path("run", name).write_text("mine")
    before = contents("run")
    run("fit", *args)
    assert "already finished" in capsys.readouterr().out
    assert contents("run") == before
    assert "--model.pretrained" in refusal(capsys, "fit", *args, "--overwrite=true", "--model.pretrained=run/model")
    run("fit", *args, "--overwrite=true", "--trainer.max_steps=2", "--model.lr=0.1")
    assert sorted(os.listdir("run/checkpoints")) == ["best.ckpt", "last.ckpt", "mine.ckpt", "step-2.ckpt"]
    assert list(logged("run", "train_loss")) == [1, 2]
    assert Path("run/notes.txt").exists()
    run("fit", "--config=run/config.yaml")
    assert "already finished" in capsys.readouterr().out


def test_a_branch_takes_new_settings_and_leaves_its_origin_alone(models, capsys):
    args = task("qna", models, model__schedule="constant")
    stop(args, 12)
    before = contents("run")
    branch = [*args, "--run_dir=branch", "--ckpt_path=run/checkpoints/last.ckpt", "--model.lr=0.0001"]
    assert "--data.global_batch_size" in refusal(capsys, "fit", *branch, "--data.global_batch_size=3")
    with pytest.raises(Crash):
        run("fit", *branch, with_callback(Interrupt, step=13, how="crash"))
    stop(branch, 15)
    run("fit", *branch)
    messages = capsys.readouterr().err
    assert "Continuing from step 15" in messages
    assert "trains nothing" not in messages
    assert list(logged("branch", "learning_rate").values()) == [0.003] * 12 + [0.0001] * 8
    assert contents("run") == before
    assert "already holds a run" in refusal(capsys, "fit", *args, "--ckpt_path=branch/checkpoints/last.ckpt")


def test_a_branch_from_a_finished_run_says_that_it_trains_nothing(models, capsys):
    args = [*task("qna", models), "--trainer.max_steps=2"]
    run("fit", *args)
    branch = [*args, "--run_dir=branch", "--ckpt_path=run/checkpoints/last.ckpt", "--model.lr=0.0001"]
    run("fit", *branch)
    assert "this branch trains nothing. To go on, raise --trainer.max_steps." in capsys.readouterr().err
    run("fit", *branch, "--trainer.max_steps=3")
    assert "trains nothing" not in capsys.readouterr().err
    assert list(logged("branch", "train_loss")) == [1, 2, 3]


@pytest.mark.parametrize("damage", [slow("cut"), "flipped", slow("deleted")])
def test_a_damaged_last_is_reported_with_the_newest_whole_one(models, capsys, damage):
    args = task("qna", models, checkpoint__every_n_steps=3, checkpoint__keep=2)
    run("fit", *args, "--run_dir=unbroken")
    stop(args, 14)
    last = Path("run/checkpoints/last.ckpt")
    content = bytearray(last.read_bytes())
    content[-200_000:-199_000] = bytes(255 - byte for byte in content[-200_000:-199_000])
    last.write_bytes(content[:5000] if damage == "cut" else content)
    if damage == "deleted":
        last.unlink()
    assert "--ckpt_path run/checkpoints/step-12.ckpt" in refusal(capsys, "fit", *args)
    run("fit", *args, "--ckpt_path=run/checkpoints/step-12.ckpt")
    assert_same_run("run", "unbroken")


def test_rewinding_drops_later_and_torn_rows():
    rows = [
        {"step": 1, "train_loss": 1},
        {"step": 2, "train_loss": 1},
        {"step": 3, "train_loss": 1},
        {"step": 2, "test_loss": 1},
    ]
    Path("metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows) + '{"step": 1, "tr')
    jsonl.rewind(Path("metrics.jsonl"), 2)
    assert read_jsonl("metrics.jsonl") == [rows[0], rows[1], rows[3]]


def test_overwrite_is_not_repeated_by_the_advice_or_by_a_requeue(models, capsys, monkeypatch):
    args = task("qna", models, overwrite=True)
    stop(args, 5)
    assert "run the same command without --overwrite" in capsys.readouterr().err
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    run("fit", *args)
    assert "Continuing from step 5" in capsys.readouterr().err


def test_a_stopped_run_can_be_ended_where_it_is_and_not_before(models, capsys):
    args = task("qna", models)
    stop(args, 19)
    assert "--trainer.max_steps 19" in refusal(capsys, "fit", *args, "--trainer.max_epochs=1")
    run("fit", *args, "--trainer.max_steps=19")
    assert list(logged("run", "eval_loss")) == [10, 19]
    assert checkpoint("run", "best")["global_step"] == 19


def test_max_time_ends_a_run_and_says_so(models, capsys):
    args = task("qna", models, trainer__max_epochs=9999)
    run("fit", *args, "--trainer.max_time=00:00:00:01")
    assert "--trainer.max_time ended the run" in capsys.readouterr().err
    run("fit", *args, "--trainer.max_time=00:00:00:01")
    assert "raise --trainer.max_time" in capsys.readouterr().out
