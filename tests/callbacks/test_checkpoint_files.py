import errno
import os
import shutil
from pathlib import Path

import pytest
import torch

from callbacks import SaveError, atomic
from callbacks.best_score import best_score
from lit_models.loading.checkpoints import read_checkpoint
from tests.callbacks.scripted import steps
from tests.support import Crash, contents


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


@pytest.mark.parametrize(("keep", "kept"), [(0, []), (2, [15, 18]), (-1, [3, 6, 9, 12, 15, 18])])
def test_step_files(fit, keep, kept):
    fit(2, (0.9, 0.1), every_n_steps=3, keep=keep)
    assert steps() == {"best": 10, "last": 20} | {f"step-{step}": step for step in kept}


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


def test_a_rewind_goes_back_to_the_best_of_that_time_and_keeps_the_abandoned_one(fit):
    fit(3, (0.7, 0.5, 0.9), every_n_steps=4, keep=-1)
    best = fit(2, (0.7, 0.6), "run/checkpoints/step-12.ckpt", every_n_steps=4, keep=-1).best
    assert (best.step, best.value, steps()["best"], steps()["last"]) == (10, 0.7, 10, 20)
    assert sorted(os.listdir("run/checkpoints-former")) == ["abandoned-30.ckpt", "best-10.ckpt"]


def test_former_bests_go_with_the_step_files_that_need_them(fit):
    fit(4, (0.1, 0.2, 0.3, 0.4), every_n_steps=7, keep=2)
    assert set(steps()) == {"best", "last", "step-28", "step-35"}
    assert sorted(os.listdir("run/checkpoints-former")) == ["best-20.ckpt", "best-30.ckpt"]
