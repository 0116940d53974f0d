"""What the report says of a search and of seeds."""

from lit_runner.report.page import render
from lit_runner.report.reported_run import Run
from lit_runner.report.search import search_section
from lit_runner.report.seeds import leading_scores
from lit_runner.runs.record import RunRecord
from lit_runner.studies.tune_start import new_trial


def search_of(results, winner):
    trials = [
        new_trial({"model.lr": 0.1}) | {"state": "finished", "metric": "eval_acc", "score": score, "loss": loss}
        for score, loss in results
    ]
    tuning = {"trials": trials, "winner": winner, "metric": "eval_acc", "space": {"model.lr": [0.1]}, "finding": None}
    return search_section(tuning)


def finished_run(name, **test_scores):
    best = {"step": 1, "metric": "eval_acc", "value": 0.5, "interval": None}
    record = RunRecord(step=1, finished={"step": 1}, best=best, test_scores=test_scores)
    return Run(name, record, settings={}, curves={})


def test_a_tie_between_trials_shows_the_loss_that_decided_it():
    tied = search_of([(0.8, 0.6), (0.8, 0.5)], winner=1)
    assert tied.table.columns[2:4] == ["eval_acc", "eval_loss"]
    assert "lowest loss" in tied.notes[-1]
    assert "eval_loss" not in search_of([(0.7, 0.6), (0.8, 0.5)], winner=1).table.columns
    assert search_of([(0.8, 0.6)], winner=None).notes == []


def test_seeds_lead_with_the_test_rows_that_were_not_trained_on():
    group = [finished_run(name, test_acc=0.9, test_acc_unseen=0.6) for name in "ab"]
    assert leading_scores([group]) == ("test_acc_unseen", [[0.6, 0.6]])


def test_a_comparison_says_which_scores_are_of_the_first_seed_alone():
    runs = [finished_run(name, test_acc=0.9) for name in "ab"]
    assert "of the first seed" not in render(runs)
    runs[0].repeats = [finished_run("seed-1", test_acc=0.8)]
    assert "of the first seed" in render(runs)
