"""How much `serve` gains from batching, and whether any of many mixed requests is lost or crossed.

python -m benchmarks.serving MODEL_FOLDER --texts FILE
"""

import argparse
import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

from datamodules.sources.reader import Reader
from datamodules.sources.roles import Role
from datamodules.sources.splits import Sources
from datamodules.sources.table import ReadOptions
from datamodules.tokens.cache import default_cache_dir
from lit_models.handlers import endpoint

_CLIENTS = 32
_BAD = [(b"{", 400), (b"[]", 400), (b'{"inputs": [1]}', 400), (b"\xff", 400), (json.dumps(["a"] * 300).encode(), 413)]


def send_all(port: int, bodies: list[bytes], clients: int) -> tuple[list[tuple[int, Any]], float]:
    """The responses in order, and the requests a second. Each client keeps one connection."""
    local = threading.local()

    def send(body: bytes) -> tuple[int, Any]:
        local.connection = getattr(local, "connection", None) or HTTPConnection("127.0.0.1", port)
        local.connection.request("POST", "/invocations", body, {"Content-Type": "application/json"})
        response = local.connection.getresponse()
        return response.status, json.loads(response.read())

    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as threads:
        responses = list(threads.map(send, bodies))
    return responses, len(bodies) / (time.perf_counter() - start)


def is_same(served: Any, alone: Any) -> bool:
    """Generated texts must be equal. Logits may differ by rounding."""
    if isinstance(alone, dict):
        return served == alone
    return max(abs(ours - theirs) for ours, theirs in zip(served[0], alone[0], strict=True)) < 1e-3


def main() -> None:
    """Print the figures, and fail if an answer is lost or crossed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--texts", required=True, help="A source, whose input column gives the requests.")
    parser.add_argument("--requests", type=int, default=2000, help="For the check; every tenth is a bad one.")
    parser.add_argument("--timed", type=int, default=256, help="Requests in each of three timed rounds.")
    options = parser.parse_args()
    shards = Sources({"predict": options.texts}, default_cache_dir()).shards("predict")[0]
    records = Reader([Role("input")], ReadOptions(), "skip").records(shards)
    good = [json.dumps(record.input).encode() for record in islice(records, options.requests)]
    command = [sys.executable, str(Path(__file__).parents[1] / "run.py"), "serve", options.folder, "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            port = int(server.stdout.readline().rpartition(":")[2])
            send_all(port, good[:_CLIENTS], _CLIENTS)
            rounds = [[send_all(port, good[: options.timed], count)[1] for count in (1, _CLIENTS)] for _ in range(3)]
            bodies = [
                _BAD[index // 10 % len(_BAD)][0] if index % 10 == 9 else good[index % len(good)]
                for index in range(options.requests)
            ]
            responses, _ = send_all(port, bodies, _CLIENTS)
        finally:
            server.terminate()
    ratios = sorted(many / one for one, many in rounds)
    print(f"1 client: {median(one for one, _ in rounds):.1f} requests a second")
    print(f"{_CLIENTS} clients: {median(many for _, many in rounds):.1f} requests a second")
    print(f"ratio: {ratios[1]:.2f} (from {ratios[0]:.2f} to {ratios[2]:.2f})")
    model, refusals, wrong = endpoint.model_fn(options.folder), dict(_BAD), 0
    for body, (status, response) in zip(bodies, responses, strict=True):
        if status != refusals.get(body, 200):
            wrong += 1
        elif status == 200:
            wrong += not is_same(response, endpoint.predict_fn(endpoint.input_fn(body, None), model))
    print(f"{len(bodies):,} requests, {sum(body in refusals for body in bodies)} of them bad: {wrong} lost or wrong")
    raise SystemExit(bool(wrong))


if __name__ == "__main__":
    main()
