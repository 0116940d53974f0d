"""Running the program, and reading what it leaves."""

import csv
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import lightning
import pytest
import torch
import yaml

from lit_runner import main
from tests.tiny import SAMPLES

ROOT = Path(__file__).parents[1]
TASKS = {
    "qna": "t5",
    "mlm": "t5",
    "classification": "bert",
    "translation": "mbart25",
    "regression": "bert",
    "multi-label": "bert",
    "tagging": "bert",
    "bert-mlm": "bert",
    "summarization": "t5",
    "mixture": "t5",
    "extractive-qa": "bert",
}
"""Each task's config, with the tiny model that it is tested on."""
assert set(TASKS) == {path.stem for path in (ROOT / "configs").glob("*.yaml")}
_SPEED = (
    "time",
    "examples_per_second",
    "tokens_per_second",
    "peak_memory_gib",
    "padding_fraction",
    "peak_flops_fraction",
)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def slow_but(*quick):
    """All tasks, for a costly test of what they share. `make test-slow` runs those that are not named."""
    return [name if name in quick else slow(name) for name in TASKS]


def flags(**options):
    """`model__lr=1` is `--model.lr 1`."""
    pairs = ((name.replace("__", "."), value) for name, value in options.items())
    return [f"--{name}={value if isinstance(value, str | Path) else json.dumps(value)}" for name, value in pairs]


def _in_parts(options):
    """The options of a mixture whose named part has the sources. Its other part is a few chunks of text."""
    sources = {split: options.pop(f"data__{split}", ...) for split in ("train", "val")}
    trivia = {"prefix": "trivia: "} | {split: str(source) for split, source in sources.items() if source is not ...}
    text = {"train": str(sample_part("mlm", "val")), "val": str(sample_part("mlm", "train"))}
    text |= {"max_input_length": 32, "max_val_examples": 5}
    parts = {
        "trivia": {"class_path": "QnADataModule", "init_args": trivia},
        "text": {"class_path": "SpanCorruptionDataModule", "init_args": text},
    }
    return {"data__parts": parts, "data__part": "trivia"} | options


def part_of(name):
    """What a request or a call has to say beside its texts."""
    return {"part": "trivia"} if name == "mixture" else {}


def task(name, models, **options):
    """A task's config on a tiny model: 40 rows or chunks in batches of 4, and 12 to validate on.

    An option that is `...` is left out.
    """
    data = (
        {"data__max_input_length": 32}
        if name.endswith("mlm")
        else {"model__max_new_tokens": 4}
        if TASKS[name] != "bert"
        else {}
    )
    if not {"data__train", "data__val"} & set(options):
        data |= {"data__train": str(sample_part(name, "train")), "data__val": str(sample_part(name, "val"))}
    if name == "mixture":
        options = _in_parts(data | options)
        data = {}
    defaults = {
        "model__pretrained": models[TASKS[name]],
        "model__lr": 0.003,
        "data__global_batch_size": 4,
        "run_dir": "run",
        "trainer__max_epochs": 2,
        "trainer__accelerator": "cpu",
        "trainer__precision": "32-true",
        "trainer__log_every_n_steps": 1,
        "checkpoint__include_start": False,
        "folds": 0,
    }
    return [
        "--config",
        name,
        *flags(**{key: value for key, value in (defaults | data | options).items() if value is not ...}),
    ]


def left_open(name, models, **options):
    """The same, with the rate, the length and the batch left for `fit` to choose. A BERT is a sentence encoder."""
    base = models["bert+mean" if TASKS[name] == "bert" else TASKS[name]]
    unset = dict.fromkeys(
        ("model__lr", "data__global_batch_size", "trainer__max_epochs", "checkpoint__include_start"), ...
    )
    return task(name, models, **{"model__pretrained": base} | unset | options)


def chosen(run_dir="run"):
    return yaml.safe_load(Path(run_dir, "config.yaml").read_text())["chosen"]


def record_of(run_dir="run"):
    return json.loads(Path(run_dir, "run.json").read_text())


def sample_of(name):
    """The bundled sample of a task's config."""
    sample = re.search(r"sample:([\w-]+)", (ROOT / f"configs/{name}.yaml").read_text())[1]
    return next(SAMPLES.glob(f"{sample}.*"))


def sample_part(name, split):
    source = sample_of(name)
    lines = source.read_text().splitlines(keepends=True)
    path = Path(os.environ["LIT_TEXT_CACHE"]) / f"{name}-{split}{source.suffix}"
    if source.suffix == ".txt":
        path.write_text("".join(lines[: 11 if name == "mlm" else 13] if split == "train" else lines[-2:]))
    else:
        header = lines[: source.suffix != ".jsonl"]
        path.write_text("".join(lines[: 40 + len(header)] if split == "train" else [*header, *lines[-12:]]))
    return path


def close_to(expected, tolerance=1e-4):
    """`pytest.approx` at any depth."""
    if isinstance(expected, dict):
        return {key: close_to(value, tolerance) for key, value in expected.items()}
    if isinstance(expected, list):
        return [close_to(each, tolerance) for each in expected]
    return pytest.approx(expected, abs=tolerance) if isinstance(expected, float) else expected


def run(*args):
    main([str(arg) for arg in args])


def exit_status(*args):
    with pytest.raises(SystemExit) as stop:
        run(*args)
    return stop.value.code


