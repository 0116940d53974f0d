"""The options that every LightningCLI has."""

import json
from pathlib import Path

import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, EMAWeightAveraging, StochasticWeightAveraging
from safetensors.torch import load_file

from tests.support import (
    Interrupt,
    assert_same_run,
    checkpoint,
    exit_status,
    logged,
    refusal,
    run,
    sample_part,
    slow,
    task,
    with_callback,
)


def classification(models, **options):
    return ["fit", *task("classification", models, data__global_batch_size=10, **options)]


def torchs_rates(scheduler, count, **options):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    schedule = scheduler(optimizer, **options)
    return [(optimizer.param_groups[0]["lr"], optimizer.step(), schedule.step())[0] for _ in range(count)]


def test_a_torch_optimiser_and_scheduler_train_and_resume(models, capsys):
    theirs = ["--optimizer=SGD", "--optimizer.lr=0.1", "--optimizer.momentum=0.9"]
    args = [
        *classification(models, trainer__max_epochs=3),
        *theirs,
        "--lr_scheduler=StepLR",
        "--lr_scheduler.step_size=1",
    ]
    run(*args, "--run_dir=unbroken")
    assert "--optimizer takes the place of --model.lr." in capsys.readouterr().err
    expected = [rate for rate in torchs_rates(torch.optim.lr_scheduler.StepLR, 3, step_size=1) for _ in range(4)]
    assert list(logged("unbroken", "learning_rate").values()) == pytest.approx(expected)
    assert list(checkpoint("unbroken")["optimizer_states"][0]["state"][0]) == ["momentum_buffer"]
    for step in (4, 6):
        assert exit_status(*args, with_callback(Interrupt, step=step)) == 143
    assert "--optimizer.lr from 0.1 to 0.2" in refusal(capsys, *args, "--optimizer.lr=0.2")
    assert "--optimizer from" in refusal(capsys, *classification(models))
    run("fit", "--config=run/config.yaml", "--trainer.callbacks=null")
    assert_same_run("run", "unbroken")


def test_a_scheduler_alone_drives_our_optimiser_and_one_cycle_moves_with_each_step(models):
    options = {"max_lr": 0.01, "total_steps": 8}
    run(*classification(models), "--lr_scheduler=OneCycleLR", *(f"--lr_scheduler.{k}={v}" for k, v in options.items()))
    expected = torchs_rates(torch.optim.lr_scheduler.OneCycleLR, 8, **options)
    assert list(logged("run", "learning_rate").values()) == pytest.approx(expected)


def test_a_plateau_is_noticed_across_a_resume(models, capsys):
    plateau = ["--lr_scheduler=ReduceLROnPlateau", "--lr_scheduler.monitor=eval_acc", "--lr_scheduler.patience=0"]
    args = [*classification(models, trainer__max_epochs=3, model__lr=1e-6), *plateau]
    assert "--lr_scheduler.mode max" in refusal(capsys, *args)
    args.append("--lr_scheduler.mode=max")
    run(*args, "--run_dir=unbroken")
    assert logged("unbroken", "learning_rate")[9] == pytest.approx(1e-7)
    assert exit_status(*args, with_callback(Interrupt, step=9, how="SIGTERM", when="batch"), "--run_dir=late") == 143
    assert exit_status(*args, with_callback(Interrupt, step=8, when="validated")) == 143
    for folder in ("run", "late"):
        run(*args, f"--run_dir={folder}")
        assert_same_run(folder, "unbroken")


def test_a_warm_up_as_a_share_takes_the_place_of_one_in_steps(models, capsys):
    run(*classification(models, model__warmup_steps=2, run_dir="steps"))
    run(*classification(models, model__warmup_steps=100, model__warmup_fraction=0.2))
    assert "takes the place of --model.warmup_steps" in capsys.readouterr().err
    assert_same_run("run", "steps")


@pytest.mark.parametrize(("interval", "steps"), [slow(0.5, [2, 4, 6, 8]), (0.9, [3, 7, 8]), slow(6, [2, 4, 6, 8])])
def test_val_check_interval_falls_between_steps_and_resumes(models, interval, steps):
    args = classification(models, trainer__val_check_interval=interval, trainer__accumulate_grad_batches=3)
    run(*args, "--run_dir=unbroken")
    assert list(logged("unbroken", "eval_loss")) == steps
    assert exit_status(*args, with_callback(Interrupt, step=steps[0], when="validated")) == 143
    run(*args)
    assert_same_run("run", "unbroken")


def test_overfit_batches_and_the_profiler(models, capsys):
    run(
        *classification(models, trainer__overfit_batches=1, trainer__max_epochs=20, model__lr=0.02),
        "--trainer.profiler=simple",
    )
    assert logged("run", "train_loss")[20] < 0.5 * logged("run", "train_loss")[1]
    assert "training_step" in Path("run/profile/fit-profile.txt").read_text()
    assert "run/profile" in capsys.readouterr().err


@pytest.mark.parametrize("rank", [0, slow(2)])
def test_the_average_that_is_validated_is_saved_tested_and_exported(models, rank):
    options = {"data__test": sample_part("classification", "val"), "model__lora_rank": rank, "model__lr": 0.02}
    args = [*classification(models, **options), with_callback(EMAWeightAveraging, decay=0.8)]
    run(*args, "--run_dir=unbroken")
    assert exit_status(*args, with_callback(Interrupt, step=6)) == 143
    run(*args)
    assert_same_run("run", "unbroken")
    best, saved = json.loads(Path("run/run.json").read_text())["best"]["step"], checkpoint("run", "best")
    assert logged("run", "test_loss")[8] == pytest.approx(logged("run", "eval_loss")[best], abs=1e-6)
    pooler = load_file("run/model/model.safetensors")["bert.pooler.dense.weight"]
    assert pooler.equal(saved["state_dict"]["model.bert.pooler.dense.weight"])
    assert not pooler.equal(saved["current_model_state"]["model.bert.pooler.dense.weight"])


def test_a_run_that_early_stopping_has_ended_stays_ended(models, capsys):
    stopping = with_callback(EarlyStopping, monitor="eval_loss", patience=1, verbose=True)
    for _ in range(2):
        run(*classification(models, model__lr=0.0, trainer__max_epochs=9), stopping)
    assert list(logged("run", "eval_loss")) == [4, 8]
    assert "already finished" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--optimizer=SGD", "--optimizer.lr=-1"], "--optimizer: Invalid learning rate"),
        (["--optimizer=SDG"], "SDG"),
        (["--lr_scheduler=StepLR"], "step_size"),
        (["--model.warmup_fraction=10"], "from 0 to 1"),
        (["--trainer.val_check_interval=5"], "--val_every_n_steps"),
        ([with_callback(StochasticWeightAveraging, swa_lrs=0.1)], "EMAWeightAveraging"),
    ],
)
def test_mistakes(models, capsys, more, cause):
    assert cause in refusal(capsys, *classification(models), *more)
    assert not Path("run").exists()
