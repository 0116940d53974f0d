from datetime import timedelta
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from lit_models import DivergedError
from tests.callbacks.scripted import steps
from tests.support import (
    Crash,
    Interrupt,
    Recorder,
    assert_same_run,
    checkpoint,
    exit_status,
    logged,
    run,
    task,
    with_callback,
)


def test_last_goes_on_when_the_best_does_not(fit):
    script = (0.9, 0.5, 0.6, 0.7, 0.8)
    fit(4, script)
    assert steps() == {"best": 10, "last": 40}
    recorder = Recorder()
    fit(5, script, "run/checkpoints/last.ckpt", callbacks=[recorder])
    assert list(recorder.steps) == list(range(41, 51))
    assert steps() == {"best": 10, "last": 50}


def test_without_validation_the_epochs_training_loss_decides(fit):
    best = fit(3, val=False).best
    assert (best.metric, best.step) == ("train_epoch_loss", 30)
    assert steps() == {"best": 30, "last": 30}


def test_patience_counts_across_a_resume(fit):
    script = (0.9, 0.5, 0.5, 0.5, 0.95)
    fit(2, script, patience=3)
    for _ in range(2):
        fit(9, script, "run/checkpoints/last.ckpt", patience=3)
        assert steps() == {"best": 10, "last": 40}


def test_the_clock_saves_too(fit):
    with pytest.raises(Crash):
        fit(1, callbacks=[Interrupt(7, how="crash")], every_minutes=1e-9)
    assert steps() == {"last": 6}


class Poison(Recorder):
    def __init__(self, where):
        super().__init__()
        self.where = where

    def on_train_batch_start(self, trainer, module, *_):
        if (self.where, trainer.global_step) == ("loss", 12):
            module.model.classifier.register_forward_hook(lambda _, inputs, output: output * torch.nan)

    def on_before_optimizer_step(self, trainer, module, optimizer):
        if (self.where, trainer.global_step) == ("gradient", 12):
            module.model.classifier.bias.grad[0] = torch.nan


@pytest.mark.parametrize(("where", "every", "last"), [("loss", 1, 12), ("gradient", 1, 12), ("loss", None, 10)])
def test_a_nan_is_reported_with_its_step_and_never_saved(fit, where, every, last):
    with pytest.raises(DivergedError, match=r"step 13.*--model\.lr"):
        fit(2, callbacks=[Poison(where)], every_n_steps=every)
    assert steps() == {"best": 10, "last": last}
    assert all(value.isfinite().all() for value in checkpoint("run")["state_dict"].values())


def test_a_training_loss_never_competes_with_a_validation(fit):
    """Before the first validation, and after each resume, Lightning does not yet know that there will be one."""
    script = (None, None, 0.8, None, None, 0.3)
    every_third = {"check_val_every_n_epoch": 3}
    with pytest.raises(Crash):
        fit(6, script, callbacks=[Interrupt(35, how="crash")], schedule=every_third, patience=2)
    best = fit(6, script, "run/checkpoints/last.ckpt", schedule=every_third, patience=2).best
    assert (best.metric, best.step, best.value) == ("eval_acc", 30, 0.8)
    assert steps() == {"best": 30, "last": 60}


def test_a_run_whose_time_is_up_is_validated_whatever_the_schedule(fit):
    best = fit(9, schedule={"check_val_every_n_epoch": 5, "max_time": timedelta(microseconds=1)}).best
    assert (best.metric, best.value) == ("eval_acc", 0.5)


def test_the_starting_model_stays_the_best_through_a_stop_until_training_beats_it(models):
    args = task("qna", models, model__lr=30.0, checkpoint__include_start=...)
    run("fit", *args, "--run_dir=unbroken")
    assert exit_status("fit", *args, with_callback(Interrupt, step=3)) == 143
    run("fit", *args)
    assert_same_run("run", "unbroken")
    assert list(logged("run", "eval_loss")) == [0, 10, 20]
    saved = load_file("run/model/model.safetensors")
    torch.testing.assert_close(saved, load_file(f"{models['t5']}/model.safetensors"), atol=0, rtol=0)


def test_a_run_that_dies_after_its_first_validation_starts_anew_with_any_settings(models):
    with pytest.raises(Crash):
        run("fit", *task("qna", models, checkpoint__include_start=...), with_callback(Interrupt, step=1, how="crash"))
    assert [path.name for path in Path("run/checkpoints").iterdir()] == ["best.ckpt"]
    run("fit", *task("qna", models, data__global_batch_size=8, checkpoint__include_start=...))
    assert sorted(path.name for path in Path("run/checkpoints").iterdir()) == ["best.ckpt", "last.ckpt"]
    assert list(logged("run", "eval_loss")) == [0, 5, 10]


def test_without_validation_data_only_the_epochs_that_are_due_are_saved(models):
    options = {"data__train": "sample:classification", "data__val_fraction": 0, "data__global_batch_size": 60}
    args = task("classification", models, trainer__max_epochs=5, checkpoint__keep=-1, **options)
    run("fit", *args, "--trainer.check_val_every_n_epoch=3")
    assert sorted(path.name for path in Path("run/checkpoints").glob("step-*")) == ["step-10.ckpt", "step-6.ckpt"]
