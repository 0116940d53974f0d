"""TF-IDF is scored on the model's own rows, and stands beside its score."""

from pathlib import Path

import pytest
from scipy import stats

from tests.support import read_jsonl, record_of, run, task, write_csv


def rows(start, count):
    """One word gives the class away."""
    words = {"a": "parcel", "b": "invoice"}
    return [("text", "label"), *((f"the {words[label]} {n}", label) for n in range(start, count) for label in words)]


@pytest.mark.report
def test_it_beats_an_untrained_model_by_mcnemars_test(models, capsys):
    sources = {"data__train": write_csv("train.csv", rows(0, 20)), "data__test": write_csv("test.csv", rows(15, 35))}
    run("fit", *task("classification", models, model__lr=0.0, data__val_fraction=0, **sources))
    unseen = read_jsonl("run/test_predictions.jsonl")[10:]
    wrong = sum(record["prediction"] != record["target"] for record in unseen)
    baseline = record_of()["baselines"]["test"]
    assert (baseline["value"], baseline["rows"], baseline["model_is_behind"]) == (1.0, 40, True)
    assert baseline["p_value"] == pytest.approx(stats.binomtest(0, wrong).pvalue, abs=2e-3)
    line = "TF-IDF with a linear model, from 40 rows: acc 1.0000. The model does worse on these examples"
    assert line in capsys.readouterr().out
    assert line in Path("run/report.html").read_text()


@pytest.mark.parametrize("name", ["regression", "multi-label"])
def test_it_is_better_than_the_trivial_baseline(models, name):
    run("fit", *task(name, models, data__train=f"sample:{name}", trainer__max_epochs=1, data__global_batch_size=64))
    baseline = record_of()["baselines"]["val"]
    trivial = record_of()["verdicts"]["val"]["baseline_scores"]
    if name == "regression":
        assert baseline["value"] < 0.7 * trivial["eval_rmse"]
    else:
        assert baseline["value"] > 2 * trivial["eval_f1"]


def test_it_trains_on_no_more_rows_than_the_run(models):
    run("fit", *task("classification", models, trainer__max_steps=3))
    assert record_of()["baselines"]["val"]["rows"] == 12
