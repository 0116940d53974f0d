"""Each task's predictions through the command line, the library and the server, against plain `transformers`.

OMP_NUM_THREADS=1 python -m benchmarks.interfaces --data FOLDER [--only tagging qna] [--no_commands]

A figure is the peer's CPU time over lit-text's, so more than 1 is quicker. Each model has been trained for one step.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from fastapi.testclient import TestClient

import lit_runner
from benchmarks import encoder_data
from benchmarks.growth import seconds_of_command, write_rows
from benchmarks.plain_predictor import PlainPredictor
from benchmarks.startup import cpu_seconds
from benchmarks.workloads import DISTILBERT, MINILM, T5
from lit_models.handlers.parts import settings_of_part
from lit_runner.deploy.server import Limits, build_app

_ROOT = Path(__file__).parents[1]
_SINGLES = 8
Predict = Callable[[list[Any]], Any]


def _lines(path: Path) -> list[str]:
    return path.read_text().strip().split("\n")


def _news(data: Path) -> list[str]:
    return _lines(data / "ntrex_en_ro/newstest2019-src.eng.txt")[::-7]


def _news_with_gap(data: Path, gap: str) -> list[str]:
    return [" ".join([*words[:2], gap, *words[3:]]) for words in map(str.split, _news(data))]


def _questions_and_passages(data: Path) -> list[list[str]]:
    articles = json.loads((data / "xquad_en/xquad.en.json").read_text())["data"]
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
    return [[paragraph["qas"][0]["question"], paragraph["context"]] for paragraph in paragraphs]


def _abstracts(data: Path) -> list[str]:
    return [" ".join(json.loads(line)["source"]) for line in _lines(data / "scitldr/dev.jsonl")]


def _questions(data: Path) -> list[str]:
    return [row["qText"] for row in json.loads((data / "webquestions/val.json").read_text())]


def _texts(task: str, data: Path) -> list[str]:
    texts = [text for text, _ in encoder_data.read(task, data, "test")]
    return [text if isinstance(text, str) else " ".join(text) for text in texts]


@dataclass(frozen=True)
class Case:
    """A task's base model and its inputs. `count` of them are the large input, and `columns` names their texts."""

    model: str
    read: Callable[[Path], list[Any]]
    count: int
    columns: tuple[str, ...] = ("text",)
    part: str | None = None


CASES = {
    "classification": Case(MINILM, lambda data: _texts("classification", data)[::6], 512),
    "multi-label": Case(MINILM, lambda data: _texts("multi-label", data), 512),
    "regression": Case(MINILM, lambda data: _lines(data / "ntrex_en_ro/newstest2019-ref.ron.txt"), 128),
    "tagging": Case(MINILM, lambda data: _texts("tagging", data), 256),
    "extractive-qa": Case(MINILM, _questions_and_passages, 64, columns=("question", "context")),
    "bert-mlm": Case(DISTILBERT, lambda data: _news_with_gap(data, "[MASK]"), 64),
    "qna": Case(T5, _questions, 64),
    "translation": Case(T5, _news, 48),
    "summarization": Case(T5, _abstracts, 16),
    "mlm": Case(T5, lambda data: _news_with_gap(data, "<extra_id_0>"), 32),
    "mixture": Case(T5, _news, 48, part="romanian"),
}


def _ratio(ours: Predict, theirs: Predict, calls: list[list[Any]]) -> float:
    """Return the peer's CPU time over ours. The two take turns at each call."""
    seconds = [0.0, 0.0]
    for inputs in calls:
        for side, predict in enumerate((ours, theirs)):
            start = time.process_time()
            predict(inputs)
            seconds[side] += time.process_time() - start
    return seconds[1] / seconds[0]


def _client(app: FastAPI, case: Case) -> Predict:
    client = TestClient(app)

    def post(inputs: list[Any]) -> None:
        if len(case.columns) == 2:
            inputs = [{"text": text, "text_pair": pair} for text, pair in inputs]
        body = {"inputs": inputs} | ({"part": case.part} if case.part else {})
        client.post("/invocations", json=body).raise_for_status()

    return post


def _plain_app(peer: PlainPredictor) -> FastAPI:
    app = FastAPI()

    @app.post("/invocations")
    def invocations(body: dict[str, Any]) -> list[Any]:
        return peer.predict([item if isinstance(item, str) else list(item.values()) for item in body["inputs"]])

    return app


def _command_ratio(task: str, case: Case, inputs: list[Any], peer_arguments: list[str]) -> float:
    """Return the same for two processes, each of which reads a file and writes another."""
    rows = [dict(zip(case.columns, [item] if isinstance(item, str) else item, strict=True)) for item in inputs]
    source = write_rows(f"{task}-{len(rows)}.jsonl", rows)
    part = [f"--data.part={case.part}"] if case.part else []
    ours = [str(_ROOT / "run.py"), "predict", f"--config={task}/config.yaml", f"--data.predict={source}", *part]
    theirs = [str(_ROOT / "benchmarks/plain_predictor.py"), *peer_arguments, source, "plain.jsonl"]
    return cpu_seconds(theirs, ".") / cpu_seconds(ours, ".")


def measure(task: str, case: Case, data: Path, with_commands: bool) -> list[float]:
    """Return the ratios of the library, of the server and of the command: each for single texts, and for many."""
    run = f"--run_dir={task}", "--trainer.max_steps=1", "--model.lr=1e-9", "--wandb.mode=disabled"
    seconds_of_command("fit", f"--config=plain/{task}", f"--model.pretrained={case.model}", *run)
    model = lit_runner.load(task)
    loader = model.predictor.handler.loader
    prefix = settings_of_part(model.predictor.settings, case.part)["prefix"]
    peer = PlainPredictor(Path(task, "model"), loader, prefix)
    inputs = case.read(data)[: case.count]
    singles = [[item] for item in inputs[: 2 if model.predictor.generates else _SINGLES]]

    app = build_app(model.predictor, Limits(max_inputs=case.count), api_key=None)
    library = (lambda texts: model.predict(texts, part=case.part), peer.predict)
    server = (_client(app, case), _client(_plain_app(peer), case))
    ratios = []
    for ours, theirs in (library, server):
        _ratio(ours, theirs, singles)  # Whichever side meets a shape first prepares torch's kernels for both.
        ratios += [_ratio(ours, theirs, singles), _ratio(ours, theirs, [inputs])]
    if with_commands:
        ratios += [_command_ratio(task, case, some, [f"{task}/model", loader, prefix]) for some in (inputs[:1], inputs)]
    return ratios


def main() -> None:
    """Print a row for each task."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="The folder of the public data sets.")
    parser.add_argument("--only", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--no_commands", action="store_true", help="Leave out the command line, which takes longest.")
    options = parser.parse_args()
    data = options.data.resolve()
    print("| Task | Many is | Library: one | many | `serve`: one | many | `predict`: one | many |")
    print("|---|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for task in options.only:
            ratios = measure(task, CASES[task], data, with_commands=not options.no_commands)
            print(f"| {task} | {CASES[task].count} | {' | '.join(f'{ratio:.2f}' for ratio in ratios)} |", flush=True)


if __name__ == "__main__":
    main()
