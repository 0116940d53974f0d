import json
from pathlib import Path

import pytest

from tests.lit_runner.report.pages import pictures
from tests.support import (
    Interrupt,
    exit_status,
    logged,
    refusal,
    run,
    slow,
    slow_but,
    task,
    with_callback,
    write_csv,
)

pytestmark = pytest.mark.report


SCRIPT = "<script>document.title='ran'</script><img src=http://127.0.0.1:9/a> $\\bad{$"


@pytest.mark.parametrize("name", slow_but("mlm", "classification", "regression"))
def test_fit_leaves_a_report_that_opens_with_the_best_score(models, opened, name):
    run("fit", *task(name, models, trainer__max_steps=4, val_every_n_steps=2))
    page, best = opened("run/report.html"), json.loads(Path("run/run.json").read_text())["best"]
    assert best["value"] == logged("run", best["metric"])[best["step"]]
    *shown_first, best_line = page.locator(".best").all_inner_texts()
    assert [line.split()[0] for line in shown_first[:1]] == ["eval_text_loss"] * (name == "mlm") or name == "mixture"
    assert best_line.startswith(f"Best {best['metric']} {best['value']:.2f}"[:-1])
    low, high = best["interval"]
    assert low <= best["value"] <= high and low < high
    assert f"step {best['step']} 95% interval {low:.4f} to {high:.4f}, on" in " ".join(best_line.split())
    headings = page.locator("h2").all_inner_texts()
    assert headings[:2] == ["Warnings", "Predictions, worst first"] and headings[-2] == "Optimiser and speed"
    own = {"qna": "eval_exact_match", "mlm": "Head specialization", "classification": "Confusion matrix"}
    own |= {"multi-label": "Scores by label", "tagging": "Scores by entity", "bert-mlm": "eval_acc"}
    own["extractive-qa"] = "Scores by place"
    own["mixture"] = "eval_trivia_passes"
    assert {"loss", "learning_rate", "examples_per_second", own.get(name, best["metric"])} <= set(pictures(page))
    assert "eval_loss by tokens" in pictures(page)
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


@pytest.mark.slow
def test_answers_are_marked_in_their_passages_and_stay_text(models, opened):
    rows = [{"question": f"{SCRIPT} {n}?", "context": f"the {SCRIPT} {n}", "answer": SCRIPT} for n in range(4)]
    Path("rows.json").write_text(json.dumps(rows))
    options = {"data__train": "rows.json", "data__val": "rows.json", "model__pretrained": models["distilbert"]}
    run("fit", *task("extractive-qa", models, trainer__max_steps=1, **options))
    page = opened("run/report.html")
    assert f"{SCRIPT} answer" in page.locator("mark.right").all_inner_texts()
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
        "--data.long_inputs=truncate",
    )
    page = opened("<i>run/report.html")
    assert page.title() == "<i>run · lit-text"
    assert "Confusion matrix" in pictures(page)
    assert SCRIPT in page.locator("td[data-name=target]").all_inner_texts()
    assert page.inner_text("td[data-name=input]").startswith(SCRIPT)
    assert "inputs are truncated" in page.inner_text("ul")
    assert "<b>rows.csv" in page.inner_text(".settings")


@pytest.mark.parametrize("folds", [0, slow(2)])
def test_the_words_that_led_to_a_mistake_are_marked_and_stay_text(models, opened, folds):
    rows = [
        (f"the {word} <i>", f"<b> {n}", "river" if (word, n) == ("bank", 3) else word)
        for n in range(20)
        for word in ("river", "bank")
    ]
    path = write_csv("rows.csv", [("subject", "body", "label"), *rows])
    options = {"data__input_template": "Subject {subject} and {body}", "trainer__max_epochs": 12, "folds": folds}
    run("fit", *task("classification", models, data__train=path, data__val=... if folds else path, **options))
    worst = opened("run/report.html").locator(".examples tr").nth(1)
    assert worst.locator("td[data-name=input]").inner_text() == "Subject the bank <i> and <b> 3"
    assert "bank" in worst.locator("mark.reason").all_inner_texts()
    assert worst.locator(".reasons").inner_text().startswith("because of bank")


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


def test_a_report_that_no_run_wrote_is_not_written_over(models, capsys):
    Path("run").mkdir()
    Path("run/report.html").write_text("mine")
    assert "report.html would be replaced" in refusal(capsys, "fit", *task("qna", models))
    assert Path("run/report.html").read_text() == "mine"
