"""What W&B and TensorBoard are given, read back from their own files."""

import json
import os
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import wandb
import yaml
from lightning.pytorch.loggers import CSVLogger
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb.sdk.launch.sweeps.utils import create_sweep_command, create_sweep_command_args
from wandb_workspaces.workspaces import Workspace

from lit_runner.loggers.workspace import build_workspace
from tests.support import (
    ROOT,
    Crash,
    Interrupt,
    contents,
    exit_status,
    logged,
    read_jsonl,
    run,
    sample_part,
    slow_but,
    task,
    with_callback,
)
from tests.wandb_file import OfflineRun

pytestmark = pytest.mark.usefixtures("offline_wandb")


@pytest.mark.parametrize("name", slow_but("mlm", "multi-label"))
@pytest.mark.report
def test_a_resumed_run_has_its_metrics_config_tables_and_images_and_all_that_its_dashboard_names(models, name):
    args = task(name, models, val_every_n_steps=3, trainer__max_steps=9, data__test=sample_part(name, "val"))
    args += ["--wandb.log_model=true", "--wandb.entity=team", "--wandb.name=first", "--wandb.samples=true"]
    assert exit_status("fit", *args, with_callback(Interrupt, step=7)) == 143
    run("fit", *args)
    offline, steps = OfflineRun(Path("run")), [0, 3, 6, 9] if name.endswith("mlm") else [3, 6, 9]
    assert len(offline.starts) == 2
    assert len({(start.run_id, start.entity, start.display_name) for start in offline.starts}) == 1
    assert offline.config["model.lr"] == 0.003
    assert offline.config["architecture"]["model_type"]
    for key in {key for row in logged("run") for key in row} - {"step"}:
        assert {row["trainer/global_step"]: row[key] for row in offline.history if key in row} == logged("run", key)
        if key.startswith("eval_"):
            assert offline.summary[key] == logged("run", key)[offline.summary["best_step"]]

    tables = {step: json.loads(path.read_text()) for step, path in offline.media("samples").items()}
    assert list(tables) == steps
    assert all(table["columns"] == ["input", "target", "prediction"] for table in tables.values())
    assert all(
        [row[:2] for row in table["data"]] == [row[:2] for row in tables[9]["data"]] for table in tables.values()
    )
    best = json.loads(Path("run/run.json").read_text())["best"]["step"]
    assert offline.summary["best_step"] == best
    if name == "mlm":
        assert all("<extra_id_0>" in text for row in tables[9]["data"] for text in row[:2])
    elif name == "bert-mlm":  # Each split has masks of its own.
        assert all(text.count("[MASK]") == len(filled.split()) for text, _, filled in tables[9]["data"])
    elif name == "tagging":
        for row, (text, _, shown) in zip(read_jsonl("run/test_predictions.jsonl"), tables[best]["data"], strict=True):
            listed = ", ".join(f"{each['text']} ({each['label']})" for each in row["entities"])
            assert (text, shown) == (row["input"], listed or "(no entities)")
    else:
        rows = read_jsonl("run/test_predictions.jsonl")
        tested = [
            ("\n".join(row[side] for side in ("input", "pair") if side in row), row["prediction"]) for row in rows
        ]
        shown = [[text, ", ".join(each) if isinstance(each, list) else str(each)] for text, each in tested]
        assert [row[::2] for row in tables[best]["data"]] == shown
    if image := {"classification": "confusion_matrix", "mlm": "specialization_heat_map"}.get(name):
        assert [step for step, path in offline.media(image).items() if Image.open(path).width > 200] == steps
    if name == "classification":
        rows = json.loads(offline.media("class_scores")[9].read_text())["data"]
        assert sum(row[-1] for row in rows) / len(rows) == pytest.approx(logged("run", "eval_f1")[9])
    (model,) = (artifact for artifact in offline.artifacts if artifact.type == "model")
    assert {"model.safetensors", "code/inference.py"} <= {entry.path for entry in model.manifest.contents}

    workspace = Workspace._from_model(build_workspace(name, "team", "project", "view")._to_model())
    assert [section.name for section in workspace.sections] == ["Progress", "Quality", "By tokens", "Speed", "Samples"]
    known = {key.partition(".")[0] for row in offline.history for key in row}
    known.add("peak_flops_fraction")  # Only a known GPU logs it.
    for panel in (
        panel for section in build_workspace(name, "team", "project", "view").sections for panel in section.panels
    ):
        named = [panel.x, *panel.y] if hasattr(panel, "y") else getattr(panel, "media_keys", None) or [panel.table_name]
        assert {getattr(each, "name", each) for each in named} <= known


def test_tables_are_bounded_and_spread_over_a_sorted_split(models):
    Path("val.csv").write_text("question,answer\n" + "".join(f"Question {n}?,a\n" for n in range(100)))
    run(
        "fit",
        *task("qna", models, data__train=sample_part("qna", "train"), data__val="val.csv", trainer__max_steps=1),
        "--wandb.samples=true",
    )
    rows = json.loads(OfflineRun(Path("run")).media("samples")[1].read_text())["data"]
    assert (len(rows), rows[0][0], rows[-1][0]) == (24, "Question 0?", "Question 99?")


