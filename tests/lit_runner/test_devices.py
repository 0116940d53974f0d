"""The number of processes, and how the model is spread over them, change the speed alone."""

import json
import os
import re
import signal
import time
from pathlib import Path

import pytest
import torch
from lightning import Callback

from tests.support import (
    ROOT,
    TASKS,
    Crash,
    Interrupt,
    assert_same_run,
    checkpoint,
    chosen,
    close_to,
    exit_status,
    finish,
    free_port,
    left_open,
    logged,
    read_jsonl,
    record_of,
    run,
    sample_part,
    slow,
    spawn,
    task,
    with_callback,
    write_csv,
)  # fmt: skip
from tests.wandb_file import OfflineRun

FSDP2 = ["--config", "hardware/fsdp2"]


def steady(name, models, **options):
    """Dropout off, a batch that no device count divides, and an epsilon that keeps Adam from magnifying rounding."""
    settings = {
        "model__dropout": 0.0,
        "model__eps": 1e-3,
        "model__weight_decay": 0.1,
        "data__global_batch_size": 13,
        "data__eval_batch_size": 11,
        "val_every_n_steps": 3,
    }
    return task(name, models, **settings | {"data__test": str(sample_part(name, "val"))} | options)


def launch(jobs, processes, *torchrun, cwd=None):
    path = Path.cwd() / "jobs.json"
    path.write_text(json.dumps([list(map(str, job)) for job in jobs]))
    where = torchrun or ("--nnodes=1", f"--master-port={free_port()}")
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={processes}", "--master-addr=127.0.0.1", *where]
    return spawn(ROOT / "tests/jobs.py", path, launcher=launcher, cwd=cwd)


def run_on(processes, jobs, statuses=None):
    output = finish(launch(jobs, processes))
    for rank in range(processes):
        assert json.loads(Path(f"jobs.json.{rank}").read_text()) == (statuses or [0] * len(jobs)), output
    return output


def numeric(sample):
    """A sample shows a predicted number as text."""
    return sample | ({"prediction": float(shown)} if re.fullmatch(r"-?\d+\.\d+", shown := sample["prediction"]) else {})


def assert_close_runs(ours, theirs):
    for our_row, their_row in zip(logged(ours), logged(theirs), strict=True):
        assert our_row == pytest.approx(their_row, abs=1e-4), ours
    predictions = [read_jsonl(f"{folder}/test_predictions.jsonl") for folder in (ours, theirs)]
    assert predictions[0] == close_to(predictions[1]), ours
    for path in Path(theirs, "samples").glob("*.jsonl"):
        assert read_jsonl(Path(ours, "samples", path.name)) == close_to(read_jsonl(path), 1e-3), ours
    for path in Path(theirs, "samples").glob("*.json"):
        own, other = (json.loads(each.read_text()) for each in (Path(ours, "samples", path.name), path))
        assert own["verdict"] == close_to(other["verdict"], 2e-3), ours
        for panel in ("confusion", "labels", "entities"):
            assert own.get(panel) == close_to(other.get(panel))
        for record, expected in zip(own["followed"], other["followed"], strict=True):
            assert numeric(record) == pytest.approx(numeric(expected), abs=1e-3), ours
    torch.testing.assert_close(checkpoint(ours)["state_dict"], checkpoint(theirs)["state_dict"], atol=1e-4, rtol=0)


class AssertSharded(Callback):
    def on_train_batch_start(self, trainer, module, *_):
        held = sum(each.to_local().numel() for each in module.parameters())
        assert held < 1.1 * sum(each.numel() for each in module.parameters()) / trainer.world_size


SHARDED = [*FSDP2, with_callback(AssertSharded)]
ACCUMULATE = "--trainer.accumulate_grad_batches=2"


_QUICK = ["qna", "classification", "tagging", "mixture"]


@pytest.mark.parametrize("names", [_QUICK, slow([name for name in TASKS if name not in _QUICK])], ids=" ".join)
def test_each_task_goes_from_two_processes_to_fsdp2_and_equals_one(models, names):
    jobs = {name: ["fit", *steady(name, models, trainer__max_steps=4), f"--run_dir={name}-moved"] for name in TASKS}
    jobs["qna"].append("--checkpoint.include_start=true")
    jobs["tagging"].append("--data.max_input_length=12")  # The devices then have unequal numbers of windows.
    jobs["extractive-qa"].append("--data.max_input_length=32")  # Windows are then drawn.
    for name in ("classification", "multi-label", "tagging"):
        jobs[name].append("--model.class_weights=balanced")
    jobs["mixture"].append("--data.weights={trivia: 1, text: 2}")  # The text then runs out, and is shuffled again.
    jobs = {name: jobs[name] for name in names}
    killed = []
    if "mixture" in jobs:  # It is also killed in one process, and continued in two.
        killed = [[*jobs["mixture"], "--run_dir=killed", "--checkpoint.every_n_steps=1"]]
        with pytest.raises(Crash):
            run(*killed[0], with_callback(Interrupt, step=2, how="crash"))
        assert checkpoint("killed")["global_step"] == 1
    stopped = [[*job, ACCUMULATE, with_callback(Interrupt, step=2, rank=1)] for job in jobs.values()]
    continued = [[*job, *SHARDED] for job in jobs.values()] + killed
    run_on(2, stopped + continued, [143] * len(stopped) + [0] * len(continued))
    for name, job in jobs.items():
        run(*job, f"--run_dir={name}-one")
        assert_close_runs(f"{name}-moved", f"{name}-one")
    if killed:
        assert_close_runs("killed", "mixture-one")


