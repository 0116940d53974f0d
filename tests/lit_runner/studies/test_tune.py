import json
from pathlib import Path

import pytest
import yaml

import lit_runner
from lit_models.defaults.space import Range
from lit_runner.report.comparison import compare_settings
from lit_runner.studies.sampler import Sampler
from lit_runner.studies.sweep_files import sweep_file
from lit_runner.studies.trials import Outcome
from lit_runner.studies.tune_start import new_trial
from tests.lit_runner.studies.helpers import Stop, assert_same_study, study, weights_in
from tests.support import (
    ROOT,
    TASKS,
    Crash,
    contents,
    left_open,
    logged,
    record_of,
    refusal,
    run,
    sample_part,
    slow_but,
    task,
    with_callback,
)


def space(text):
    Path("space.yaml").write_text(text)
    return "--space=space.yaml"


def trials_of(run_dir="run"):
    return [trial | {"seconds": 0} for trial in record_of(run_dir)["tuning"]["trials"]]


def idle(models, **options):
    """Defaults that learn nothing, so that any other rate wins."""
    return task("mlm", models, **{"model__lr": 1e-9, "trainer__max_epochs": 1, "data__global_batch_size": 8} | options)


@pytest.mark.parametrize("name", slow_but("tagging"))
def test_the_first_trial_is_the_run_of_the_defaults(models, name):
    args = left_open(name, models, trainer__max_steps=2)
    run("tune", *args, "--trials=1")
    run("fit", *args, "--run_dir=defaults")
    assert logged("run/trials/trial-0") == logged("run") == logged("defaults")
    searched = record_of()["tuning"]["space"]
    assert "trainer.max_epochs" not in searched
    assert searched["model.lr"]["min"] < trials_of()[0]["values"]["model.lr"] < searched["model.lr"]["max"]


@pytest.mark.report
def test_the_winner_is_checked_with_fresh_seeds_and_trained_and_only_then_tested(models, capsys):
    args = ["tune", *idle(models, data__test=str(sample_part("mlm", "val"))), space("model.lr: [1e-8, 0.01]")]
    run(*args)
    output = capsys.readouterr()
    assert "Every setting in the space has been tried." in output.err
    assert output.err.count("Training data: ") == 1
    assert "this setting is better" in output.out
    assert "So were the settings." in output.out
    tuning = record_of()["tuning"]
    assert tuning["trials"][tuning["winner"]]["values"] == {"model.lr": 0.01}
    assert yaml.safe_load(Path("run/config.yaml").read_text())["model"]["init_args"]["lr"] == 0.01
    assert record_of()["test_scores"]
    subruns = list(Path("run/trials").iterdir())
    assert len(subruns) == 3 + 6
    assert not any("test" in record_of(subrun)["examples"] for subrun in subruns)
    assert weights_in("run") == ["checkpoints/best.ckpt", "checkpoints/last.ckpt"]
    assert "0, the defaults" in Path("run/report.html").read_text()
    run(*args)
    assert "has already finished" in capsys.readouterr().out
    run("validate", "--config=run/config.yaml")


def test_a_best_trial_that_falls_behind_with_fresh_seeds_gives_way_to_the_defaults(models, capsys, monkeypatch):
    def swapped(of_defaults, of_best, metric):
        return compare_settings(of_best, of_defaults, metric)

    monkeypatch.setattr("lit_runner.studies.trials.compare_settings", swapped)
    args = ["tune", *idle(models), space("model.lr: [0.01]")]
    run(*args)
    assert "so the model has the defaults" in capsys.readouterr().out
    assert (record_of()["tuning"]["best"], record_of()["tuning"]["winner"]) == (1, 0)
    assert yaml.safe_load(Path("run/config.yaml").read_text())["model"]["init_args"]["lr"] != 0.01
    run(*args)
    assert "has already finished" in capsys.readouterr().out


@pytest.mark.slow
def test_a_search_that_is_killed_or_made_longer_ends_as_an_unbroken_one(models):
    options = idle(models, val_every_n_steps=1)
    args = ["tune", *options, space("model.lr: {min: 1e-6, max: 0.1, log: true}"), with_callback(Stop)]
    run(*args, "--trials=7", "--run_dir=unbroken")
    pruned = next(number for number, trial in enumerate(trials_of("unbroken")) if trial["state"] == "pruned")
    assert record_of(f"unbroken/trials/trial-{pruned}")["step"] < record_of("unbroken")["step"]
    run(*args, "--trials=1")
    for stop in [("trial-1", 3), (f"trial-{pruned}", "end"), ("trial-0-seed-2", 2), ("run", 3)]:
        Stop.at = stop
        with pytest.raises(Crash):
            run(*args, "--trials=7")
    run(*args, "--trials=7")
    assert trials_of() == trials_of("unbroken")
    assert record_of()["tuning"]["finding"] == record_of("unbroken")["tuning"]["finding"]
    assert_same_study("run", "unbroken")


