import json
import re
import shutil
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from urllib.request import Request, urlopen

import pytest
from prometheus_client.parser import text_string_to_metric_families

from lit_models import BertClassifier
from lit_runner.deploy import inference, server
from lit_runner.deploy.server import Limits, build_app
from tests.support import ROOT, finish, free_port, post, refusal, serving, spawn

BAD = [
    (b"{", {}, 400, "not valid JSON"),
    (b"", {}, 400, "not valid JSON"),
    (b"[" * 100_000, {}, 400, "not valid JSON"),
    (b"\xff", {}, 400, "not valid utf-8"),
    (b'"\\ud800"', {}, 400, "surrogate"),
    ([], {}, 400, "empty"),
    ({"inputs": []}, {}, 400, "empty"),
    ({"inputs": None}, {}, 400, "not a string"),
    (["a", 1], {}, 400, "Input 1"),
    ([["a"]], {}, 400, "Input 0"),
    ({"text": "a"}, {}, 400, '"inputs"'),
    ({"inputs": "a", "parameters": {}}, {}, 400, "no other"),
    ({"inputs": {"text": "a", "text_pair": "b"}}, {}, 400, "trained on texts"),
    ("a", {"content_type": "text/csv"}, 415, "application/json"),
    ("a", {"content_type": "application/json; charset=rot13"}, 415, "charset"),
    ("a", {"accept": "text/html"}, 406, "Accept"),
    (["a"] * 257, {}, 413, "too many"),
    ("a" * server.MAX_BODY_BYTES, {}, 413, "bytes"),
]


@pytest.fixture(scope="module")
def folder(models, tmp_path_factory):
    path = tmp_path_factory.mktemp("served")
    BertClassifier(models["bert"], label_names=["a", "b", "c"]).save_pretrained(path)
    return path


class Gated(inference.Predictor):
    """Holds its batches until the gate opens, and fails on one word."""

    def __init__(self, folder):
        super().__init__(folder)
        self.gate, self.batches = threading.Event(), []

    def run(self, texts):
        self.batches.append(len(texts))
        assert self.gate.wait(60)
        if ("poison", None) in texts:
            raise RuntimeError("a secret cause")
        return super().run(texts)


def test_each_bad_request_gets_its_status_and_a_message(folder):
    with serving(build_app(inference.model_fn(folder), Limits())) as port:
        for body, headers, status, words in BAD:
            got, response = post(port, body, **headers)
            assert (got, list(response)) == (status, ["error"]), response
            assert words in response["error"]
        assert post(port, b"", "/ping", "GET") == (200, {"status": "ok"})
        assert (post(port, "a", "/other")[0], post(port, b"", method="GET")[0]) == (404, 405)
        assert post(port, "a", accept="text/html, application/json;q=0.9")[0] == 200


def test_waiting_requests_share_a_batch_overload_is_refused_and_a_failure_stays_with_its_request(folder):
    model, texts = Gated(folder), ["poison", *(f"the river {'sea ' * count}" for count in range(6))]
    with serving(build_app(model, Limits(max_pending=8))) as port, ThreadPoolExecutor(8) as clients:
        first = clients.submit(post, port, "first")
        while not model.batches:
            time.sleep(0.01)
        answers = []
        for text in texts:
            answers.append(clients.submit(post, port, text))
            time.sleep(0.1)
        while (refused := post(port, b"{"))[0] == 400:
            time.sleep(0.01)
        assert refused[0] == 503
        assert post(port, b"", "/ping", "GET")[0] == 200
        model.gate.set()
        assert first.result()[0] == 200
        (status, failure), *others = (each.result() for each in answers)
        assert (status, model.batches[:2]) == (500, [1, 7])
        assert "secret" not in failure["error"]
        for text, (status, logits) in zip(texts[1:], others, strict=True):
            assert (status, logits[0]) == (200, pytest.approx(post(port, text)[1][0], abs=1e-5))


def test_many_clients_each_get_their_own_answer(folder):
    model = inference.model_fn(folder)
    requests = [[f"river {index}", "the sea " * (index % 9) + "a"][: 1 + index % 2] for index in range(60)]
    with serving(build_app(model, Limits(batch_size=8))) as port, ThreadPoolExecutor(16) as clients:
        for texts, (_, logits) in zip(requests, clients.map(lambda texts: post(port, texts), requests), strict=True):
            alone = [model.run([(text, None)])[0].output for text in texts]
            assert logits == [pytest.approx(each, abs=1e-5) for each in alone]


def test_a_client_that_stalls_loses_its_place(folder, monkeypatch):
    monkeypatch.setattr(server, "_BODY_SECONDS", 0.2)
    app = build_app(inference.model_fn(folder), Limits(max_pending=1))
    with serving(app) as port, socket.create_connection(("127.0.0.1", port)) as stalled:
        stalled.sendall(b"POST /invocations HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n[")
        assert stalled.recv(100).startswith(b"HTTP/1.1 408")
        assert post(port, "a")[0] == 200


