"""The examples in the docs run, and their links lead somewhere."""

import re
from pathlib import Path

import pytest

from tests.support import ROOT, logged, run, write_csv

LIBRARY = (ROOT / "docs/library.md").read_text()


def blocks(language, models):
    found = re.findall(f"```{language}\n(.*?)```", LIBRARY, re.DOTALL)
    return [block.replace("google-t5/t5-small", models["t5"]) for block in found]


def test_the_script(models):
    exec(blocks("python", models)[0], {})
    assert Path("model/model.safetensors").exists()


def test_adding_a_task(models, monkeypatch):
    Path("headlines.py").write_text(blocks("python", models)[1])
    Path("headlines.yaml").write_text(blocks("yaml", models)[0])
    monkeypatch.syspath_prepend(".")
    write_csv("news.csv", [("headline", "article"), *(("river", f"The water rose on day {n}.") for n in range(99))])
    run("fit", "--config=headlines.yaml", "--data.train=news.csv", "--run_dir=run", "--model.lr=0.03")
    assert list(logged("run", "eval_recall")) == [4, 8, 12]
    assert Path("run/model/model.safetensors").exists()


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], target
