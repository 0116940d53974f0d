"""What lies on a disk or a server is checked before it is believed."""

import http.server
import threading
import zipfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from datamodules import DataError, QnADataModule
from lit_models import ModelError, T5QnA
from lit_runner.hardware import neuron
from tests.support import assert_same_run, refusal, run, task, trainer, write_csv


def zero(path, share, size):
    with open(path, "r+b") as file:
        file.seek(int(share * Path(path).stat().st_size))
        file.write(bytes(size))


@pytest.mark.parametrize("part", ["data.pkl", "data/0"])
def test_every_load_of_a_checkpoint_verifies_it(models, capsys, part):
    run("fit", *task("qna", models, trainer__max_steps=1))
    with zipfile.ZipFile(path := "run/checkpoints/best.ckpt") as archive:
        (member,) = [each for each in archive.infolist() if each.filename.endswith(f"/{part}")]
    zero(path, (member.header_offset + member.file_size / 2) / Path(path).stat().st_size, 4096)
    for command in (["validate"], ["predict", "--data.predict=sample:questions"]):
        assert "best.ckpt is damaged" in refusal(capsys, *command, "--config=run/config.yaml")
    assert "damaged" in refusal(capsys, "specialization", path, "--text=sample:mlm")
    with pytest.raises(ModelError, match="damaged"):
        T5QnA.load_from_checkpoint(path)
    if part == "data/0":  # Lightning itself stumbles over the other.
        with pytest.raises(ModelError, match="damaged"):
            trainer().validate(T5QnA(models["t5"]), QnADataModule(val="sample:qna"), ckpt_path=path)


def test_a_damaged_token_cache_is_made_again(models, capsys):
    args = task("qna", models, data__cache_dir="cache", trainer__max_epochs=1)
    run("fit", *args, "--run_dir=whole")
    zero(max(Path("cache").rglob("*.arrow"), key=lambda path: path.stat().st_size), 0.75, 512)
    run("fit", *args)
    assert "is damaged, and is made again" in capsys.readouterr().err
    assert_same_run("run", "whole")


def test_a_subclass_whose_code_has_changed_is_not_read_from_the_cache(models):
    write_csv("rows.csv", [("question", "answer"), ("Where?", "sea")])
    for method in ("upper", "lower"):
        code = f"""class Mine(QnADataModule):
            def records(self, *args):
                return (each._replace(input=each.input.{method}()) for each in QnADataModule.records(self, *args))"""
        exec(code, scope := {"QnADataModule": QnADataModule, "__name__": "notebook"})
        data = scope["Mine"](train="rows.csv", val_fraction=0)
        data.prepare(T5QnA(models["t5"]), "fit")
        assert next(iter(data.train_dataloader())).examples[0].text == getattr("Where?", method)()


@contextmanager
def server(answers):
    """It sends no length, ETag or date."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = answers.get(self.path.partition("?")[2].partition("&")[0])
            self.send_response_only(403 if body is None else 200)
            self.end_headers()
            self.wfile.write((body or "").encode() * (self.command == "GET"))

        do_HEAD = do_GET  # noqa: N815

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}/export.csv"
        running.shutdown()


def test_links_that_differ_by_their_query_are_two_files_and_fetched_anew(models):
    def answer(url):
        data = QnADataModule(train=url, val_fraction=0)
        data.prepare(T5QnA(models["t5"]), "fit")
        return next(iter(data.train_dataloader())).examples[0].references[0]

    answers = {f"id={n}": f"question,answer\nWhere?,{word}\n" for n, word in enumerate(["sea", "sky"])}
    with server(answers) as url:
        assert [answer(f"{url}?id=0"), answer(f"{url}?id=1")] == ["sea", "sky"]
        answers["id=0"] = answers["id=1"]
        assert answer(f"{url}?id=0") == "sky"
        run("fit", *task("qna", models, data__train=f"{url}?id=1&token=hush", data__val_fraction=0))
        assert f"{url}?id=1\n" in Path("run/config.yaml").read_text()
        with pytest.raises(DataError, match="id=9 cannot be read: the server answers 403") as error:
            answer(f"{url}?id=9&sig=hush")
        assert "hush" not in str(error.value)


def test_a_lock_that_a_killed_neuron_compile_left_is_removed(models):
    lock = Path("run", neuron._CACHE, "MODULE_1/model.hlo_module.pb.lock")
    lock.parent.mkdir(parents=True)
    for path in (lock, lock.with_name("model.neff")):
        path.touch()
    run("fit", *task("classification", models, trainer__max_steps=1))
    assert [path.name for path in lock.parent.iterdir()] == ["model.neff"]
