import re

import pytest

from lit_models import BertClassifier
from lit_runner import bar
from lit_runner.progress import _loss_and_epoch
from tests.lit_runner.studies.helpers import study
from tests.lit_runner.terminal import terminal
from tests.support import Interrupt, exit_status, run, sample_part, task, with_callback


@pytest.fixture(autouse=True)
def _redraw_at_every_step(monkeypatch):
    monkeypatch.setattr(bar, "_SECONDS_BETWEEN_REDRAWS", 0)


def test_on_an_accelerator_the_bar_shows_the_loss_that_was_last_logged(models):
    module = BertClassifier(models["bert"], label_names=["a", "b"]).to("meta")
    assert _loss_and_epoch(module) == ["epoch 1"]
    module.steps.logged_loss = 0.25
    assert _loss_and_epoch(module) == ["loss 0.250", "epoch 1"]


def test_a_run_says_what_it_read_and_chose_and_then_its_verdict_and_the_next_command(models):
    with terminal() as shown:
        run("fit", *task("classification", models, model__lr=..., data__test=str(sample_part("classification", "val"))))
    starts = ("Training data: 40", "Validation data: 12", "Test data", "Chosen", "Run folder", "Test:", "Best", "Next")
    assert [start for line in shown.screen for start in starts if line.startswith(start)] == list(starts)
    assert not [line for line in shown.screen if "% |" in line or line.startswith("Step") or line.endswith("...")]
    bars = "\n".join(shown.drawn)
    assert re.search(r"Training  50% \|.*\| \d+ s left, validating, 1 of 3 batches", bars)
    assert re.search(r"Training  75% \|.*\| \d+ s left, eval_acc [\d.]+, loss [\d.]+, epoch 2, step 15 of 20", bars)
    assert "Testing 100%" in bars


def test_seeds_and_their_folds_share_one_bar(models):
    with terminal() as shown:
        run("fit", *study("classification", models, folds=2, seeds=2))
    bars = [found for state in shown.drawn if (found := re.match(r"(.*?) +(\d+)% \|", state))]
    titles = list(dict.fromkeys(found[1] for found in bars))
    assert titles == ["Seed 1, fold 1 of 2", "Seed 1, fold 2 of 2", "Seed 1", "Fold 1 of 2", "Fold 2 of 2", "All rows"]
    percentages = [int(found[2]) for found in bars]
    assert percentages == sorted(percentages)
    assert percentages[-1] == 100
    assert not [line for line in shown.screen if line.startswith(("Fold", "Seed"))]


def test_a_log_gets_a_line_for_each_fold_with_the_time_left(models, capsys):
    run("fit", *study("classification", models, folds=2))
    notes = capsys.readouterr().err
    assert len(re.findall(r"^Fold \d of 2: eval_acc [\d.]+ on 20 rows. About \d+ s left.$", notes, re.MULTILINE)) == 2
    assert "\r" not in notes


def test_a_stop_leaves_no_bar_and_the_continued_run_begins_where_it_was(models):
    with terminal() as shown:
        assert exit_status("fit", *task("classification", models), with_callback(Interrupt, step=15)) == 143
    assert shown.screen[-1].startswith("Stopped by SIGTERM")
    with terminal() as shown:
        run("fit", *task("classification", models))
    assert re.match(r"Training  8[05]%", next(state for state in shown.drawn if "% |" in state))
