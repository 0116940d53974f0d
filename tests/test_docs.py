"""The examples in the docs run, and their links lead somewhere."""

import json
import re
import runpy
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, checkpoint, finish, logged, run, spawn, task, write_csv

LIBRARY = (ROOT / "docs/library.md").read_text()


def blocks(language, models, page=LIBRARY):
    found = re.findall(f"```{language}\n(.*?)```", page, re.DOTALL)
    return [block.replace("google-t5/t5-small", models["t5"]) for block in found]


def test_the_script(models):
    exec(blocks("python", models)[0], {})
    assert Path("model/model.safetensors").exists()


def test_a_loss_an_optimiser_and_a_score_of_ones_own(models, monkeypatch):
    Path("focal.py").write_text(blocks("python", models)[1])
    monkeypatch.syspath_prepend(".")
    args = task("classification", models, model__dropout=0.0, data__static_shapes=True, data__eval_batch_size=5)
    run("fit", *args, "--run_dir=stock")
    run("fit", "--config=stock/config.yaml", "--model=focal.FocalClassifier", "--run_dir=run")
    assert 0 < logged("run", "train_loss")[1] < 0.8 * logged("stock", "train_loss")[1]
    assert "square_avg" in checkpoint("run")["optimizer_states"][0]["state"][0]
    assert logged("run", "learning_rate") == logged("stock", "learning_rate")
    assert json.loads(Path("run/run.json").read_text())["best"]["value"] == max(logged("run", "eval_recall").values())


@pytest.mark.parametrize("form", ["documented", "with a handler", "as first released"])
def test_adding_a_task(models, monkeypatch, form):
    *_, code, handler = blocks("python", models)
    if form == "with a handler":
        Path("headline_handler.py").write_text(handler)
        code = "from headline_handler import HeadlineHandler\n" + code.replace(
            '"max"}', '"max"}, handler=HeadlineHandler'
        )
    elif form == "as first released":
        code = re.sub("spec = .*", 'monitor = "eval_recall"', code)
    Path("headlines.py").write_text(code)
    Path("headlines.yaml").write_text(blocks("yaml", models)[0])
    monkeypatch.syspath_prepend(".")
    monkeypatch.delitem(sys.modules, "headlines", raising=False)
    write_csv("news.csv", [("headline", "article"), *(("river", f"The water rose on day {n}.") for n in range(99))])
    run("fit", "--config=headlines.yaml", "--data.train=news.csv", "--run_dir=run", "--model.lr=0.03")
    assert list(logged("run", "eval_recall")) == [3, 6, 9]
    assert json.loads(Path("run/run.json").read_text())["best"]["value"] == max(logged("run", "eval_recall").values())
    served = runpy.run_path("run/model/code/inference.py")
    response = served["predict_fn"](served["input_fn"]('"The water rose."', None), served["model_fn"]("run/model"))
    assert list(response) == ["headlines" if form == "with a handler" else "output"]


def test_adding_a_family_and_a_layout(models):
    """In a process of their own, since they would stay for all later tests."""
    Path("mine.py").write_text("\n".join(blocks("python", models, (ROOT / "docs/development.md").read_text())))
    rows = [("ab"[n % 2], "the river " * (1 + n % 5) + str(n)) for n in range(12)]
    Path("rows.txt").write_text("".join(f"{label} => {text}\n" for label, text in rows))
    write_csv("rows.csv", [("label", "text"), *rows])
    args = task(
        "classification",
        models,
        model__pretrained=models["camembert"],
        model__dropout=0.0,
        data__train="rows.csv",
        data__val_fraction=0.0,
    )
    run("fit", *args, "--run_dir=padded")
    output = finish(spawn("-c", "import mine, lit_runner; lit_runner.main()", "fit", *args, "--data.train=rows.txt"))
    assert "(arrows, utf-8)" in output and "unpacked" not in output
    assert logged("run", "train_loss") == pytest.approx(logged("padded", "train_loss"), abs=1e-4)


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub("[',?]", "", heading.lower()).replace(" ", "-") for heading in headings], target
