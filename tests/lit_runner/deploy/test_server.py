import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from lit_models import BertClassifier
from lit_models.handlers import endpoint
from lit_runner.deploy import server
from lit_runner.deploy.server import Limits, build_app
from tests.lit_runner.deploy.servers import Gated, wait_until
from tests.support import post, serving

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
    ({"inputs": "a", "explain": "yes"}, {}, 400, "true or false"),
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


def test_each_bad_request_gets_its_status_and_a_message(folder):
    with serving(build_app(endpoint.model_fn(folder), Limits())) as port:
        for body, headers, status, words in BAD:
            got, response = post(port, body, **headers)
            assert (got, list(response)) == (status, ["error"]), response
            assert words in response["error"]
        assert post(port, b"", "/ping", "GET") == (200, {"status": "ok"})
        assert (post(port, "a", "/other")[0], post(port, b"", method="GET")[0]) == (404, 405)
        assert post(port, "a", accept="text/html, application/json;q=0.9")[0] == 200


def test_a_client_that_stalls_loses_its_place(folder, monkeypatch):
    monkeypatch.setattr(server, "_BODY_SECONDS", 0.2)
    app = build_app(endpoint.model_fn(folder), Limits(max_pending=1))
    with serving(app) as port, socket.create_connection(("127.0.0.1", port)) as stalled:
        stalled.sendall(b"POST /invocations HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n[")
        assert stalled.recv(100).startswith(b"HTTP/1.1 408")
        assert post(port, "a")[0] == 200


def test_a_request_that_outlasts_the_shutdown_gets_a_503_in_json(folder):
    model = Gated(folder)
    with ThreadPoolExecutor(1) as clients, serving(build_app(model, Limits()), timeout_graceful_shutdown=0.1) as port:
        waiting = clients.submit(post, port, "a")
        waiting.add_done_callback(lambda _: model.gate.set())
        wait_until(lambda: model.batches)
    status, body = waiting.result()
    assert (status, "shutting down" in body["error"]) == (503, True)
