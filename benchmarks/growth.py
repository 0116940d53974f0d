"""How the cost of some large inputs grows: each is timed at one size, and at ten times that size.

python -m benchmarks.growth

The models have real tokenizers and a few random weights, so that the time is that of the code around them.
"""

import io
import json
import random
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

import lit_runner

_RUN = Path(__file__).parents[1] / "run.py"
_WORDS = [f"{start}{end}" for start in ("river", "bank", "train", "town", "light") for end in ("", "s", "ing", "ed")]
_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_SMALL_ENCODER = {"hidden_size": 24, "intermediate_size": 24, "num_hidden_layers": 1}
_SMALL_T5 = {"d_model": 16, "d_ff": 16, "d_kv": 4, "num_layers": 1, "num_decoder_layers": 1}
_PATIENCE_SECONDS = 0.3


def text(words: int, seed: int) -> str:
    """Return some random words."""
    return " ".join(random.Random(seed).choices(_WORDS, k=words))


def write_rows(name: str, rows: list[dict[str, Any]]) -> str:
    """Write a file of JSON Lines, and return its name."""
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def seconds_of_command(*args: str) -> float:
    """Run a command in this process, silently."""
    start = time.perf_counter()
    messages = io.StringIO()
    try:
        with redirect_stdout(io.TextIOWrapper(io.BytesIO())), redirect_stderr(messages):
            lit_runner.main(args)
    except SystemExit:
        raise SystemExit(messages.getvalue()) from None
    return time.perf_counter() - start


def fit_small(task: str, sizes: dict[str, int], *more: str) -> None:
    """Leave a run of one step in the folder that is named like the task."""
    model = "--model.from_scratch=true", f"--model.config_overrides={json.dumps(sizes)}"
    run = f"--run_dir={task}", "--trainer.max_steps=1", "--wandb.mode=disabled", "--data.cache_dir=cache"
    seconds_of_command("fit", f"--config=plain/{task}", *model, *run, *more)


def chat(turns: int) -> dict[str, float]:
    """Tokenise one conversation."""
    messages = [{"role": ("user", "assistant")[turn % 2], "content": text(40, turn)} for turn in range(turns)]
    source = write_rows(f"chat-{turns}.jsonl", [{"messages": messages}])
    cache = Path(f"cache-{turns}")
    seconds = seconds_of_command("inspect", "--config=qna", f"--data.train={source}", f"--data.cache_dir={cache}")
    return {"seconds": seconds, "MB of cache": sum(path.stat().st_size for path in cache.rglob("*.arrow")) / 1e6}


def tagged_text(words: int) -> dict[str, float]:
    """Test a tagger that makes many mistakes on one text."""
    tags = random.Random(0).choices(["O", "B-DATE", "B-PLACE"], k=words)
    source = write_rows(f"tagged-{words}.jsonl", [{"tokens": text(words, 0).split(), "tags": tags}])
    return {"seconds": seconds_of_command("test", "--config=tagging/config.yaml", f"--data.test={source}")}


