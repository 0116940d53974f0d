import json
import os
import shutil
from pathlib import Path

import fsspec
import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from lit_runner.report.runs import read_curves
from tests.support import (
    Interrupt,
    exit_status,
    logged,
    refusal,
    run,
    sample_part,
    slow_but,
    task,
    with_callback,
    write_csv,
)

pytestmark = pytest.mark.report
SCRIPT = "<script>document.title='ran'</script><img src=http://127.0.0.1:9/a> $\\bad{$"


@pytest.fixture
def opened():
    """Opens a page in Chromium, and holds it to no error, no request and no sideways scroll."""
    if not (browser_path := shutil.which("chromium") or shutil.which("chromium-browser")):
        assert not os.environ.get("CI"), "CI has to install Chromium"
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=browser_path)

        def open_page(path):
            page, problems = browser.new_page(), []
            page.on("console", lambda message: problems.append(message.text))
            page.on("pageerror", problems.append)
            page.on(
                "request", lambda request: request.url.startswith(("data:", "file:")) or problems.append(request.url)
            )
            page.goto(Path(path).absolute().as_uri())
            for width in (360, 1300):
                page.set_viewport_size({"width": width, "height": 800})
                assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
            assert (problems, page.locator("script").count()) == ([], 0)
            return page

        yield open_page
        browser.close()


def pictures(page):
    return page.evaluate("[...document.images].map(image => image.alt.replace(' by step', ''))")


@pytest.mark.parametrize("name", slow_but("mlm", "classification", "regression"))
def test_fit_leaves_a_report_that_opens_with_the_best_score(models, opened, name):
    run("fit", *task(name, models, trainer__max_steps=4, val_every_n_steps=2))
    page, best = opened("run/report.html"), json.loads(Path("run/run.json").read_text())["best"]
    assert best["value"] == logged("run", best["metric"])[best["step"]]
    assert page.inner_text(".best").startswith(f"Best {best['metric']} {best['value']:.2f}"[:-1])
    low, high = best["interval"]
    assert low <= best["value"] <= high and low < high
    assert f"step {best['step']} 95% interval {low:.4f} to {high:.4f}, on" in " ".join(page.inner_text(".best").split())
    headings = page.locator("h2").all_inner_texts()
    assert headings[:2] == ["Warnings", "Predictions, worst first"] and headings[-2] == "Optimiser and speed"
    own = {"qna": "eval_exact_match", "mlm": "Head specialization", "classification": "Confusion matrix"}
    own |= {"multi-label": "Scores by label", "tagging": "Scores by entity", "bert-mlm": "eval_acc"}
    assert {"loss", "learning_rate", "examples_per_second", own.get(name, best["metric"])} <= set(pictures(page))
    scores = [float(text) for text in page.locator(".examples").first.locator("td.number").all_inner_texts()]
    assert scores == sorted(scores) != []
    assert "model.lr\t0.003" in page.inner_text("body")


def test_entities_are_marked_in_their_sentences_and_stay_text(models, opened):
    rows = [{"tokens": ["the", SCRIPT, str(n)], "tags": ["O", f"B-{SCRIPT}" if n % 2 else "O", "O"]} for n in range(8)]
    Path("rows.json").write_text(json.dumps(rows))
    run("fit", *task("tagging", models, data__train="rows.json", data__val="rows.json", trainer__max_steps=1))
    page = opened("run/report.html")
    assert f"{SCRIPT} {SCRIPT}" in page.locator("mark.wrong").all_inner_texts()
    assert not page.locator("script").count()


def test_markup_in_a_label_an_example_or_a_name_stays_text(models, opened):
    rows = [
        ("text", "label"),
        *((f"{SCRIPT} {n} " + "river " * 30 * (n == 0), [SCRIPT, "b\x01"][n % 2]) for n in range(8)),
    ]
    path = write_csv("<b>rows.csv", rows)
    run(
        "fit",
        *task("classification", models, data__train=path, data__val=path, run_dir="<i>run", data__max_input_length=60),
    )
    page = opened("<i>run/report.html")
    assert page.title() == "<i>run · lit-text"
    assert "Confusion matrix" in pictures(page)
    assert SCRIPT in page.locator("td[data-name=target]").all_inner_texts()
    assert page.inner_text("td[data-name=input]").startswith(SCRIPT)
    assert "inputs are truncated" in page.inner_text("ul")
    assert "<b>rows.csv" in page.inner_text(".settings")


def test_several_runs_are_overlaid_with_the_settings_that_differ_even_while_one_is_going(models, opened, capsys):
    run("fit", *task("qna", models, run_dir="a/run", trainer__max_epochs=1))
    args = task("qna", models, run_dir="b/run", model__lr=0.01, trainer__max_epochs=1)
    assert exit_status("fit", *args, with_callback(Interrupt, step=3)) == 143
    with open("b/run/metrics.jsonl", "a") as file:
        file.write('{"step": 4, "tr')
    run("report", "b/run")
    assert "Not finished, at step 3 of 10" in (text := opened("b/run/report.html").inner_text("body"))
    assert "no best score yet" in text
    run("report", "a/run", "b/run/")
    page = opened("comparison.html")
    assert page.inner_text(".settings").split()[:5] == ["a/run", "b/run", "model.lr", "0.003", "0.01"]
    assert "model.dropout" not in page.inner_text(".settings")
    assert {"train_loss", "eval_loss", "eval_exact_match"} <= set(pictures(page))
    assert "is no run folder" in refusal(capsys, "report", "a")


