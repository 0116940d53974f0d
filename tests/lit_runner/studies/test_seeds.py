from pathlib import Path

import numpy as np
import pytest

from tests.lit_runner.studies.helpers import Stop, assert_same_study, study
from tests.support import (
    Crash,
    assert_same_run,
    logged,
    record_of,
    run,
    sample_of,
    sample_part,
    slow,
    slow_but,
    task,
    with_callback,
)


@pytest.mark.report
@pytest.mark.parametrize("name", slow_but("classification", "mlm"))
def test_each_seed_is_the_run_that_it_would_be_alone_and_the_first_is_saved(models, name):
    args = ["fit", *task(name, models, trainer__max_steps=3, data__test=str(sample_part(name, "val")))]
    run(*args, "--seeds=2")
    run(*args, "--run_dir=zero")
    run(*args, "--run_dir=one", "--seed_everything=1")
    assert_same_run("run", "zero")
    assert logged("run/seeds/seed-1") == logged("one")
    seeds = record_of()["seeds"]
    values = [record_of(folder)["test_scores"][seeds["metric"]] for folder in ("zero", "one")]
    assert (seeds["values"], seeds["mean"], seeds["sd"]) == (values, np.mean(values), np.std(values, ddof=1))
    assert "Across seeds" in Path("run/report.html").read_text()


def test_seeds_with_folds_can_be_killed_and_more_can_be_asked_for_later(models):
    args = ["fit", *study("classification", models, folds=2, trainer__max_steps=2), with_callback(Stop)]
    run(*args, "--seeds=2", "--run_dir=unbroken")
    run(*args)
    for stop in [("fold-2", 2), ("seed-1", "end")]:
        Stop.at = stop
        with pytest.raises(Crash):
            run(*args, "--seeds=2")
    run(*args, "--seeds=2")
    assert_same_study("run", "unbroken")


@pytest.mark.report
@pytest.mark.parametrize("name", ["regression", slow("mlm")])
def test_a_report_calls_a_setting_better_only_across_seeds(models, capsys, name):
    args = ["fit", *task(name, models, trainer__max_epochs=1), "--checkpoint.monitor=eval_loss"]
    if name == "mlm":  # The usual seven chunks are too few for a test across examples.
        Path("val.txt").write_text("".join(sample_of(name).read_text().splitlines(keepends=True)[-16:]))
        args.append("--data.val=val.txt")
    run(*args, "--seeds=3", "--run_dir=a")
    run(*args, "--seeds=3", "--run_dir=same", "--seed_everything=10")
    loose = [f"idle-{seed}" for seed in range(3)]
    for seed, folder in enumerate(loose):
        run(*args, f"--run_dir={folder}", f"--seed_everything={seed}", "--model.lr=1e-9", "--trainer.max_steps=1")
    capsys.readouterr()
    run("report", "a", "same", *loose)
    output = capsys.readouterr().out
    assert "same (3 seeds) against a (3 seeds): the difference may be chance." in output
    expected = "this setting is worse." if name == "mlm" else ""
    assert f"idle-0 (3 seeds) against a (3 seeds): {expected}" in output
    assert "idle-2" in Path("comparison.html").read_text()