def test_the_process_wants_its_key_runs_no_code_of_the_folder_and_finishes_a_request_on_sigterm(folder):
    shutil.copytree(folder, "model")
    Path("model/code").mkdir()
    for name in ("code/inference.py", "custom.py"):
        Path("model", name).write_text(f"open({str(Path.cwd() / 'ran')!r}, 'w')")
    config = json.loads(Path("model/config.json").read_text())
    config["auto_map"] = {"AutoModelForSequenceClassification": "custom.Model"}
    Path("model/config.json").write_text(json.dumps(config))
    process = spawn(ROOT / "run.py", "serve", "model", "--port=0", env={"LIT_TEXT_API_KEY": "k3y"})
    try:
        port = int(re.search(r"http://127\.0\.0\.1:(\d+)", process.stdout.readline())[1])
        assert post(port, b"", "/ping", "GET")[0] == 200
        assert [post(port, "a", **each)[0] for each in ({}, {"authorization": "Bearer k3é"})] == [401, 401]
        assert [post(port, "a", **each)[0] for each in ({"x_api_key": "k3y"}, {"authorization": "Bearer k3y"})] == [
            200,
            200,
        ]
        with socket.create_connection(("127.0.0.1", port)) as client:
            client.sendall(b"POST /invocations HTTP/1.1\r\nHost: a\r\nX-API-Key: k3y\r\nExpect: 100-continue\r\n")
            client.sendall(b"Content-Length: 3\r\n\r\n")
            assert client.recv(100).startswith(b"HTTP/1.1 100")
            process.send_signal(signal.SIGTERM)
            time.sleep(0.5)
            client.sendall(b'"a"')
            assert client.recv(100).startswith(b"HTTP/1.1 200")
    except BaseException:
        process.kill()
        raise
    assert "Traceback" not in finish(process)
    assert not Path("ran").exists()


def test_what_cannot_be_served_is_refused(folder, models, capsys):
    assert "no lit_text.json" in refusal(capsys, "serve", models["bert"])
    assert "API key is empty" in refusal(capsys, "serve", folder, "--api_key=")
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert "already in use" in refusal(capsys, "serve", folder, f"--port={busy.getsockname()[1]}")
    shutil.copytree(folder, "later")
    Path("later/lit_text.json").write_text('{"format": 3}')
    assert "later lit-text" in refusal(capsys, "serve", "later", "--port=0")


def test_an_operator_gets_metrics_and_a_description_with_the_key(folder):
    with serving(build_app(inference.Predictor(folder), Limits(), "key")) as port:
        statuses = [post(port, body, x_api_key="key")[0] for body in (["a", "b", "river " * 999], "a", [])]
        assert statuses == [200, 200, 400]
        assert [post(port, b"", path, "GET")[0] for path in ("/metrics", "/openapi.json")] == [401, 401]
        assert "/invocations" in post(port, b"", "/openapi.json", "GET", x_api_key="key")[1]["paths"]
        with urlopen(Request(f"http://127.0.0.1:{port}/metrics", headers={"X-API-Key": "key"})) as response:
            families = list(text_string_to_metric_families(response.read().decode()))
    found = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    assert [found["lit_text_requests_total", status] for status in ("200", "400")] == [2, 1]
    names = (
        "request_duration_seconds_count",
        "batch_size_sum",
        "batch_size_count",
        "queue_requests",
        "truncated_inputs_total",
    )
    assert [found[f"lit_text_{name}",] for name in names] == [3, 4, 2, 0, 1]


def metrics_of(port):
    with urlopen(f"http://127.0.0.1:{port}/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
        return {(sample.name, *sample.labels.values()): sample.value for each in families for sample in each.samples}


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_the_texts_of_a_client_that_gives_up_are_not_run(folder):
    model = Gated(folder)
    with serving(build_app(model, Limits())) as port, ThreadPoolExecutor(1) as clients:
        first = clients.submit(post, port, "first")
        try:
            wait_until(lambda: model.batches)
            with socket.create_connection(("127.0.0.1", port)) as impatient:
                impatient.sendall(b'POST /invocations HTTP/1.1\r\nHost: a\r\nContent-Length: 3\r\n\r\n"a"')
                wait_until(lambda: metrics_of(port)["lit_text_queue_requests",] == 1)
            wait_until(lambda: metrics_of(port).get(("lit_text_requests_total", "499")) == 1)
        finally:
            model.gate.set()
        assert first.result()[0] == post(port, "last")[0] == 200
        assert model.batches == [1, 1]


def test_a_request_that_outlasts_the_shutdown_gets_a_503_in_json(folder):
    model = Gated(folder)
    with ThreadPoolExecutor(1) as clients, serving(build_app(model, Limits()), timeout_graceful_shutdown=0.1) as port:
        waiting = clients.submit(post, port, "a")
        waiting.add_done_callback(lambda _: model.gate.set())
        wait_until(lambda: model.batches)
    status, body = waiting.result()
    assert (status, "shutting down" in body["error"]) == (503, True)


def test_a_port_that_is_taken_while_the_model_loads_is_one_line(folder, capsys, monkeypatch):
    port = free_port()
    with ExitStack() as others:

        def load_slowly(path):
            others.enter_context(socket.create_server(("127.0.0.1", port)))
            return inference.model_fn(path)

        monkeypatch.setattr("lit_runner.commands.serve.open_folder", load_slowly)
        assert "Cannot listen" in refusal(capsys, "serve", folder, f"--port={port}")
