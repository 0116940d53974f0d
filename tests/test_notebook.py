"""The example runs in a real kernel, and so does what else people do in a notebook."""

import html
import json
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import ROOT, logged, task

_INTERRUPTED = """
import os, signal
press = lightning.pytorch.callbacks.LambdaCallback(
    on_before_backward=lambda trainer, *_: trainer.global_step == 2 and os.kill(os.getpid(), signal.SIGINT)
)
model = BertClassifier({folder!r})
callbacks = [BestCheckpoint("second"), Preemption(), Report("second")]
lightning.Trainer(max_steps=5, log_every_n_steps=1, callbacks=[*callbacks, press]).fit(model, data)
"""
_CONTINUED = """
lightning.Trainer(max_steps=5, log_every_n_steps=1, callbacks=callbacks).fit(model, data, ckpt_path="second/last.ckpt")
print("from step", model.steps.checkpoint_step)
"""


def shown(cell):
    parts = (output.get("text") or output.get("data", {}).get("text/html", "") for output in cell.outputs)
    return html.unescape("".join(parts))


@pytest.mark.hub
@pytest.mark.slow
def test_the_example_an_interrupt_and_the_command_line(models, monkeypatch):
    Path("configs").symlink_to(ROOT / "configs")
    Path("examples").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("IPYTHONDIR", str(Path("ipython").absolute()))
    book, cell = nbformat.read(ROOT / "examples/classification.ipynb", 4), nbformat.v4.new_code_cell
    book.cells += [
        cell(_INTERRUPTED.format(folder=models["bert"]), metadata={"tags": ["raises-exception"]}),
        cell(_CONTINUED),
        cell(f"import lit_runner; lit_runner.main({['fit', *task('qna', models)]!r})"),
    ]
    NotebookClient(book, timeout=300, resources={"metadata": {"path": "examples"}}).execute()
    _, trained, answers, _, interrupted, continued, command = (each for each in book.cells if each.cell_type == "code")

    assert "Epoch" in shown(trained) and "<iframe" in shown(trained) and "Best eval_acc" in shown(trained)
    assert "You have" not in shown(trained)
    assert "billing" in shown(answers) and "account" in shown(answers)
    assert json.loads(Path("examples/runs/tickets/model/lit_text.json").read_text())["task"] == "classification"
    assert [each.ename for each in interrupted.outputs if each.output_type == "error"] == ["Stopped"]
    assert "from step 3" in shown(continued)
    assert list(logged("examples/second", "train_loss")) == [1, 2, 3, 4, 5]
    assert "\rTraining" in shown(command) and "<iframe" in shown(command)
