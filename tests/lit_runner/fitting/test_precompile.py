from pathlib import Path

from tests.support import run, task


def test_collecting_graphs_saves_nothing(models, monkeypatch, capsys):
    monkeypatch.setenv("NEURON_EXTRACT_GRAPHS_ONLY", "1")
    run("fit", *task("mlm", models, trainer__max_steps=2))
    assert "is collecting graphs" in capsys.readouterr().err
    assert not Path("run").exists()