class KeyedLogger(CSVLogger):
    def __init__(self, save_dir: str, api_key: str | None = None):
        super().__init__(save_dir)


def test_secrets_reach_no_file_of_the_run(models, monkeypatch):
    handler = partial(SimpleHTTPRequestHandler, directory=sample_part("qna", "train").parent)
    logger = {"class_path": f"{__name__}.KeyedLogger", "init_args": {"save_dir": "csv", "api_key": "s3cr3t"}}
    seen, init = [], wandb.init
    monkeypatch.setattr(
        wandb,
        "init",
        lambda **options: (
            seen.append((options["settings"]._args, options["settings"].finish_timeout)) or init(**options)
        ),
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        url = f"http://me:s3cr3t@127.0.0.1:{server.server_port}/qna-train.csv?signature=s3cr3t"
        args = ["fit", *task("qna", models, data__train=url, trainer__logger=logger, trainer__max_steps=1)]
        monkeypatch.setattr(sys, "argv", ["run.py", *args])
        try:
            run(*args)
        finally:
            server.shutdown()
    assert seen == [([], 60)]
    assert [name for name, content in contents("run").items() if b"s3cr3t" in content] == []
    assert "qna-train.csv" in Path("run/config.yaml").read_text()
    assert "train_loss" in next(Path("csv").rglob("metrics.csv")).read_text()


@pytest.mark.parametrize("name", slow_but("qna", "tagging"))
def test_each_trial_of_a_sweep_has_its_own_folder_and_shares_the_token_cache(models, monkeypatch, tmp_path, name):
    sweep = yaml.safe_load((ROOT / f"configs/sweeps/{name}.yaml").read_text())
    chosen = {
        key: each.get("value", each.get("min", each.get("values", [0])[-1]))
        for key, each in sweep["parameters"].items()
    }
    built = create_sweep_command_args({"args": {key: {"value": value} for key, value in chosen.items()}})
    words = [word for part in create_sweep_command(sweep["command"]) for word in built.get(part[2:-1], [part])]
    assert words[:3] == ["${env}", "${interpreter}", "${program}"]
    assert (ROOT / sweep["program"]).exists()
    small = [
        flag for flag in task(name, models)[2:] if flag.startswith(("--model.pretrained", "--model.max", "--data.max"))
    ]
    monkeypatch.setenv("LIT_TEXT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("WANDB_SWEEP_ID", "sw1")
    cached = []
    for trial in ("one", "two"):
        monkeypatch.setenv("WANDB_RUN_ID", trial)
        run(*words[3:], *small, "--trainer.max_steps=1")
        wandb.teardown()
        cached.append({path: path.stat().st_mtime_ns for path in Path("cache").rglob("*.arrow")})
        offline = OfflineRun(Path("runs/sweep-sw1", trial))
        assert (offline.starts[0].run_id, offline.starts[0].sweep_id) == (trial, "sw1")
        assert chosen.items() <= offline.config.items()
        assert sweep["metric"]["name"] in offline.summary
    assert cached[0] == cached[1] != {}


def test_tensorboard_has_the_same_names_and_each_step_once_and_wandb_can_be_off(models):
    args = [*task("classification", models, checkpoint__every_n_steps=4, trainer__max_epochs=1), "--tensorboard"]
    with pytest.raises(Crash):
        run("fit", *args, "--wandb.mode=disabled", with_callback(Interrupt, step=7, how="crash"))
    run("fit", "--wandb.mode=disabled", *args)
    events = EventAccumulator("run/tensorboard").Reload()
    assert set(events.Tags()["scalars"]) == {key for row in read_jsonl("run/metrics.jsonl") for key in row} - {
        "step",
        "time",
    }
    assert [event.step for event in events.Scalars("train_loss")] == list(range(1, 11))
    assert [event.value for event in events.Scalars("eval_loss")] == pytest.approx([logged("run", "eval_loss")[10]])
    assert events.Tags()["images"] == ["confusion_matrix"]
    assert "samples/text_summary" in events.Tags()["tensors"]
    assert not Path("run/wandb").exists()
    run("fit", *args[:-1], "--overwrite=true", "--wandb.mode=disabled", "--trainer.max_steps=1")
    assert os.listdir("run/tensorboard") == []
    assert sorted(os.listdir("run/samples")) == ["step-1.json", "step-1.jsonl", "step-1.parquet"]


@pytest.mark.report
def test_a_failure_while_drawing_costs_warnings_and_not_the_run(models, capsys, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: 1 / 0)
    run("fit", *task("classification", models, trainer__max_steps=1))
    warnings = capsys.readouterr().err
    assert "Could not show the samples" in warnings
    assert "Could not write the report" in warnings
    assert json.loads(Path("run/run.json").read_text())["finished"]
