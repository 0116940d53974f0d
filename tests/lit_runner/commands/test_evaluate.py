"""What `test` and `predict` write."""

import gzip
from pathlib import Path

import torch

from tests.support import read_jsonl, refusal, run, task, write_csv


def test_flipped_labels_are_written_with_their_lines(models, capsys):
    rows = [[f"{word} {n}", word] for n in range(30) for word in ("river", "bank")]
    options = {"data__train": write_csv("a.csv", [("text", "label"), *rows]), "trainer__max_epochs": 4}
    rows[4][1], rows[11][1] = "bank", "river"
    run("fit", *task("classification", models, **options))
    test = "test", "--config=run/config.yaml", f"--data.test={write_csv('b.csv', [('text', 'label'), *rows])}"
    run(*test, "--wrong_labels=wrong.jsonl")
    found = read_jsonl("wrong.jsonl")
    assert {each["place"].rpartition("/")[2] for each in found} == {"b.csv, line 6", "b.csv, line 13"}
    assert found[0]["label_probability"] <= found[1]["label_probability"]
    assert "would go to the same place" in refusal(capsys, *test, "--output=x", "--wrong_labels=x")
    assert "needs a task with classes" in refusal(capsys, "test", *task("qna", models), "--wrong_labels=x")


def test_standard_output_has_only_the_records(finished, capfd):
    capfd.readouterr()
    run("test", finished, "--output=-")
    printed = capfd.readouterr()
    assert printed.out == Path("run/test_predictions.jsonl").read_text()
    assert "test_acc" in printed.err
    assert not Path("-").exists()


def test_a_suffix_for_compression_is_honoured(finished):
    for name in ("p.csv", "p.csv.gz"):
        run("predict", finished, "--data.predict=test.csv", f"--output={name}")
    assert gzip.decompress(Path("p.csv.gz").read_bytes()) == Path("p.csv").read_bytes()


def test_an_evaluation_maps_its_checkpoint_and_never_reads_it_whole(finished, monkeypatch):
    mapped = []

    def load(*args, load=torch.load, **options):
        mapped.append(options.get("mmap", False))
        return load(*args, **options)

    monkeypatch.setattr(torch, "load", load)
    run("validate", finished)
    assert mapped and all(mapped)
