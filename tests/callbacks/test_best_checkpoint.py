import errno
import os
import shutil
from datetime import timedelta
from pathlib import Path

import pytest
import torch

from callbacks import BestCheckpoint, SaveError, atomic
from callbacks.best_score import Score, best_score
from datamodules import ClassificationDataModule
from lit_models import BertClassifier, DivergedError, ModelError, T5QnA
from lit_models.loading.checkpoints import read_checkpoint
from tests.support import Crash, Interrupt, Recorder, checkpoint, contents, sample_part, trainer


class Scripted(BertClassifier):
    """Scores as it is told to: one accuracy for each epoch."""

    script = ()

    def take_scores(self):
        return super().take_scores() | {"acc": self.script[self.global_step // 10 - 1]}


@pytest.fixture
def fit(models):
    def fit(epochs, script=(0.5,) * 9, start=None, folder="run", callbacks=(), val=True, schedule=None, **options):
        module, saver = Scripted(models["bert"], lr=0.003, schedule="constant"), BestCheckpoint(**options)
        module.script = script
        sources = {
            "train": sample_part("classification", "train"),
            "val": sample_part("classification", "val") if val else None,
        }
        run = trainer(
            max_epochs=epochs,
            callbacks=[*callbacks, saver],
            enable_checkpointing=True,
            default_root_dir=folder,
            **schedule or {},
        )
        run.fit(module, ClassificationDataModule(**sources, global_batch_size=4, val_fraction=0), ckpt_path=start)
        return saver

    return fit


def steps(folder="run"):
    return {path.stem: checkpoint(folder, path.stem)["global_step"] for path in Path(folder, "checkpoints").iterdir()}


def test_last_goes_on_when_the_best_does_not(fit):
    script = (0.9, 0.5, 0.6, 0.7, 0.8)
    fit(4, script)
    assert steps() == {"best": 10, "last": 40}
    recorder = Recorder()
    fit(5, script, "run/checkpoints/last.ckpt", callbacks=[recorder])
    assert list(recorder.steps) == list(range(41, 51))
    assert steps() == {"best": 10, "last": 50}


def test_ties_go_to_the_lower_loss():
    assert Score(2, "eval_acc", 0.5, 1.0).beats(Score(1, "eval_acc", 0.5, 1.1))
    assert not Score(2, "eval_acc", 0.5, 1.2).beats(Score(1, "eval_acc", 0.5, 1.1))
    assert not Score(2, "eval_acc", 0.4, 0.1).beats(Score(1, "eval_acc", 0.5, 1.1))
    assert Score(2, "eval_loss", 0.4, 0.4).beats(Score(1, "eval_loss", 0.5, 0.5))


def test_without_validation_the_epochs_training_loss_decides(fit):
    best = fit(3, val=False).best
    assert (best.metric, best.step) == ("train_epoch_loss", 30)
    assert steps() == {"best": 30, "last": 30}


@pytest.mark.parametrize("copied", [True, False])
def test_another_folder_inherits_the_best_and_leaves_the_first_alone(fit, copied):
    fit(2, (0.9, 0.5))
    before = contents("run")
    if copied:
        shutil.copytree("run", "other")
    fit(3, (0.9, 0.5, 0.6), f"{'other' if copied else 'run'}/checkpoints/last.ckpt", "other")
    assert steps("other") == {"best": 10, "last": 30}
    assert contents("run") == before


def test_a_kill_between_last_and_best_is_mended(fit, monkeypatch):
    fit(1, (0.5,))
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(atomic, "copy_file", lambda *_: (_ for _ in ()).throw(Crash))
        fit(2, (0.5, 0.9), "run/checkpoints/last.ckpt")
    assert steps() == {"best": 10, "last": 20}
    fit(3, (0.5, 0.9, 0.1), "run/checkpoints/last.ckpt")
    assert steps() == {"best": 20, "last": 30}
    assert best_score(read_checkpoint("run/checkpoints/best.ckpt")).value == pytest.approx(0.9)


def test_patience_counts_across_a_resume(fit):
    script = (0.9, 0.5, 0.5, 0.5, 0.95)
    fit(2, script, patience=3)
    for _ in range(2):
        fit(9, script, "run/checkpoints/last.ckpt", patience=3)
        assert steps() == {"best": 10, "last": 40}


@pytest.mark.parametrize(("keep", "kept"), [(0, []), (2, [15, 18]), (-1, [3, 6, 9, 12, 15, 18])])
def test_step_files(fit, keep, kept):
    fit(2, (0.9, 0.1), every_n_steps=3, keep=keep)
    assert steps() == {"best": 10, "last": 20} | {f"step-{step}": step for step in kept}


def test_the_clock_saves_too(fit):
    with pytest.raises(Crash):
        fit(1, callbacks=[Interrupt(7, how="crash")], every_minutes=1e-9)
    assert steps() == {"last": 6}


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EACCES])
def test_a_failed_save_is_loud_and_leaves_the_older_files_whole(fit, monkeypatch, code):
    fit(1)
    before = contents("run")

    def fail_half_way(content, file):
        file.write(b"half")
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(torch, "save", fail_half_way)
    with pytest.raises(SaveError, match=f"last.ckpt: {os.strerror(code)}"):
        fit(2, start="run/checkpoints/last.ckpt")
    assert contents("run") == before


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_really_full_device_is_named_as_the_cause(fit):
    Path("run/checkpoints").mkdir(parents=True)
    atomic.partial_path(Path("run/checkpoints/last.ckpt")).symlink_to("/dev/full")
    with pytest.raises(SaveError, match="No space left"):
        fit(1)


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


@pytest.mark.parametrize("name", ["eval_distinct_words", "eval_preferred"])
def test_a_name_that_only_holds_the_letters_of_an_error_is_no_error(models, name):
    saver = BestCheckpoint(monitor=name)
    saver.setup(trainer(), T5QnA(models["t5"]), "fit")
    assert saver.mode == "max"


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


def test_a_validation_replaces_the_training_loss_that_an_older_release_took_for_the_best():
    stored = Score(10, "train_epoch_loss", 1.7, 1.7)
    assert Score(50, "eval_acc", 0.3, 1.0).beats(stored, "max")
    assert not stored.beats(Score(5, "eval_acc", 0.3, 1.0), "min")


def test_a_rewind_goes_back_to_the_best_of_that_time_and_keeps_the_abandoned_one(fit):
    fit(3, (0.7, 0.5, 0.9), every_n_steps=4, keep=-1)
    best = fit(2, (0.7, 0.6), "run/checkpoints/step-12.ckpt", every_n_steps=4, keep=-1).best
    assert (best.step, best.value, steps()["best"], steps()["last"]) == (10, 0.7, 10, 20)
    assert sorted(os.listdir("run/checkpoints-former")) == ["abandoned-30.ckpt", "best-10.ckpt"]


def test_former_bests_go_with_the_step_files_that_need_them(fit):
    fit(4, (0.1, 0.2, 0.3, 0.4), every_n_steps=7, keep=2)
    assert set(steps()) == {"best", "last", "step-28", "step-35"}
    assert sorted(os.listdir("run/checkpoints-former")) == ["best-20.ckpt", "best-30.ckpt"]


def test_a_new_run_does_not_begin_on_a_guess_of_its_monitors_direction(fit):
    with pytest.raises(ModelError, match=r"--checkpoint\.mode min or max"):
        fit(1, monitor="eval_mistakes")
