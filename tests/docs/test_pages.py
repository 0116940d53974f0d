"""The pages agree with the code. Sphinx checks the links between them."""

import ast
import re
from pathlib import Path

import pytest

from docs.generate.pages import REFERENCE, as_markdown
from lit_runner.cli import CommandLine
from lit_runner.command_list import COMMANDS
from tests.docs.pages import PAGES, all_blocks, commands
from tests.support import ROOT, finish, run, spawn, task

OF_A_PART = "--data.parts."


def first_column(page, heading):
    """The names in the table under a heading."""
    section = page.read_text().partition(f"## {heading}\n")[2].partition("\n## ")[0]
    return {name for cell in re.findall(r"^\| (.*?) \|", section, re.MULTILINE) for name in re.findall("`(.*?)`", cell)}


def test_the_generated_pages_are_up_to_date():
    """In a process of its own, since the help also names the tasks that other tests have defined."""
    finish(spawn("-m", "docs.generate", "."))
    generated = sorted(Path().glob("*.md"))
    assert len(generated) == 8
    for page in generated:
        assert (REFERENCE / page.name).read_text() == page.read_text(), "Run make reference."


def test_a_help_text_stays_text():
    text = "Give --data.train, `--folds 0` or <sep> for *all|none."
    assert as_markdown(text) == r"Give `--data.train`, `--folds 0` or \<sep> for \*all\|none."


@pytest.mark.report
def test_the_reference_lists_every_file_of_a_run_and_of_a_model(models):
    run("fit", *task("mlm", models, trainer__max_steps=1, data__test="sample:mlm", tensorboard=True))
    of_a_run = first_column(REFERENCE / "files.md", "The run folder")
    assert {path.name for path in Path("run").iterdir()} <= {name.partition("/")[0] for name in of_a_run}
    of_a_model = first_column(REFERENCE / "files.md", "The model folder")
    assert {path.name for path in Path("run/model").iterdir()} <= {name.rstrip("/") for name in of_a_model}


def test_every_option_that_a_page_names_exists():
    listed = "".join((REFERENCE / f"{name}.md").read_text() for name in ("options", "data-options", "model-options"))
    known = set(re.findall(r"^(?:## |- \*\*)`(--[\w.]+)`", listed, re.MULTILINE))
    for page in PAGES:
        named = set(re.findall(r"--(?:model|data|checkpoint|wandb)\.[\w.]*\w", page.read_text()))
        assert {name for name in named - known if not name.startswith(OF_A_PART)} == set(), page


def test_the_commands_on_a_task_or_a_recipe_parse():
    """Those that name a run's config or a class of the reader's own need files that only the other tests make."""
    shell_blocks = [code for page in PAGES for language, code in all_blocks(page) if language == "bash"]
    lines = [words for block in shell_blocks for words in commands(block)]
    parsed = 0
    for program, command, *options in {tuple(words) for words in lines if len(words) > 2}:
        if program == "lit-text" and COMMANDS[command].takes_config and ".yaml" not in options[1]:
            CommandLine(command, options)
            parsed += 1
    assert parsed > 30


def test_troubleshooting_quotes_real_messages():
    texts = []
    for package in ("callbacks", "datamodules", "lit_models", "lit_runner"):
        for file in (ROOT / package).rglob("*.py"):
            texts += [node.value for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.Constant)]
    source = "\n".join(text for text in texts if isinstance(text, str))
    quoted = re.findall(r"^\| `([^`]* [^`]*)`", (ROOT / "docs/troubleshooting.md").read_text(), re.MULTILINE)
    assert len(quoted) > 20
    assert [message for message in quoted if message not in source] == []


def test_the_first_page_lists_every_page():
    listed = re.findall(r"^- \[.*?\]\((.*?\.md)\)", (ROOT / "docs/index.md").read_text(), re.MULTILINE)
    assert {ROOT / "README.md", ROOT / "docs/index.md", *(ROOT / "docs" / name for name in listed)} == set(PAGES)


@pytest.mark.parametrize("page", [ROOT / "README.md", ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_the_links_of_the_pages_outside_the_site(page):
    assert not re.search("^(<{7}|>{7}) ", page.read_text(), re.MULTILINE), "A merge has left its marks."
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], target