@pytest.mark.slow
def test_two_and_three_processes_and_fsdp2_equal_one(models):
    variants = {name: steady(name, models) for name in ("qna", "mlm", "classification", "regression")}
    variants["lora"] = steady("qna", models, model__lora_rank=2, model__pretrained=models["flan"], model__num_beams=2)
    variants["adafactor"] = steady(
        "qna",
        models,
        model__optimizer="adafactor",
        model__eps=...,
        model__scale_parameter=True,
        trainer__gradient_clip_algorithm="value",
    )

    def job(name, *more, stop_at=None):
        stop = [with_callback(Interrupt, step=stop_at, rank=int(stop_at > 1))] if stop_at else []
        return ["fit", *variants[name], f"--run_dir={name}-moved", *more, *stop]

    # Each run goes from one process to two, to two with sharding, and on to three or back to one.
    for name in variants:
        run(*job(name, f"--run_dir={name}-one"))
        assert exit_status(*job(name, stop_at=1)) == 143
    accumulate, sharded = ACCUMULATE, SHARDED
    begun = [job(name, accumulate, f"--data.static_shapes={name != 'qna'}", stop_at=4) for name in variants]
    begun += [job(name, *sharded, *[accumulate] * (name == "qna"), stop_at=7) for name in variants]
    whole = [job("classification", "--run_dir=fitted", "--fit_memory=true")]
    dropping = {"model__pretrained": models["nllb"], "model__config_overrides": {"encoder_layerdrop": 0.5}}
    for folder, more in (("layerdrop", []), ("layerdrop-sharded", sharded)):  # Skipped layers would hang and abort.
        whole.append(["fit", *task("translation", models, run_dir=folder, trainer__max_steps=4, **dropping), *more])
    run_on(2, whole + begun, [0] * len(whole) + [143] * len(begun))
    on_three = {"mlm": sharded, "adafactor": sharded, "regression": [], "qna": []}
    run_on(3, [job(name, *more) for name, more in on_three.items()])
    for name in variants:
        if name not in on_three:
            run(*job(name))
        assert_close_runs(f"{name}-moved", f"{name}-one")
    assert_close_runs("fitted", "classification-one")


@pytest.mark.slow
def test_masked_heads_are_the_same_on_two_processes(models):
    args = steady("mlm", models, trainer__max_steps=4, model__mask_heads="{encoder: {0: [1]}, cross: {1: [0, 2]}}")
    lora = [*args, "--model.lora_rank=2"]
    run("fit", *args, "--run_dir=one")
    run("fit", *lora, "--run_dir=lora-one")
    jobs = [[*args, "--run_dir=ddp"], [*args, *SHARDED, "--run_dir=sharded"], [*lora, *FSDP2, "--run_dir=lora"]]
    run_on(2, [["fit", *job] for job in jobs])
    assert_close_runs("ddp", "one")
    assert_close_runs("sharded", "one")
    assert_close_runs("lora", "lora-one")


@pytest.mark.slow
def test_a_stage_with_the_scaled_optimiser_goes_from_two_processes_to_fsdp2_and_equals_one(models):
    options = {"model__optimizer": "adamw_scaled", "model__schedule": "wsd", "model__z_loss": 0.01}
    run("fit", *steady("mlm", models, run_dir="first", trainer__max_steps=2, model__decay_steps=0, **options))
    stage = ["fit", "--config=first/config.yaml", "--ckpt_path=first/checkpoints/last.ckpt", "--model.decay_steps=3"]
    stage += ["--data.objective=ul2", "--trainer.max_steps=-1", "--trainer.max_epochs=-1", "--max_tokens=4000"]
    moved = [*stage, "--run_dir=moved"]
    run_on(2, [[*moved, ACCUMULATE, with_callback(Interrupt, step=4, rank=1)], [*moved, *SHARDED]], [143, 0])
    run(*stage, "--run_dir=one")
    assert_close_runs("moved", "one")
    assert record_of("moved")["step"] > 5


