"""A poor run says so first, with a command that works."""

import shlex
from dataclasses import asdict
from pathlib import Path

import pytest

from lit_models.metrics.verdict import Verdict
from lit_runner.fitting.diagnosis import FinishedRun, diagnose
from lit_runner.report.curves import read_curves
from lit_runner.runs.record import Baseline, RunRecord
from lit_runner.runs.settings import Settings
from tests.support import record_of, run, task

CHOSEN = {"model.lr": 1e-4, "trainer.max_epochs": 4}


def diagnosis(scores, losses, tfidf=None, p_value=0.01):
    """Of a run with chosen settings that validates every ten steps. The commonest class gets 0.3."""
    steps = range(10, 10 * len(scores) + 1, 10)
    lines = [
        f'{{"step": {step}, "eval_acc": {score}, "eval_loss": {loss}}}\n'
        for step, score, loss in zip(steps, scores, losses, strict=True)
    ]
    best = {"step": steps[scores.index(max(scores))], "metric": "eval_acc", "value": max(scores)}
    verdict = Verdict(best["step"], 100, {"eval_acc": max(scores)}, {}, "the commonest", {"eval_acc": 0.3})
    record = RunRecord(step=steps[-1], best=best, verdicts={"val": asdict(verdict)})
    if tfidf is not None:
        record.baselines["val"] = asdict(Baseline("acc", tfidf, tfidf > max(scores), p_value, 400))
    curves = read_curves("".join(lines).encode())
    settings = Settings({"chosen": CHOSEN})
    return diagnose(FinishedRun("my run", record, settings, curves, "eval_acc", False, rate=1e-4, larger_model="big"))


def test_a_good_run_has_none():
    assert diagnosis([0.7, 0.9, 0.905], [0.9, 0.4, 0.39], tfidf=0.8) == []
    assert diagnosis([0.7, 0.8, 0.85], [0.9, 0.4, 0.45]) == []  # The loss says that the gain is chance.
    assert diagnosis([0.81, 0.78, 0.82], [0.6, 0.96, 0.92]) == []  # It has overfitted, and only recovers a little.


def test_a_run_that_has_not_learned_is_sent_to_its_data_and_to_a_larger_model():
    finding, inspect, larger = diagnosis([0.3, 0.3], [1.0, 1.0], tfidf=0.8)
    assert finding == "The model has not learned: its eval_acc is 0.3000, and the commonest gives 0.3000."
    assert inspect.endswith("lit-text inspect --config 'my run/config.yaml'")
    assert larger.endswith("--run_dir 'my run-2' --model.pretrained big")


@pytest.mark.parametrize(
    ("rate", "steps", "last_loss", "expected"),
    [
        (2e-4, 150, 4.34, "too high"),  # DistilBERT did this on Banking77, and gave every text the same vector.
        (2e-4, 150, 3.9, "too low"),
        (2e-4, 20, 4.34, "too low"),
        (2e-6, 150, 4.34, "too low"),
    ],
)
def test_a_training_loss_that_stays_flat_for_long_at_an_ample_rate_is_a_collapse(rate, steps, last_loss, expected):
    lines = f'{{"step": 10, "train_loss": 4.38}}\n{{"step": {steps}, "train_loss": {last_loss}}}\n'
    verdict = Verdict(steps, 100, {"test_acc": 0.013}, {}, "the commonest", {"test_acc": 0.013})
    record = RunRecord(step=steps, verdicts={"test": asdict(verdict)})
    settings = Settings({"model": {"lr": rate}})
    finished = FinishedRun("run", record, settings, read_curves(lines.encode()), "eval_acc", False, rate, None)
    _, advice = diagnose(finished)
    assert advice.startswith(f"The rate may be {expected}.")


def test_a_loss_to_tfidf_says_whether_it_may_be_chance():
    assert diagnosis([0.6, 0.6], [1.0, 1.0], tfidf=0.8)[0].endswith("whose acc is 0.8000.")
    assert diagnosis([0.6, 0.6], [1.0, 1.0], tfidf=0.62, p_value=0.6)[0].endswith("that may be chance.")


def test_a_run_that_was_still_improving_is_told_to_go_on():
    finding, command = diagnosis([0.5, 0.6, 0.7], [1.0, 0.8, 0.6])
    assert "went from 0.6000 at step 20 to 0.7000" in finding
    assert command.endswith("fit --config 'my run/config.yaml' --trainer.max_epochs 8")


@pytest.mark.report
def test_it_comes_first_in_the_terminal_and_the_report_and_its_command_runs(models, capsys):
    run("fit", *task("classification", models, model__lr=1e-9))
    finding, advice = record_of()["diagnosis"]
    assert capsys.readouterr().out.split("Best eval_acc")[0].endswith(f"{finding}\n{advice}\n")
    page = Path("run/report.html").read_text()
    assert page.index(finding[:25]) < page.index("Best eval_acc")
    assert "too low" in advice
    run(*shlex.split(advice.partition("lit-text ")[2]))
    assert record_of("run-2")["finished"]


def test_a_fine_tune_that_does_harm_leaves_the_starting_model(models):
    run("fit", *task("qna", models, model__lr=30.0, checkpoint__include_start=...))
    assert record_of()["best"]["step"] == 0
    assert "The rate may be too high" in record_of()["diagnosis"][1]


def test_one_epoch_that_beats_the_starting_model_is_no_finding(models):
    run("fit", *task("bert-mlm", models, trainer__max_epochs=1))
    assert record_of()["diagnosis"] == []