def refusal(capsys, *args):
    """The message of a command that has to end as a user's mistake does."""
    capsys.readouterr()
    assert exit_status(*args) == 2
    error = capsys.readouterr().err
    assert "Traceback" not in error
    message = error[error.index("error: ") :]
    assert len(message.splitlines()) <= 2
    return message


def spawn(*args, launcher=(), **options):
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | options.pop("env", {})
    command = [sys.executable, *launcher, *map(str, args)]
    return subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def finish(process, status=0):
    try:
        output, _ = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def serving(app, **options):
    """The port of an ASGI application that runs in a thread."""
    import uvicorn

    with socket.create_server(("127.0.0.1", 0)) as listening:
        server = uvicorn.Server(uvicorn.Config(app, log_level="critical", lifespan="off", **options))
        thread = threading.Thread(target=server.run, args=([listening],))
        thread.start()
        try:
            yield listening.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


def post(port, body, path="/invocations", method="POST", **headers):
    """The status and the JSON of a response. A body that is not bytes is sent as JSON."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        named = {
            name.replace("_", "-"): value for name, value in ({"content_type": "application/json"} | headers).items()
        }
        connection.request(method, path, body if isinstance(body, bytes) else json.dumps(body).encode(), named)
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def write_csv(path, rows, **dialect):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows(rows)
    return str(path)


def write_tags(path, rows):
    """Each row is a text and its tags, both with spaces between the words."""
    lines = [json.dumps({"tokens": text.split(), "tags": tags.split()}) + "\n" for text, tags in rows]
    Path(path).write_text("".join(lines))
    return str(path)


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def logged(run_dir, name=None):
    """The rows of metrics.jsonl without what depends on the clock; or one metric, by step."""
    rows = [
        {key: value for key, value in row.items() if key not in _SPEED}
        for row in read_jsonl(Path(run_dir) / "metrics.jsonl")
    ]
    return rows if name is None else {row["step"]: row[name] for row in rows if name in row}


def checkpoint(run_dir, name="last"):
    return torch.load(Path(run_dir) / "checkpoints" / f"{name}.ckpt", weights_only=True)


def assert_same_run(ours, theirs):
    assert logged(ours) == logged(theirs)
    for name in ("last", "best"):
        torch.testing.assert_close(
            checkpoint(ours, name)["state_dict"], checkpoint(theirs, name)["state_dict"], rtol=0, atol=0
        )


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def trainer(**options):
    """A stock trainer."""
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    return lightning.Trainer(**{"accelerator": "cpu", "num_sanity_val_steps": 0} | quiet | options)


def shapes_of(batch):
    """All the sizes that a compiler would see."""
    sides = [side for side in (batch.inputs, batch.targets) if side is not None]
    return (batch.labels.shape, *((side.ids.shape, side.starts.shape, side.longest) for side in sides))


def with_callback(cls, **init_args):
    return (
        f"--trainer.callbacks+={json.dumps({'class_path': f'{cls.__module__}.{cls.__name__}', 'init_args': init_args})}"
    )


class Crash(BaseException):
    """Stands for a kill: nothing gets the chance to save."""


class Interrupt(lightning.Callback):
    """Signals its own process, or crashes, during step `step` or its validation."""

    def __init__(self, step: int, when: str = "batch", rank: int = 0, how: str = "SIGTERM"):
        self.step, self.when, self.rank, self.how = step, when, rank, how

    def _fire(self, trainer, when, step):
        if (when, step, trainer.global_rank) == (self.when, self.step, self.rank):
            self.step = -1
            if self.how == "crash":
                raise Crash
            os.kill(os.getpid(), signal.Signals[self.how])

    def on_before_backward(self, trainer, *_):
        self._fire(trainer, "batch", trainer.global_step + 1)

    def on_validation_batch_end(self, trainer, *_):
        self._fire(trainer, "validation", trainer.global_step)

    def on_test_batch_end(self, trainer, *_):
        self._fire(trainer, "test", trainer.global_step)

    def on_validation_epoch_end(self, trainer, *_):
        self._fire(trainer, "validated", trainer.global_step)


class Recorder(lightning.Callback):
    """The texts of each step, the gradient of the first, and the size of each validation."""

    def __init__(self):
        self.steps, self.validated, self.gradient = {}, {}, None

    def on_train_batch_start(self, trainer, module, batch, index):
        self.steps.setdefault(trainer.global_step + 1, []).extend(example.text for example in batch.examples)

    def on_validation_batch_start(self, trainer, module, batch, *_):
        self.validated[trainer.global_step] = self.validated.get(trainer.global_step, 0) + len(batch.examples)

    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.gradient = self.gradient or {
            name: each.grad.clone() for name, each in module.model.named_parameters() if each.grad is not None
        }


class TokenCounter(lightning.Callback):
    """Counts the tokens of each step in its examples themselves. `latest` is the one that was built last."""

    def __init__(self):
        self.examples = {}
        TokenCounter.latest = self

    def on_train_batch_start(self, trainer, module, batch, index):
        self.examples.setdefault(trainer.global_step + 1, []).extend(batch.examples)

    def totals(self, before=0):
        totals = {}
        for step, examples in self.examples.items():
            before += sum(len(example.input_ids) for example in examples)
            before += sum(len(example.target_ids) for example in examples if example.target_ids is not None)
            totals[step] = before
        return totals
