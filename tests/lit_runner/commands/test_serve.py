import json
import re
import shutil
import signal
import socket
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from lit_models import BertClassifier
from lit_models.handlers import endpoint
from tests.support import ROOT, finish, free_port, post, refusal, spawn


@pytest.fixture(scope="module")
def folder(models, tmp_path_factory):
    path = tmp_path_factory.mktemp("served")
    BertClassifier(models["bert"], label_names=["a", "b", "c"]).save_pretrained(path)
    return path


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


def test_a_port_that_is_taken_while_the_model_loads_is_one_line(folder, capsys, monkeypatch):
    # uvicorn's set-up closes all log handlers. That of absl, which rouge_score imports, would close pytest's stderr.
    monkeypatch.setattr("uvicorn.Config.configure_logging", lambda config: None)
    port = free_port()
    with ExitStack() as others:

        def load_slowly(path):
            others.enter_context(socket.create_server(("127.0.0.1", port)))
            return endpoint.model_fn(path)

        monkeypatch.setattr("lit_runner.commands.serve.open_folder", load_slowly)
        assert "Cannot listen" in refusal(capsys, "serve", folder, f"--port={port}")
