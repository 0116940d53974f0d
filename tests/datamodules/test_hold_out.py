import json
import re
import zlib
from collections import Counter
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from datamodules.stratified import stratified
from datamodules.tokens.tokenizing import input_hash
from tests.datamodules.helpers import HEADER, QUESTIONS, texts
from tests.support import Interrupt, checkpoint, exit_status, flags, refusal, run, task, with_callback, write_csv

SIZES = {"a": 180, "b": 60, "c": 25, "d": 4, "e": 2, "f": 1}


ROWS = [(f"the river {label} {n}", label) for label, size in SIZES.items() for n in range(size)]


def held(rows, fraction):
    is_held_out = stratified([(input_hash(text), labels) for text, labels in rows], fraction)
    return [row for row in rows if is_held_out(input_hash(row[0]))]


def test_each_class_has_its_share_and_is_on_both_sides_where_it_can_be():
    counts = Counter(label for _, label in held(ROWS, None))
    assert counts.total() == 54 and counts.keys() == set("abcde")
    assert all(abs(counts[label] - 0.2 * size) <= 1 for label, size in SIZES.items())


@pytest.mark.parametrize(
    ("rows", "fraction", "expected"),
    [(100, None, 20), (5000, None, 500), (16_000, None, 800), (100, 0.05, 5), (1000, 0.5, 500), (1, None, 0)],
)
@pytest.mark.parametrize("classes", [0, 20])
def test_the_size_suits_the_data_or_is_the_one_given(rows, fraction, expected, classes):
    assert len(held([(str(n), [str(n % classes)] if classes else []) for n in range(rows)], fraction)) == expected


def test_the_rows_never_move_since_stored_runs_continue_on_them():
    assert zlib.crc32(repr([held(ROWS, fraction) for fraction in (None, 0.1)]).encode()) == 3080177544


def test_a_large_source_without_classes_is_not_read_to_its_end():
    rows = ((input_hash(str(n)), ()) for n in range(10**9))
    assert 450 < sum(map(stratified(rows, None), (input_hash(str(n)) for n in range(10_000)))) < 550


@given(st.lists(st.tuples(st.integers(0, 30).map(str), st.lists(st.sampled_from("abcde"), max_size=3))), st.randoms())
def test_no_class_is_lost_to_training_and_the_order_of_rows_does_not_count(rows, random):
    texts = {text for text, _ in held(rows, None)}
    assert {each for text, labels in rows if text not in texts for each in labels} == {
        each for _, labels in rows for each in labels
    }
    assert {text for text, _ in held(random.sample(rows, len(rows)), None)} == texts


def test_repeats_stay_together_and_a_class_that_is_not_scored_is_named(models, capsys):
    path = write_csv("rows.csv", [("text", "label"), *ROWS, *((text.upper(), label) for text, label in ROWS[:90])])
    run("inspect", *task("classification", models, data__train=path))
    output = capsys.readouterr()
    assert re.search("val: 7[23] rows", output.out) and "also in train: 0" in output.out
    assert "val has no row of 1 class(es), so its scores say nothing of them: 'f'" in output.err


def test_a_run_from_before_keeps_its_split_and_its_folder(models, monkeypatch, capsys):
    path = write_csv("rows.csv", [("text", "label"), *ROWS])
    args = task("classification", models, data__train=path, trainer__max_steps=4, run_dir=...)
    with monkeypatch.context() as before:
        before.setattr("datamodules.hold_out.may_stratify", lambda needs: False)
        assert exit_status("fit", *args, *flags(data__val_fraction=0.05), with_callback(Interrupt, step=2)) == 143
    (folder,) = Path("runs").iterdir()
    assert "--data.val_fraction from 0.05 to null" in refusal(capsys, "fit", *args)
    stored = checkpoint(folder)
    del stored["lit_text_run"]["settings"]["data.keep_columns"]
    torch.save(stored, folder / "checkpoints/last.ckpt")
    run("fit", *args)
    by_hash = sum(input_hash(text) < 0.05 * 2**64 for text, _ in ROWS)
    assert json.loads((folder / "run.json").read_text())["examples"]["val"] == by_hash != 54
    assert "Continuing from step 2" in capsys.readouterr().err
    run("validate", f"--config={folder}/config.yaml")
    assert f"on {by_hash} examples" in capsys.readouterr().out
    run("validate", f"--config={folder}/config.yaml", "--data.val_fraction=0.3")
    assert "not the rows that the run held out" in capsys.readouterr().err


def test_repeats_never_straddle_the_held_out_split(qna):
    write_csv("rows.csv", [HEADER, *QUESTIONS, *([question.upper(), "other"] for question, _ in QUESTIONS)])
    data = qna(val_fraction=0.2)
    train, val = ({text.lower() for text in texts(data, split)} for split in ("train", "val"))
    assert not train & val
    assert len(train | val) == 200
    assert 25 < len(val) < 55
