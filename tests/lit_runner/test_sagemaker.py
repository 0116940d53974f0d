"""SageMaker's own training and inference toolkits, on folders that stand for a job's."""

import ast
import json
import os
import re
import shutil
import signal
import tarfile
import time
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from lightning import Callback

from lit_runner import sagemaker
from tests.support import (
    ROOT,
    assert_same_run,
    finish,
    free_port,
    logged,
    read_jsonl,
    refusal,
    run,
    sample_part,
    spawn,
    task,
)
from tests.wandb_file import OfflineRun

TRAIN = "from sagemaker_training import trainer; trainer.train()"
TRANSFORM = """
import json, sys
from mms.context import Context, RequestProcessor
from sagemaker_inference.transformer import Transformer

folder, transformer, results = sys.argv[1], Transformer(), []
sys.path.insert(0, folder + "/code")
for body, kind in json.loads(sys.argv[2]):
    context = Context("model", folder, {}, 1, None, "1")
    context.request_processor = [RequestProcessor({"Content-Type": kind, "Accept": "*/*"})]
    (response,) = transformer.transform([{"body": bytearray(body, "utf-8")}], context)
    results.append([context.get_response_status(0)[0], response])
assert "lit_runner" not in sys.modules
print(json.dumps(results))
"""


def hyperparameters(name, models, **options):
    """The settings of `task`, whose data the channels bring."""
    pairs = (flag.removeprefix("--").split("=", 1) for flag in task(name, models, **options)[2:])
    given = {key: yaml.safe_load(value) for key, value in pairs if key != "run_dir"}
    return {"config": name} | {key: value for key, value in given.items() if key not in ("data.train", "data.val")}


def start_job(base, name, options, hosts=("localhost",), current="localhost", env=None):
    base, channels = Path(base).absolute(), {"training": "train", "validation": "val", "test": "val"}
    for folder in ("code", "model", "output/data", "checkpoints", "input/config"):
        (base / folder).mkdir(parents=True, exist_ok=True)
    for channel, split in channels.items():
        (base / "input/data" / channel).mkdir(parents=True, exist_ok=True)
        shutil.copy(sample_part(name, split), base / "input/data" / channel / "rows.csv")
    shutil.copy(ROOT / "run.py", base / "code")
    configs = {
        "hyperparameters": {
            key: json.dumps(value) for key, value in (options | {"sagemaker_program": "run.py"}).items()
        },
        "inputdataconfig": {channel: {} for channel in channels},
        "resourceconfig": {"current_host": current, "hosts": hosts, "network_interface_name": "lo"},
    }
    for config, content in configs.items():
        (base / f"input/config/{config}.json").write_text(json.dumps(content))
    environment = {"SAGEMAKER_BASE_DIR": str(base), "SM_STUDIO_LOCAL_MODE": "true", "TRAINING_JOB_NAME": "job"}
    return spawn("-c", TRAIN, env=environment | (env or {}), start_new_session=True)


def documented_environment():
    """What the SDK's `PyTorchModel` gives the container for the call in the docs. The SDK needs an older protobuf."""
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs/guides/sagemaker.md").read_text(), re.DOTALL)[-1]
    (call,) = (
        node
        for node in ast.walk(ast.parse(code))
        if ast.unparse(getattr(node, "func", node)) == "PyTorchModel" and isinstance(node, ast.Call)
    )
    given = {each.arg: ast.literal_eval(each.value) for each in call.keywords if each.arg in ("env", "entry_point")}
    program = given.get("entry_point") or given.get("env", {}).get("SAGEMAKER_PROGRAM", "")
    return given.get("env", {}) | {"SAGEMAKER_PROGRAM": program}


def transform(folder, requests):
    environment = documented_environment() | {"HF_HUB_OFFLINE": "1", "PYTHONPATH": ""}
    return json.loads(finish(spawn("-c", TRANSFORM, folder, json.dumps(requests), env=environment)).splitlines()[-1])


class Hang(Callback):
    """Waits to be killed in step 8, the first time."""

    def on_before_backward(self, trainer, *_):
        if trainer.global_step == 7 and not (mark := Path(trainer.default_root_dir) / "hung").exists():
            mark.touch()
            time.sleep(300)


def test_a_killed_qna_job_continues_in_its_wandb_run_and_its_model_answers(models):
    callbacks = [{"class_path": f"{__name__}.Hang"}]
    options = hyperparameters("qna", models, checkpoint__every_n_steps=3, trainer__callbacks=callbacks)
    options |= {"data.packing": True, "model.dropout": None, "wandb.mode": "offline", "wandb.tags": ["a b"]}
    job = start_job("job", "qna", options)
    try:
        while not Path("job/checkpoints/hung").exists():
            assert job.poll() is None, job.stdout.read()
            time.sleep(0.1)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGKILL)
    finish(job, -signal.SIGKILL)
    assert "Continuing from step 6" in finish(start_job("job", "qna", options))
    run("fit", *task("qna", models, data__test=sample_part("qna", "val")))
    assert_same_run("job/checkpoints", "run")
    assert Path("job/output/success").exists()
    assert {"report.html", "metrics.jsonl", "test_predictions.jsonl"} <= set(os.listdir("job/output/data"))
    starts = sorted(Path("job/checkpoints/wandb").glob("offline-run-*"))
    ids = {folder.name.rpartition("-")[2] for folder in starts} | {
        OfflineRun(Path("job/checkpoints")).starts[-1].run_id
    }
    assert (len(starts), ids) == (2, {json.loads(Path("job/checkpoints/run.json").read_text())["id"]})

    rows = read_jsonl("run/test_predictions.jsonl")
    body = json.dumps({"inputs": [row["input"] for row in rows]})
    requests = [(body, "application/json"), (body, "application/json; charset=utf-8"), ("[]", "application/json")]
    plain, with_charset, empty = transform("job/model", requests)
    assert plain == with_charset == [200, json.dumps({"answer": [row["prediction"] for row in rows]})]
    assert empty[0] == 400
    assert empty[1].startswith("The list of inputs is empty")


