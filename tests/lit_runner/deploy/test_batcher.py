import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lit_models import BertClassifier
from lit_models.handlers import endpoint
from lit_runner.deploy import batcher
from lit_runner.deploy.server import Limits, build_app
from tests.lit_runner.deploy.servers import Gated, metrics_of, wait_until
from tests.support import post, serving


@pytest.fixture(scope="module")
def folder(models, tmp_path_factory):
    path = tmp_path_factory.mktemp("served")
    BertClassifier(models["bert"], label_names=["a", "b", "c"]).save_pretrained(path)
    return path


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
    model = endpoint.model_fn(folder)
    requests = [[f"river {index}", "the sea " * (index % 9) + "a"][: 1 + index % 2] for index in range(60)]
    with serving(build_app(model, Limits(batch_size=8))) as port, ThreadPoolExecutor(16) as clients:
        for texts, (_, logits) in zip(requests, clients.map(lambda texts: post(port, texts), requests), strict=True):
            alone = [model.run([(text, None)])[0].output for text in texts]
            assert logits == [pytest.approx(each, abs=1e-5) for each in alone]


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


def test_a_request_for_reasons_takes_turns_and_holds_up_no_other(folder, monkeypatch):
    monkeypatch.setattr(batcher, "_TURN_SECONDS", 0)
    model = Gated(folder)
    run_batch = model.handler.run

    def slowly(inputs):
        time.sleep(0.02)
        return run_batch(inputs)

    model.handler.run = slowly
    request = {"inputs": ["the river rose by the bank"] * 12, "explain": True}
    with serving(build_app(model, Limits())) as port, ThreadPoolExecutor(4) as clients:
        answers = []
        for waiting, body in enumerate(["first", "before", request, "after"]):
            answers.append(clients.submit(post, port, body))
            wait_until(lambda n=waiting: model.batches and metrics_of(port)["lit_text_queue_requests",] == n)
        model.gate.set()
        assert answers[3].result()[0] == 200
        assert not answers[2].done()
        assert model.batches == [1, 1, 12, 1]
        assert all(entry["evidence"] for entry in answers[2].result()[1])


def test_a_long_request_takes_turns_with_the_others_and_ends_when_its_client_leaves(folder, monkeypatch):
    monkeypatch.setattr(batcher, "_TURN_SECONDS", 0)
    model = endpoint.model_fn(folder)
    run_batch, batches = model.handler.run, []

    def slowly(inputs):
        batches.append(inputs["input_ids"].shape[1])
        time.sleep(0.05)
        return run_batch(inputs)

    model.handler.run = slowly
    book = json.dumps("the river " * 200_000).encode()  # Its windows make 500 batches.
    with serving(build_app(model, Limits())) as port:
        with socket.create_connection(("127.0.0.1", port)) as reader:
            reader.sendall(
                f"POST /invocations HTTP/1.1\r\nHost: a\r\nContent-Length: {len(book)}\r\n\r\n".encode() + book
            )
            wait_until(lambda: batches)
            assert post(port, "the sea")[0] == 200
            assert len(batches) < 100
        wait_until(lambda: ("lit_text_requests_total", "499") in metrics_of(port))
        assert post(port, "the sea")[0] == 200
        count = len(batches)
        assert post(port, "the sea")[0] == 200
        assert len(batches) == count + 1
