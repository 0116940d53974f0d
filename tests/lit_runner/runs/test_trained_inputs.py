"""A run that starts from another run's model does not take the rows that this was trained on for new ones."""

import json
import shutil
from pathlib import Path

import pytest

from datamodules.tokens.overlap import TrainingInputs
from tests.support import (
    Interrupt,
    contents,
    exit_status,
    record_of,
    refusal,
    run,
    sample_part,
    task,
    with_callback,
    write_csv,
)


def rows(first, end):
    content = [(f"the river {number}", "ab"[number % 2], f"customer {number % 20}") for number in range(first, end)]
    return write_csv(f"rows-{first}-{end}.csv", [("text", "label", "customer"), *content])


def fit_args(models, source, **options):
    return ["fit", *task("classification", models, data__train=source, **{"trainer__max_steps": 1} | options)]


def seen(split, run_dir="run"):
    verdict = record_of(run_dir)["verdicts"][split]
    return verdict["seen"], verdict["examples"]


@pytest.fixture
def base(models):
    """The model folder of a run that has trained on rows 0 to 9."""
    run(*fit_args(models, rows(0, 10), data__val_fraction=0, run_dir="base"))
    return "base/model"


@pytest.mark.parametrize("folds", [0, 2])
def test_a_score_of_the_bases_own_rows_says_that_none_is_new(models, base, capsys, folds):
    run(*fit_args(models, rows(0, 10), model__pretrained=base, folds=folds))
    output = capsys.readouterr()
    assert "the base model was trained on" in output.err
    assert "All are in the training data" in output.out
    assert "For a fair score, give --data.test." in output.out
    assert "did not train on it" not in output.out + Path("run/model/README.md").read_text()
    assert "TF-IDF with" not in output.out


def test_the_headline_is_of_new_rows_through_a_chain_of_runs(models, base, capsys):
    run(*fit_args(models, rows(10, 20), model__pretrained=base, data__val_fraction=0, run_dir="middle"))
    shutil.rmtree("base")
    run(*fit_args(models, rows(0, 30), model__pretrained="middle/model", folds=2))
    assert record_of()["cross_validation"]["metric"] == "eval_acc_unseen"
    assert seen("val") == (20, 30)
    assert not list(Path("run/model").rglob("*.npz"))
    capsys.readouterr()
    run("test", "--config=middle/config.yaml", "--data.test=rows-0-30.csv")
    assert "on the 10 examples that are not in the training data" in capsys.readouterr().out


def test_a_continued_run_needs_no_base_to_know_its_rows(models, base, capsys):
    options = {"model__pretrained": Path(base).absolute(), "data__val": rows(5, 15), "trainer__max_steps": 3}
    args = fit_args(models, rows(20, 40), **options)
    assert exit_status(*args, with_callback(Interrupt, step=1)) == 143
    shutil.rmtree("base")
    run(*args)
    assert seen("val") == (5, 10)
    capsys.readouterr()
    run("validate", "--config=run/config.yaml")
    assert "on the 5 examples that are not in the training data" in capsys.readouterr().out


def test_a_group_counts_as_seen_if_the_base_was_trained_on_one_of_its_rows(models, base):
    run(*fit_args(models, rows(0, 40), model__pretrained=base, folds=2, data__group_column="customer"))
    assert seen("val") == (20, 40)


def test_new_weights_have_seen_nothing_and_a_copied_model_cannot_tell(models, base, capsys):
    run(*fit_args(models, rows(0, 10), model__pretrained=base, model__from_scratch=True))
    assert seen("val")[0] == 0
    assert "may count rows" not in capsys.readouterr().err
    shutil.copytree(base, "copy")
    run(*fit_args(models, rows(0, 10), model__pretrained="copy", run_dir="other"))
    assert "the scores may count rows that it was trained on" in capsys.readouterr().err


def test_a_search_does_not_let_a_base_win_by_what_it_has_memorised(models, base, capsys):
    Path("space.yaml").write_text(f"model.pretrained: [{base}]")
    _, *args = fit_args(models, rows(0, 10))
    assert "their trials could not be compared" in refusal(capsys, "tune", *args, "--space=space.yaml")


def test_a_base_without_hashes_has_its_rows_read_again_and_no_score_by_class_counts_them(models, base):
    Path("base/training-inputs.npz").unlink()
    run(*fit_args(models, rows(0, 16), model__pretrained=base, folds=2))
    assert seen("val") == (10, 16)
    confusion = json.loads(Path("run/samples/step-1.json").read_text())["confusion"]
    assert sum(count for _, _, count in confusion) == 6


def test_a_run_folder_given_for_its_model_is_told_so(models, base, capsys):
    assert "base/model" in refusal(capsys, *fit_args(models, rows(0, 10), model__pretrained="base"))


def test_no_export_has_the_hashes(base):
    run("export", "base", "exported")
    hashes = TrainingInputs.read(Path("base/training-inputs.npz")).hashes
    assert len(hashes) == 10
    for content in (*contents(base).values(), *contents("exported").values()):
        assert not any(value.tobytes() in content or str(value).encode() in content for value in hashes)


@pytest.mark.slow
def test_a_new_stage_remembers_the_rows_of_the_stage_before(models):
    run("fit", *task("mixture", models, run_dir="first", trainer__max_steps=1))
    other = write_csv("other.csv", [("question", "answer"), *((f"why {number}", "so") for number in range(8))])
    options = {"data__train": other, "data__val": sample_part("mixture", "train"), "trainer__max_steps": 2}
    run("fit", *task("mixture", models, **options), "--ckpt_path=first/checkpoints/last.ckpt")
    assert record_of()["verdicts"]["val"]["parts"]["trivia"]["seen"] == 40