@pytest.mark.slow
def test_a_classifier_trains_on_two_hosts_as_on_one(models):
    steady = {"model__dropout": 0.0, "model__eps": 1e-3, "trainer__max_epochs": 1}
    options, hosts = hyperparameters("classification", models, **steady), ["127.0.0.1", "127.0.0.2"]
    environment = {"MASTER_PORT": str(free_port())}
    jobs = [
        start_job(f"host{index}", "classification", options, hosts, host, environment)
        for index, host in enumerate(hosts)
    ]
    try:
        first, _ = map(finish, jobs)
        assert "on 2 x cpu" in first
    finally:
        for job in jobs:
            with suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)
    run("fit", *task("classification", models, data__test=sample_part("classification", "val"), **steady))
    for ours, theirs in zip(logged("host0/checkpoints"), logged("run"), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-4)
    assert os.listdir("host1/model") == os.listdir("host1/checkpoints") == []
    row = read_jsonl("run/test_predictions.jsonl")[0]
    requests = [(json.dumps(body), "application/json") for body in (row["input"], {"inputs": row["input"]})]
    logits, labels = (json.loads(response) for _, response in transform("host0/model", requests))
    assert (len(logits), len(logits[0])) == (1, len(labels[0]["probabilities"]))
    assert labels[0]["label"] == row["prediction"]


@pytest.fixture
def job(monkeypatch):
    """Sets the variables that both launchers set."""
    monkeypatch.setattr(os, "environ", dict(os.environ))

    def set_up(options, **channels):
        for folder in ("model", "output"):
            Path(folder).mkdir(exist_ok=True)
        os.environ.update({f"SM_CHANNEL_{name.upper()}": str(path) for name, path in channels.items()})
        os.environ.update(SM_HPS=json.dumps(options), SM_CHANNELS=json.dumps(list(channels)), SM_OUTPUT_DIR="output")
        os.environ["SM_MODEL_DIR"] = str(Path.cwd() / "model")

    return set_up


def test_the_cause_of_a_failure_comes_first_in_the_failure_file(job, models, capsys, monkeypatch):
    job(hyperparameters("qna", models) | {"model.lrr": 1})
    assert "Did you mean --model.lr?" in refusal(capsys, "--config", "qna")
    assert Path("output/failure").read_text().startswith("There is no option --model.lrr")
    Path("output/failure").unlink()
    job(hyperparameters("qna", models))
    monkeypatch.setattr("lit_models.T5QnA.training_step", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run()
    assert Path("output/failure").read_text().startswith("ZeroDivisionError: division by zero\n\nTraceback")
    job({"config": "qna", "overwrite": True})
    assert "new checkpoint S3 URI" in refusal(capsys)


def test_channels_become_options(job, models, caplog):
    Path("base").mkdir()
    with tarfile.open("base/model.tar.gz", "w:gz") as archive:
        archive.add(models["t5"], ".")
    options = {
        "a": "x y",
        "config": ["qna", "hardware/gpus"],
        "data.train": ["a.csv", "s3://b/c"],
        "data.test": "/t.csv",
    }
    job(options, train="/in/train", val="/in/val", testing="/in/test", model="base", extra="/in/extra", code="/in/code")
    os.environ.update(SM_NUM_NEURONS="2", SM_HOSTS='["algo-2", "algo-1"]', SM_CURRENT_HOST="algo-2")
    args = sagemaker.job_arguments()
    assert args[:2] == ["--config=qna", "--config=hardware/gpus"]
    assert set(args[2:]) == {
        "--a=x y",
        '--data.train=["/in/train/a.csv", "s3://b/c"]',
        "--data.val=/in/val",
        "--data.test=/t.csv",
        "--model.pretrained=base/model",
        "--trainer.accelerator=neuron",
        "--trainer.num_nodes=2",
        f"--run_dir={Path.cwd()}/checkpoints",
    }
    assert Path("base/model/config.json").exists()
    assert (os.environ["NODE_RANK"], os.environ["MASTER_ADDR"]) == ("1", "algo-1")
    assert "channel extra is not used" in caplog.text
    assert "channel code" not in caplog.text
    os.environ["TORCHELASTIC_RUN_ID"] = "none"
    assert "--trainer.num_nodes=2" not in sagemaker.job_arguments()


def test_a_job_whose_only_channel_has_an_unknown_name_stops(job, capsys):
    """It would otherwise train on the config's bundled sample."""
    job({"config": "qna"}, tickets="/in/tickets")
    message = "The channel tickets is not used, and none is named train. Rename it, or give data.train."
    assert message in refusal(capsys)
    assert Path("output/failure").read_text() == message
    assert not Path("checkpoints").exists()

    job({"config": "qna", "data.train": "/in/tickets/rows.csv"}, tickets="/in/tickets")
    assert "--data.train=/in/tickets/rows.csv" in sagemaker.job_arguments()