@pytest.mark.parametrize("is_plain", [False, True])
def test_a_search_goes_on_from_its_own_config(models, capsys, monkeypatch, is_plain):
    monkeypatch.setattr(
        "lit_runner.studies.trials.Trials.check", lambda self, best: Outcome(best, "It was not checked.")
    )
    options = {"model__lr": 1e-9, "trainer__max_epochs": 1} if is_plain else {"trainer__max_steps": 2}
    options["checkpoint__monitor"] = "eval_loss"
    rates = space("model.lr: {min: 1e-3, max: 2e-3}")
    args = ["tune", *left_open("classification", models, **options), rates, with_callback(Stop)]
    run(*args, "--trials=3", "--run_dir=unbroken")
    Stop.at = ("trial-1", 1)
    with pytest.raises(Crash):
        run(*args, "--trials=2")
    again = ["tune", "--config=run/config.yaml"]
    run(*again, "--trials=2")
    assert record_of()["tuning"]["winner"] == 1 or not is_plain
    assert "other settings or data" in refusal(capsys, *again, "--trials=3", "--model.lr=0.5")
    assert "other settings or data" in refusal(capsys, *again, "--trials=3", "--model.label_smoothing=0.3")
    run(*again, "--trials=3")
    assert trials_of() == trials_of("unbroken")
    assert_same_study("run", "unbroken")
    capsys.readouterr()
    run(*args, "--trials=3")
    assert "has already finished" in capsys.readouterr().out


def test_trials_run_no_folds_and_can_differ_in_their_base_model(models):
    options = dict(flag.removeprefix("--").split("=", 1) for flag in study("classification", models, folds=2)[2:])
    bases = [str(models["bert"]), str(models["bert+mean"])]
    record = lit_runner.tune("classification", options | {"trainer.max_steps": 1}, space={"model.pretrained": bases})
    assert [trial["values"]["model.pretrained"] for trial in record.tuning["trials"]] == bases
    assert record.cross_validation["folds"] == 2
    assert not list(Path("run/trials").glob("*/folds"))


def test_a_trial_that_diverges_loses_and_the_search_goes_on(models):
    run("tune", *idle(models, checkpoint__every_n_steps=1), space("model.lr: [1.0e+30]"))
    assert [trial["state"] for trial in trials_of()] == ["finished", "diverged"]
    assert weights_in("run") == ["checkpoints/best.ckpt", "checkpoints/last.ckpt"]


def test_a_space_may_nest_its_options_as_a_config_does(models):
    nested = "model: {lr: {min: 1e-5, max: 1e-3}}\ndata: {init_args: {global_batch_size: [4, 8]}}"
    run("tune", *idle(models), space(nested), "--trials=1")
    expected = {"model.lr": {"min": 1e-5, "max": 1e-3, "log": False}, "data.global_batch_size": [4, 8]}
    assert record_of()["tuning"]["space"] == expected


def test_no_trial_begins_after_the_minutes(models):
    run("tune", *idle(models), "--minutes=0.0001")
    assert len(trials_of()) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model.lrr: [1]", "no option --model.lrr"),
        ("model.lr: 0.1", "no values to try"),
        ("model.lr: [fast]", "fast"),
        ("model.lr: {min: 0.1, max: 0.01}", "min below max"),
        ("model.lr: {low: 0.1, high: 1}", "other keys"),
        ("model.dropout: {min: 0, max: 0.5, log: true}", "above 0"),
        ("model.dropout: [0.1, 7]", "dropout"),
        ("data.val_fraction: [0.1, 0.2]", "could not be compared"),
        ("data.max_input_length: [16, 32]", "could not be compared"),
        ("wandb.name: [a, b]", "does not change how the model trains"),
        ("model.pretrained: [./absent]", "absent"),
        ("model: {lr: {low: 0.1, high: 1}}", "other keys"),
        ("model: {lr: [0.1]}\nmodel.lr: [0.2]", "model.lr twice"),
        ("- model.lr", "needs a line for each option"),
        ("model.lr: [1", "is not YAML"),
    ],
)
def test_a_space_that_cannot_be_searched_is_refused_before_any_trial(models, capsys, text, message):
    assert message in refusal(capsys, "tune", *idle(models), space(text))
    assert not Path("run").exists()


def test_a_folder_keeps_its_search_or_its_run(models, capsys):
    args = [*idle(models), with_callback(Stop)]
    Stop.at = ("trial-1", 1)
    with pytest.raises(Crash):
        run("tune", *args)
    before = contents("run")
    assert "a search that has not ended" in refusal(capsys, "fit", *args)
    assert "other settings or data" in refusal(capsys, "tune", *args, "--model.lr=0.1")
    assert "another --space" in refusal(capsys, "tune", *args, space("model.lr: [0.1]"))
    assert contents("run") == before
    run("fit", *args, "--overwrite=true")
    assert not Path("run/trials").exists()
    assert "holds a run of fit" in refusal(capsys, "tune", *args)
    no_validation = study("classification", models, data__val_fraction=0, run_dir="other")
    assert "needs rows to score its trials on" in refusal(capsys, "tune", *no_validation)


def test_the_sampler_finds_the_best_rate_and_never_repeats_a_trial():
    searched = {"rate": Range(1e-7, 1e-1, log=True), "betas": [[0.9, 0.99], None], "steps": Range(1, 3)}
    trials = []
    for _ in range(25):
        values = Sampler(searched, trials, mode="min", seed=0).next_values()
        distance = max(values["rate"] / 1e-4, 1e-4 / values["rate"])
        trials.append(new_trial(values) | {"state": "finished", "score": distance})
    assert min(trial["score"] for trial in trials) < 1.5
    assert len({json.dumps(trial["values"]) for trial in trials}) == 25


@pytest.mark.parametrize("name", TASKS)
def test_the_sweep_files_are_made_from_the_spaces(name):
    assert (ROOT / f"configs/sweeps/{name}.yaml").read_text() == sweep_file(name), "Run make sweeps."


def test_a_search_for_a_regressor_tries_nothing_that_it_refuses(models):
    run("tune", *task("regression", models, trainer__max_steps=1), "--trials=1")
    assert "model.label_smoothing" not in record_of()["tuning"]["space"]
