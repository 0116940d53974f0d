import logging
import sys

from tests.support import run, task


def test_a_root_handler_such_as_torch_xlas_does_not_repeat_our_lines(models, capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler(sys.stderr)])
    run("fit", *task("qna", models, trainer__max_steps=1))
    assert capsys.readouterr().err.count("parameters for 1 steps") == 1