def documents(words: int) -> dict[str, float]:
    """Test a summariser on eight documents, whose summaries are a tenth as long."""
    rows = [{"document": text(words, seed), "summary": text(words // 10, -seed)} for seed in range(1, 9)]
    source = write_rows(f"documents-{words}.jsonl", rows)
    return {"seconds": seconds_of_command("test", "--config=summarization/config.yaml", f"--data.test={source}")}


@contextmanager
def serving(folder: str) -> Iterator[int]:
    """Give the port of a server in a process of its own."""
    command = [sys.executable, str(_RUN), "serve", folder, "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            assert server.stdout is not None
            yield int(server.stdout.readline().rpartition(":")[2])
        finally:
            server.kill()


def seconds_of_request(port: int, inputs: Any) -> float:
    """Send one request, and wait for its answer."""
    body = json.dumps({"inputs": inputs}, ensure_ascii=False).encode()
    start = time.perf_counter()
    with urlopen(Request(f"http://127.0.0.1:{port}/invocations", body, {"Content-Type": "application/json"})) as answer:
        answer.read()
    return time.perf_counter() - start


def unspaced_request(port: int, piece: str, characters: int) -> dict[str, float]:
    """Send one text without an ASCII space."""
    return {"seconds": seconds_of_request(port, piece * (characters // len(piece)))}


def after_impatient_clients(port: int, clients: int) -> dict[str, float]:
    """Time the request that follows many clients who have given up."""
    body = json.dumps([text(400, seed) for seed in range(32)]).encode()
    head = f"POST /invocations HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n".encode()
    connections = [socket.create_connection(("127.0.0.1", port)) for _ in range(clients)]
    for connection in connections:
        connection.sendall(head + body)
    time.sleep(_PATIENCE_SECONDS)
    for connection in connections:
        connection.close()
    return {"seconds": seconds_of_request(port, "Is anybody there?")}


def long_document(task: str, words: int) -> dict[str, float]:
    """Predict for one document, in a process of its own. The seconds are without its start."""
    sentences = " ".join(f"The {text(9, seed)}." for seed in range(words // 10))
    source = write_rows(f"{task}-{words}.jsonl", [{"text": sentences}])
    return _in_own_process(task, source, "--output=predictions.jsonl")


def workbook(rows: int) -> dict[str, float]:
    """Predict for some tickets, and write all their columns into a workbook. The seconds are without the start."""
    tickets = [{"id": f"{row:07}", "amount": row / 8, "text": text(12, row)} for row in range(rows)]
    source = write_rows(f"tickets-{rows}.jsonl", tickets)
    return _in_own_process("classification", source, "--output=predictions.xlsx", "--data.keep_columns=all")


def _in_own_process(task: str, source: str, *options: str) -> dict[str, float]:
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as process:
        return process.submit(_predict_and_measure, task, source, *options).result()


def _predict_and_measure(task: str, source: str, *options: str) -> dict[str, float]:
    predict = "predict", f"--config={task}/config.yaml", *options
    seconds_of_command(*predict, f"--data.predict={write_rows('short.jsonl', [{'text': 'A river.'}])}")
    seconds = seconds_of_command(*predict, f"--data.predict={source}")
    # `getrusage` would give the peak of the parent process, which a child inherits.
    peak_kilobytes = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return {"seconds": seconds, "peak MB": int(peak_kilobytes) / 1e3}


def beside_a_long_request(port: int, words: int) -> dict[str, float]:
    """Return the longest wait of short requests, while the server reads a long one."""
    waits = []
    with ThreadPoolExecutor(1) as client:
        long_request = client.submit(seconds_of_request, port, text(words, 0))
        while not long_request.done():
            waits.append(seconds_of_request(port, "Is anybody there?"))
    return {"seconds of the longest wait": max(waits), "seconds of the long one": long_request.result()}


def show(name: str, measure: Callable[[int], dict[str, float]], size: int) -> None:
    """Print a row of the table for each thing that is measured."""
    measure(max(2, size // 10))  # The first call pays for imports.
    small = measure(size)
    large = measure(10 * size)
    for unit in small:
        growth = large[unit] / small[unit]
        print(f"| {name.format(size)} | {unit} | {small[unit]:.3g} | {large[unit]:.3g} | {growth:.1f} |", flush=True)


def main() -> None:
    """Print the table."""
    print("| Input | Cost | At that size | At ten times the size | Growth |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        show("A chat of {:,} turns", chat, 100)
        # Without a rate, and with tags that count alike, the head keeps guessing.
        guessing = f"--model.pretrained={_ENCODER}", "--model.lr=0", "--model.class_weights=balanced"
        fit_small("tagging", _SMALL_ENCODER, *guessing)
        show("A tagged text of {:,} words", tagged_text, 10_000)
        fit_small("summarization", _SMALL_T5, "--model.max_new_tokens=4")
        show("Eight documents of {:,} words", documents, 1000)
        fit_small("classification", _SMALL_ENCODER, f"--model.pretrained={_ENCODER}")
        show("A document of {:,} words to classify", partial(long_document, "classification"), 50_000)
        show("{:,} rows into a workbook", workbook, 20_000)
        fit_small("translation", _SMALL_T5, "--model.max_new_tokens=4")
        show("A document of {:,} words to translate", partial(long_document, "translation"), 5000)
        with serving("classification") as port:
            show("Short requests beside one of {:,} words", partial(beside_a_long_request, port), 50_000)
            show("A request of {:,} characters with no space", partial(unspaced_request, port, "river,bank;"), 100_000)
            show("A request of {:,} Chinese characters", partial(unspaced_request, port, "河水上涨了。"), 30_000)
            show("The request after {:,} clients gave up", partial(after_impatient_clients, port), 12)


if __name__ == "__main__":
    main()
