"""A signal stops a command cleanly at any point, and SLURM's has the job requeued."""

import pkgutil
import signal
import time
from pathlib import Path

import pytest

import lit_runner
from lit_runner import stopping
from tests.lit_runner.studies.helpers import assert_same_study, study
from tests.support import (
    ROOT,
    Interrupt,
    assert_same_run,
    contents,
    exit_status,
    finish,
    free_port,
    record_of,
    run,
    slow,
    spawn,
    task,
    with_callback,
)

pytestmark = pytest.mark.usefixtures("slurm_job")

IMPORTING = "lit_runner.entry._import_without_gc"
LOADING = "lit_runner.fitting.preflight.load_data"
LAST_SAVE = "callbacks.BestCheckpoint.on_train_end"
EXPORTING = "lit_runner.fitting.results.fill_plain"
BETWEEN_FOLDS = "lit_runner.studies.folds._announce"


@pytest.fixture
def signal_at(monkeypatch):
    """Has the first call of a function send a signal. A signal that nothing handles fails the test."""

    def arrange(target, name="SIGUSR1"):
        function = pkgutil.resolve_name(target)

        def signalling(*args, **kwargs):
            monkeypatch.setattr(target, function)
            assert callable(signal.getsignal(signal.Signals[name])), "the signal would kill the process"
            signal.raise_signal(signal.Signals[name])
            return function(*args, **kwargs)

        monkeypatch.setattr(target, signalling)

    return arrange


def requeues():
    return Path("called").read_text().count("requeue 77") if Path("called").exists() else 0


def test_in_training_the_run_is_saved_and_then_requeued(models):
    assert exit_status("fit", *task("qna", models), with_callback(Interrupt, step=4, how="SIGUSR1")) == 138
    assert Path("called").read_text().splitlines() == ["last.ckpt", "requeue 77"]


@pytest.mark.parametrize("name", ["SIGUSR1", "SIGTERM"])
def test_a_run_that_is_stopped_at_each_stage_ends_as_an_unbroken_one(models, signal_at, capsys, name):
    args = ["fit", *task("qna", models, trainer__max_steps=2)]
    run(*args, "--run_dir=unbroken")
    for stage in (LOADING, LAST_SAVE, EXPORTING):
        signal_at(stage, name)
        assert exit_status(*args) == 128 + signal.Signals[name]
        assert capsys.readouterr().err.count(f"Stopped by {name}") == 1
    assert requeues() == (3 if name == "SIGUSR1" else 0)
    run(*args)
    assert_same_run("run", "unbroken")
    assert record_of()["model_hashes"] == record_of("unbroken")["model_hashes"]


@pytest.mark.parametrize("name", ["SIGUSR1", slow("SIGTERM")])
def test_a_study_stops_at_a_folds_last_save_and_between_folds(models, signal_at, capsys, name):
    args = ["fit", *study("classification", models, folds=2)]
    run(*args, "--run_dir=unbroken")
    for stage in (LAST_SAVE, BETWEEN_FOLDS):
        signal_at(stage, name)
        assert exit_status(*args) == 128 + signal.Signals[name]
        assert not Path("run/folds/fold-2").exists()
    assert f"Stopped by {name} in fold 1 of 2; step 3 is saved" in capsys.readouterr().err
    assert requeues() == (2 if name == "SIGUSR1" else 0)
    run(*args)
    assert_same_study("run", "unbroken")


def test_a_search_stops_between_trials(models, signal_at, capsys):
    signal_at("lit_runner.studies.tune._Search._add_trial")
    args = task("qna", models, trainer__max_steps=1, model__lr=..., trials=2, overwrite=True)
    assert exit_status("tune", *args) == 138
    assert "run the same command without --overwrite" in capsys.readouterr().err
    assert requeues() == 1


@pytest.mark.parametrize("command", ["fit", "test"])
def test_a_signal_during_the_imports_is_kept(finished, signal_at, command):
    signal_at(IMPORTING)
    assert exit_status(command, finished) == 138
    assert requeues() == 1


def test_the_function_fit_is_stopped_as_the_command_is(finished, signal_at):
    signal_at(LOADING)
    with pytest.raises(SystemExit, match="138"):
        lit_runner.fit("run/config.yaml")
    assert requeues() == 1
    assert signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL


@pytest.mark.parametrize("flag", ["--overwrite=true", "--ckpt_path=run/checkpoints/step-4.ckpt"])
def test_a_job_is_not_requeued_to_continue_the_run_that_it_was_to_replace(finished, signal_at, capsys, flag):
    before = contents("run")
    signal_at(LOADING)
    assert exit_status("fit", finished, flag) == 138
    assert "has not taken effect yet. Submit it again" in capsys.readouterr().err
    assert requeues() == 0
    assert contents("run") == before


def test_the_sigterm_that_follows_a_requeue_does_not_cut_the_cleanup_short():
    with pytest.raises(SystemExit, match="138"), stopping.for_run(stopping.Restart()):
        try:
            signal.raise_signal(signal.SIGUSR1)
        finally:
            signal.raise_signal(signal.SIGTERM)
            Path("cleaned").touch()
    assert Path("cleaned").exists()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_signal_that_interrupts_a_finalizer_is_not_lost():
    class Garbage:
        def __del__(self):
            signal.raise_signal(signal.SIGUSR1)

    with pytest.raises(SystemExit, match="138"), stopping.for_run(stopping.Restart()):
        Garbage()
        time.sleep(10)
    assert requeues() == 1


def test_an_exit_that_a_library_turns_into_an_error_is_still_a_stop():
    with pytest.raises(SystemExit, match="143"), stopping.for_run(stopping.Restart()):
        try:
            signal.raise_signal(signal.SIGTERM)
        except BaseException as error:
            raise RuntimeError from error


@pytest.mark.slow
@pytest.mark.parametrize("stage", [LOADING, LAST_SAVE])
def test_two_tasks_stop_together_and_continue(models, stage):
    script = f"""
import signal, sys, unittest.mock, pkgutil, lit_runner
function = pkgutil.resolve_name({stage!r})
def signalling(*args):
    signal.raise_signal(signal.SIGUSR1)
    return function(*args)
with unittest.mock.patch({stage!r}, signalling):
    lit_runner.main()
"""
    args = ["fit", *task("qna", models, trainer__max_steps=2, trainer__devices=2)]

    def srun(*program, status):
        job = {"SLURM_NTASKS": "2", "SLURM_NTASKS_PER_NODE": "2"}
        job |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
        tasks = [spawn(*program, *args, env=job | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank}) for rank in "01"]
        try:
            return [finish(process, status) for process in tasks]
        finally:
            tasks[1].kill()

    assert not any("Traceback" in output for output in srun("-c", script, status=138))
    assert requeues() >= 1
    assert "on 2 x cpu" in srun(ROOT / "run.py", status=0)[0]
    assert record_of()["finished"]


@pytest.mark.slow
def test_a_rank_that_crashes_does_not_wait_for_the_others_at_its_exit():
    program = """
import atexit
from lightning.fabric.utilities import distributed
from lit_runner import entry

distributed._distributed_is_initialized = lambda: print("It waits for its peers.")
atexit.register(distributed._destroy_dist_connection)  # As Lightning does for NCCL.
entry._dispatch = lambda args: 1 / 0
entry.main(["fit"])
"""
    output = finish(spawn("-c", program), status=1)
    assert "ZeroDivisionError" in output
    assert "It waits" not in output
