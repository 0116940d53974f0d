"""Runs that a release has stored open, continue and serve in every later one. The archives are never made again."""

import json
import tarfile
from pathlib import Path

import pytest
import yaml

from lit_models import TextModule
from lit_models.handlers import endpoint
from tests.support import TASKS, close_to, logged, read_jsonl, record_of, refusal, run


def stored_runs():
    for archive in sorted((Path(__file__).parent / "stored").glob("format-*.tar.xz")):
        names = archive.name.removesuffix(".tar.xz").split("-", 2)[2:]
        for name in names or ("qna", "mlm", "classification", "translation"):
            yield pytest.param(archive, name, id=f"{archive.name}-{name}")


def without_entity_probabilities(response):
    """Entities have gained a probability since the tagger's response was stored."""
    for entry in response:
        for entity in entry.get("entities", []) if isinstance(entry, dict) else []:
            assert 0 < entity.pop("probability") <= 1
    return response


def test_every_task_has_a_stored_run():
    assert {each.values[1] for each in stored_runs()} == set(TASKS)


@pytest.mark.parametrize(("archive", "name"), list(stored_runs()))
def test_a_stored_run(archive, name):
    """Each task has `stopped`, a run halted at step 3; `finished`, the same run at its end; and their `data`.

    The run in `format-1+chosen` has chosen its settings, pools by the mean, and holds out groups of its training rows.
    Those in `format-1+0.3.0` read their texts in windows, and their T5 has gained characters.
    """
    with tarfile.open(archive) as files:
        files.extractall(filter="data")
    (data,) = Path(name).glob("data.*")
    stored_sources = yaml.safe_load(Path(name, "stopped/config.yaml").read_text())["data"]["init_args"]
    sources = [f"--data.{split}={data}" for split in ("train", "val", "test") if stored_sources[split]]
    if name == "mixture":  # Its parts name the file too.
        parts = json.dumps(stored_sources["parts"])
        sources.append(f"--data.parts={parts.replace(stored_sources['test'], str(data))}")
    run("fit", f"--config={name}/stopped/config.yaml", *sources)
    assert_logs_as_stored(f"{name}/stopped", f"{name}/finished")

    assert TextModule.load_from_checkpoint(f"{name}/finished/checkpoints/best.ckpt").spec.name == name
    run("export", f"{name}/finished", "again")
    run("report", f"{name}/finished")
    request, expected = json.loads(Path(name, "exchange.json").read_text())
    for folder in (f"{name}/finished/model", "again"):
        response = endpoint.predict_fn(endpoint.input_fn(json.dumps(request), None), endpoint.model_fn(folder))
        assert without_entity_probabilities(response) == close_to(expected)
    assert read_jsonl(f"{name}/stopped/test_predictions.jsonl")


def test_a_stored_run_does_not_continue_on_windows(capsys):
    with tarfile.open(Path(__file__).parent / "stored/format-1.tar.xz") as files:
        files.extractall(filter="data")
    sources = [f"--data.{split}=classification/data.csv" for split in ("train", "val", "test")]
    message = refusal(
        capsys, "fit", "--config=classification/stopped/config.yaml", *sources, "--data.long_inputs=windows"
    )
    assert 'changes --data.long_inputs from null to "windows"' in message


def open_study(monkeypatch, archive):
    with tarfile.open(Path(__file__).parent / "stored" / archive) as files:
        files.extractall(filter="data")
    monkeypatch.chdir("study")
    # The studies know their base by a name, as they would one on the hub, and not by its place on one machine.
    monkeypatch.setattr("lit_runner.runs.absolute_paths._absolute_model_path", lambda name: name)


@pytest.fixture
def stored_study(monkeypatch):
    """Works in a folder with the base model `bert`, the grouped rows of `data.csv`, and studies of them.

    `finished` has three folds, and `stopped` is the same run before its second fold. `search` was stopped in trial 1,
    and `unbroken-search` has the logs of the same search at its end.
    """
    open_study(monkeypatch, "study-format-1.tar.xz")


def assert_logs_as_stored(ours, stored):
    for our_row, stored_row in zip(logged(ours), logged(stored), strict=True):
        for key, value in stored_row.items():
            # On another kind of CPU, fitting a head ends a little elsewhere. The gradient's norm shows that most.
            relative = 5e-3 if key == "grad_norm" else 0
            assert our_row[key] == pytest.approx(value, abs=1e-3, rel=relative), key


def test_a_stored_cross_validated_run_opens(stored_study, capsys):
    score = record_of("finished")["cross_validation"]["value"]
    run("fit", "--config=finished/config.yaml")
    assert "has already finished" in capsys.readouterr().out
    run("validate", "--config=finished/config.yaml")
    assert f"eval_acc {score:.4f}" in capsys.readouterr().out
    run("test", "--config=finished/config.yaml", "--data.test=data.csv")
    assert "For 36 of the examples, the input or the group is in the training data." in capsys.readouterr().out
    run("export", "finished", "again")
    run("report", "finished")
    assert "Cross-validated eval_acc" in Path("finished/report.html").read_text()


def test_a_stored_run_that_was_stopped_between_folds_goes_on(stored_study):
    run("report", "stopped")
    first_fold = Path("stopped/folds/fold-1/metrics.jsonl").read_bytes()
    run("fit", "--config=stopped/config.yaml")
    assert Path("stopped/folds/fold-1/metrics.jsonl").read_bytes() == first_fold
    for subfolder in ("folds/fold-2", "folds/fold-3", ""):
        assert_logs_as_stored(f"stopped/{subfolder}", f"finished/{subfolder}")
    predictions = zip(
        read_jsonl("stopped/cv_predictions.jsonl"), read_jsonl("finished/cv_predictions.jsonl"), strict=True
    )
    for ours, stored in predictions:
        del stored["place"]  # It names the folder that the data is in.
        assert {key: ours[key] for key in stored} == close_to(stored, tolerance=1e-3)


def test_a_stored_search_goes_on(stored_study):
    run("report", "search")
    assert "The search has not ended." in Path("search/report.html").read_text()
    first_steps = read_jsonl("search/trials/trial-1/metrics.jsonl")[:4]
    run("tune", "--config=search/config.yaml", "--trials=2")
    assert read_jsonl("search/trials/trial-1/metrics.jsonl")[:4] == first_steps
    for subfolder in ("trials/trial-1", ""):
        assert_logs_as_stored(f"search/{subfolder}", f"unbroken-search/{subfolder}")
    assert record_of("search")["tuning"]["winner"] == record_of("unbroken-search")["tuning"]["winner"]


def test_a_stored_study_of_seeds_and_folds_opens_and_goes_on(monkeypatch):
    """`finished` has two seeds with two folds each. `stopped` is the same study, halted inside its first fold."""
    open_study(monkeypatch, "study-0.3.0.tar.xz")
    run("report", "finished")
    assert "2 seeds" in Path("finished/report.html").read_text()
    run("fit", "--config=stopped/config.yaml")
    for subfolder in ("folds/fold-1", "seeds/seed-1/folds/fold-2", "seeds/seed-1", ""):
        assert_logs_as_stored(f"stopped/{subfolder}", f"finished/{subfolder}")
    assert record_of("stopped")["seeds"] == close_to(record_of("finished")["seeds"], tolerance=1e-3)