def test_a_long_run_behind_a_url_gives_a_small_report(models):
    run("fit", *task("qna", models, trainer__max_steps=1))
    losses = np.random.default_rng(0).random(200_000).tolist()
    Path("run/metrics.jsonl").write_text("".join(f'{{"step": {n}, "train_loss": {x}}}\n' for n, x in enumerate(losses)))
    files = fsspec.filesystem("memory")
    files.pipe(
        {f"/long/{name}": Path("run", name).read_bytes() for name in ("config.yaml", "run.json", "metrics.jsonl")}
    )
    run("report", "memory://long")
    assert b"at step 199,999" in (page := files.cat_file("/long/report.html"))
    assert len(page) < 200_000


def test_curves_are_in_order_of_step_and_pass_over_damage(caplog):
    lines = b'{"step": 2, "a": 1, "b": null}\n{"step": 1, "a": 2.5}\n{"step": 2, "a": 3}\n'
    for text in (lines, b"\0\0 oops\n" + lines):
        assert {name: [each.tolist() for each in curve] for name, curve in read_curves(text).items()} == {
            "a": [[1, 2], [2.5, 3]]
        }
    assert caplog.text.count("1 damaged line") == 1


def test_the_test_scores_are_shown_when_the_best_step_is_not_the_last(models):
    options = {"model__lr": 0.0, "val_every_n_steps": 1, "data__test": sample_part("classification", "val")}
    run("fit", *task("classification", models, trainer__max_steps=2, **options))
    assert json.loads(Path("run/run.json").read_text())["best"]["step"] == 1
    assert "<dt>test_acc</dt>" in Path("run/report.html").read_text()


def test_a_report_that_no_run_wrote_is_not_written_over(models, capsys):
    Path("run").mkdir()
    Path("run/report.html").write_text("mine")
    assert "report.html would be replaced" in refusal(capsys, "fit", *task("qna", models))
    assert Path("run/report.html").read_text() == "mine"


def separable(name, flipped=(), ending=""):
    rows = [
        (f"{word} {n}{ending}", [word, "other"][n in flipped]) for n in range(30) for word in ("river", "bank", "other")
    ]
    return write_csv(name, [("text", "label"), *rows])


def test_the_verdict_is_in_the_terminal_the_record_the_card_and_the_report(models, opened, capsys):
    sources = {"data__train": separable("a.csv"), "data__test": separable("b.csv", flipped=[7], ending=".")}
    run("fit", *task("classification", models, trainer__max_epochs=4, **sources))
    lines, record = capsys.readouterr().out.splitlines(), json.loads(Path("run/run.json").read_text())
    tested = "95% interval 0.9220 to 0.9973, on 90 examples. Baseline, always the commonest class: 0.3556."
    assert lines[0].startswith("Test: ") and lines[1] == f"  test_acc: {tested}"
    assert "0.8147 to 1.0000, on 18 examples" in lines[3] and "optimistic" in lines[4]
    assert record["best"]["interval"] == pytest.approx([0.8147, 1], abs=1e-4)
    run("export", "run", "again")
    assert all(tested in Path(folder, "README.md").read_text() for folder in ("run/model", "again"))
    page = opened("run/report.html")
    assert page.inner_text(".best").split() == f"test_acc 0.9778 {tested}".split()
    assert "Only 90 test examples" in page.inner_text(".warnings") and "baseline" not in page.inner_text(".warnings")
    assert set(page.locator("td[data-name=place]").all_inner_texts()) == {"b.csv, line 23", "b.csv, line 24"}
    assert "Calibration" in pictures(page) and "90 (100%)\t97.8%" in page.inner_text("body")
    assert len(list(Path("run/samples").glob("step-*.parquet"))) <= 2
    run("test", "--config=run/config.yaml", "--data.test=a.csv")
    run("report", "run")
    first, later, _ = opened("run/report.html").locator(".best").all_inner_texts()
    assert first.startswith("test_acc 0.9778") and later.startswith("test_acc_unseen on a.csv 1.0000")


def test_a_comparison_says_whether_one_model_does_better_and_claims_no_more(models, opened, capsys):
    for name, rate, data in (("poor", 1e-6, "a.csv"), ("good", 0.003, "a.csv"), ("same", 0.004, "a.csv")):
        run("fit", *task("classification", models, run_dir=name, model__lr=rate, data__train=separable(data)))
    assert "not clearly better than the baseline" in Path("poor/report.html").read_text()
    run("fit", *task("classification", models, run_dir="other", trainer__max_steps=1))
    capsys.readouterr()
    run("report", "good", "poor", "same", "other")
    poor, same, other, _ = capsys.readouterr().out.splitlines()
    assert "this model does worse on these examples" in poor and "18 validation examples" in poor
    assert "not their settings" in poor
    assert "may be chance" in same and "not tested" in other
    for name in ("poor", "good"):
        run("test", f"--config={name}/config.yaml", "--data.test=a.csv")
    run("report", "poor", "good")
    page = opened("comparison.html")
    assert "does better" in page.inner_text(".best")
    assert "18 test examples that they share and that neither was trained on" in page.inner_text(".best")
    targets, before, after = (
        page.locator(f"td[data-name={name}]").all_inner_texts() for name in ("target", "before", "after")
    )
    assert targets == after != [] and not any(map(str.__eq__, before, after))