@pytest.mark.slow
def test_a_search_with_folds_and_seeds_is_the_same_on_two_processes(models):
    Path("space.yaml").write_text("model.lr: [0.003]")
    train = str(sample_part("regression", "train"))
    options = steady("regression", models, data__train=train, folds=2, seeds=2, model__lr=1e-9, val_every_n_steps=...)
    args = ["tune", *options, "--space=space.yaml"]
    run(*args, "--run_dir=one")
    run_on(2, [[*args, "--run_dir=ddp"], [*args, *FSDP2, "--run_dir=sharded"]])
    for folder in ("ddp", "sharded"):
        for field in ("cross_validation", "seeds"):
            assert record_of(folder)[field] == close_to(record_of("one")[field], 1e-3)
        assert record_of(folder)["tuning"]["settled"] == record_of("one")["tuning"]["settled"]
        assert read_jsonl(f"{folder}/cv_predictions.jsonl") == close_to(read_jsonl("one/cv_predictions.jsonl"), 1e-3)


@pytest.mark.slow
def test_chosen_settings_and_a_fitted_head_are_the_same_on_two_processes(models):
    test = {"data__test": str(sample_part("classification", "val")), "model__eps": 1e-3, "trainer__max_steps": 6}
    args = left_open("classification", models, **test)
    run("fit", *args, "--run_dir=one")
    run_on(2, [["fit", *args, "--run_dir=ddp"], ["fit", *args, *FSDP2, "--run_dir=sharded"]])
    for folder in ("ddp", "sharded"):
        assert chosen(folder) == chosen("one")
        assert_close_runs(folder, "one")


@pytest.mark.slow
def test_two_nodes_that_share_no_folder_equal_one_process(models):
    write_csv("one.csv", [("question",), ("Only one row?",)])
    args = steady("qna", models, data__num_workers=2, wandb__mode="offline", wandb__samples=True)
    run("fit", *args, "--run_dir=one", "--wandb.mode=disabled")
    jobs = [
        ["fit", *args, with_callback(Interrupt, step=4, rank=1)],
        ["fit", *args, with_callback(Interrupt, step=8, rank=1, when="test")],
        ["fit", *args],
        ["predict", *args, f"--data.predict={Path.cwd()}/one.csv"],
    ]
    port, nodes = free_port(), []
    for node in range(2):
        Path(f"node{node}").mkdir()
        nodes.append(launch(jobs, 1, "--nnodes=2", f"--node-rank={node}", f"--master-port={port}", cwd=f"node{node}"))
    outputs = [finish(node) for node in nodes]
    assert [json.loads(Path(f"jobs.json.{rank}").read_text()) for rank in range(2)] == [[143, 143, 0, 0]] * 2, outputs
    assert_close_runs("node0/run", "one")
    assert len(read_jsonl("node0/run/predictions.jsonl")) == 1
    assert os.listdir("node1") == []
    assert sorted(OfflineRun(Path("node0/run")).steps("samples.path")) == [3, 6, 8]
    assert OfflineRun(Path("node0/run")).steps("train_loss") == list(range(1, 9))


@pytest.mark.slow
def test_a_signal_to_either_rank_stops_both_and_the_resume_is_exact(models):
    args = task(
        "qna",
        models,
        trainer__devices=2,
        trainer__accumulate_grad_batches=2,
        data__eval_batch_size=2,
        trainer__log_every_n_steps=3,
        overwrite=True,
    )

    output = finish(spawn(ROOT / "run.py", "fit", *args, with_callback(Interrupt, step=4, rank=1)), 143)
    assert "step 4 is saved" in output
    assert "Traceback" not in output
    again = ["fit", *args, "--overwrite=false"]
    jobs = [["fit", *args, "--run_dir=unbroken"], [*again, with_callback(Interrupt, step=10, when="validation")], again]
    assert "Continuing from step 10" in run_on(2, jobs, [0, 143, 0])
    assert_same_run("run", "unbroken")


@pytest.mark.slow
def test_ctrl_c_reaches_the_whole_process_group_and_still_saves(models):
    args = task(
        "qna", models, trainer__devices=2, trainer__max_epochs=9999, data__num_workers=2, val_every_n_steps=99999
    )
    process = spawn(ROOT / "run.py", "fit", *args, start_new_session=True)
    while not Path("run/metrics.jsonl").exists() and process.poll() is None:
        time.sleep(0.1)
    os.killpg(process.pid, signal.SIGINT)
    assert "Traceback" not in finish(process, 130)
    assert checkpoint("run")["global_step"] == max(logged("run", "train_loss"))


@pytest.mark.slow
def test_a_mistake_on_several_devices_is_one_message(models):
    output = finish(
        spawn(ROOT / "run.py", "fit", *task("qna", models, trainer__devices=2, data__train="absent.csv")), 2
    )
    assert output.count("error:") == 1
    assert "Traceback" not in output


@pytest.mark.gpu
@pytest.mark.parametrize("name", TASKS)
@pytest.mark.parametrize("overlay", ["gpus", "nodes", "fsdp2"])
def test_gpus_equal_the_cpu(models, name, overlay):
    run("fit", *steady(name, models, run_dir="cpu"))
    finish(
        spawn(
            ROOT / "run.py", "fit", *steady(name, models, trainer__accelerator="gpu"), "--config", f"hardware/{overlay}"
        )
    )
    assert logged("run", "train_loss") == pytest.approx(logged("cpu", "train_loss"), abs=1e-3)
