import re
import shlex
from pathlib import Path

import pytest

from lit_runner.cli import CommandLine
from lit_runner.command_list import COMMANDS
from lit_runner.commands.parser import CommandParser
from tests.support import ROOT, exit_status, finish, refusal, run, spawn

WITHOUT_LIBRARIES = """
import sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "lightning", "numpy", "jsonargparse"]))
import lit_runner
lit_runner.main(["--help"])
lit_runner.main(["fit", "-h"])
"""


class Parsed(BaseException):
    """Ends a command whose arguments have been accepted."""


def stop_after(monkeypatch, cls, method_name):
    method = getattr(cls, method_name)

    def call_and_stop(*args, **kwargs):
        method(*args, **kwargs)
        raise Parsed

    monkeypatch.setattr(cls, method_name, call_and_stop)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_example_parses(name, capsys, monkeypatch):
    Path("runs/mine").mkdir(parents=True)
    Path("runs/mine/config.yaml").write_text((ROOT / "configs/classification.yaml").read_text())
    stop_after(monkeypatch, CommandLine, "parse_arguments")
    stop_after(monkeypatch, CommandParser, "parse_args")
    assert exit_status(name, "--help") == 0
    page = capsys.readouterr().out
    assert page.splitlines()[3].startswith(f"  lit-text {name} ")
    assert len(page.splitlines()) < 25
    for example in re.findall("^  lit-text (.*)", page, re.MULTILINE):
        with pytest.raises(Parsed):
            run(*shlex.split(example))


@pytest.mark.parametrize("name", COMMANDS)
def test_the_last_line_leads_to_the_full_list_which_has_each_option_that_was_named(name, capsys):
    assert exit_status(name, "--help") == 0
    page = capsys.readouterr().out
    _, _, way_to_all = page.splitlines()[-1].partition("lit-text ")
    assert exit_status(*way_to_all.replace("TASK", "classification").split()) == 0
    start, _, full_list = capsys.readouterr().out.partition("\nusage: ")
    assert start.splitlines()[:-1] == page.splitlines()[:-1]
    listed = set(re.findall(r"^  (?:-\w, )?(--[\w.]+)", full_list, re.MULTILINE))
    assert set(re.findall(r"--\w+(?:\.\w+)*", page)) <= listed


def test_the_short_pages_wait_for_no_library():
    output = finish(spawn("-c", WITHOUT_LIBRARIES))
    assert output.splitlines()[3].startswith("  lit-text fit --config classification")
    assert all(f"\n  {name} " in output for name in COMMANDS)
    assert "Main options:" in output


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["train"], "Did you mean fit?"),
        (["predcit"], "Did you mean predict?"),
        (["--config=qna"], "Name a command first. Choose from fit, "),
        (["fit", "--config=qna", "--data.train", "my", "file.csv"], "'file.csv' has no option before it."),
        (["predict", "--data.predict=new.csv"], "a run's config.yaml"),
    ],
)
def test_a_newcomers_slip_is_explained(capsys, args, words):
    assert words in refusal(capsys, *args)
