import os
import threading
from pathlib import Path

import numpy as np
import pytest

from datamodules import ClassificationDataModule, DataError, QnADataModule, base
from lit_models import BertClassifier, T5QnA
from tests.support import write_csv

HEADER = ["question", "answer"]
ROWS = [[f"What is river {n}?", f"water {n}"] for n in range(200)]


@pytest.fixture
def qna(models):
    tokenizer = T5QnA(models["t5"]).tokenizer

    def load(stage="fit", **options):
        data = QnADataModule(**{"tokenizer": tokenizer, "cache_dir": "cache", "train": "rows.csv"} | options)
        data.load(stage)
        return data

    write_csv("rows.csv", [HEADER, *ROWS])
    return load


@pytest.fixture
def classes(models):
    def load(labels, **options):
        write_csv("train.csv", [["text", "label"], *([f"some text {n}", label] for n, label in enumerate(labels))])
        data = ClassificationDataModule(train="train.csv", val_fraction=0, **options)
        data.connect(BertClassifier(models["bert"]), "fit")
        data.load("fit")
        return data

    return load


@pytest.fixture
def encoded(monkeypatch):
    """The sizes of the runs that were tokenised."""
    sizes, original = [], base.encode_rows
    monkeypatch.setattr(
        base, "encode_rows", lambda records, *rest: sizes.append(len(records)) or original(records, *rest)
    )
    return sizes


def examples(data, split):
    found = data.splits[split].examples
    return found.take(np.arange(len(found)), 0)


def texts(data, split):
    return [example.text for example in examples(data, split)]


def test_repeats_never_straddle_the_held_out_split(qna):
    write_csv("rows.csv", [HEADER, *ROWS, *([question.upper(), "other"] for question, _ in ROWS)])
    data = qna(val_fraction=0.2)
    train, val = ({text.lower() for text in texts(data, split)} for split in ("train", "val"))
    assert not train & val
    assert len(train | val) == 200
    assert 25 < len(val) < 55


def test_max_val_examples_spreads_over_the_split(qna):
    assert texts(qna(val="rows.csv", max_val_examples=4), "val") == [ROWS[n][0] for n in (0, 50, 100, 150)]


def test_truncation_keeps_the_end_token_and_the_whole_reference(qna):
    write_csv("rows.csv", [HEADER, ["river " * 50, "sea " * 50], ["short", "one"]])
    data = qna(max_input_length=8, max_target_length=5, val_fraction=0)
    long = examples(data, "train")[0]
    assert (len(long.input_ids), len(long.target_ids), long.input_ids[-1], long.target_ids[-1]) == (8, 5, 1, 1)
    assert long.references == ["sea " * 50]
    assert sum("1 of 2" in warning and "truncated" in warning for warning in data.warnings) == 2


@pytest.mark.hub
def test_characters_that_t5_cannot_spell_are_reported_and_kept_in_the_reference(qna):
    write_csv("rows.csv", [HEADER, ["Who?", "Ștefan și Țara"], ["What?", "{a<b}"]])
    data = qna(tokenizer=T5QnA().tokenizer, val_fraction=0)
    assert set(data.splits["train"].summary.unknown_chars) == set("ȘȚ{<}")
    assert any("cannot spell" in warning and "Ș" in warning for warning in data.warnings)
    assert [each.references for each in examples(data, "train")] == [["Ștefan și Țara"], ["{a<b}"]]


def test_rows_shared_with_train_are_counted(qna):
    write_csv("val.csv", [HEADER, ROWS[0], ROWS[0], ROWS[9], ["A new one?", "yes"]])
    assert "val: 3 of 4 rows have an input that is also in train." in qna(val="val.csv").warnings


def test_another_split_follows_the_column_names_of_train(qna):
    write_csv("rows.csv", [["frage", "antwort"], *ROWS])
    write_csv("val.csv", [["antwort", "frage"], ["sea", "Where does it end?"]])
    assert texts(qna(val="val.csv"), "val") == ["Where does it end?"]


def test_a_second_start_tokenises_nothing(qna, encoded):
    assert texts(qna(), "train") == texts(qna(global_batch_size=3, packing=False), "train")
    assert sum(encoded) == 200


def test_the_cache_notices_a_change_that_keeps_size_and_time(qna):
    qna()
    stat = os.stat("rows.csv")
    Path("rows.csv").write_bytes(Path("rows.csv").read_bytes().replace(b"river", b"creek"))
    os.utime("rows.csv", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert "creek" in texts(qna(), "train")[0]


def test_the_cache_is_keyed_by_the_settings_and_the_tokenizer(qna, models):
    variants = [{}, {"prefix": "say: "}, {"max_input_length": 4}, {"tokenizer": T5QnA(models["byt5"]).tokenizer}]
    assert len({tuple(examples(qna(**options), "train")[0].input_ids) for options in variants}) == 4


@pytest.mark.parametrize("damage", ["half-built", "cut", "no summary"])
def test_the_cache_recovers_from_a_kill(qna, damage):
    expected = texts(qna(), "train")
    entry = next(path for path in Path("cache/tokens").iterdir() if path.is_dir())
    if damage == "half-built":
        entry.rename(entry.with_suffix(".partial"))
    elif damage == "cut":
        os.truncate(entry / "kept.arrow", 500)
    else:
        (entry / "summary.json").write_text("")
    assert texts(qna(), "train") == expected


def test_of_several_runs_at_once_one_builds_the_cache(qna, encoded):
    results = []
    threads = [
        threading.Thread(target=lambda: results.append(len(texts(qna(val_fraction=0), "train")))) for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (results, encoded) == ([200] * 4, [200])


@pytest.mark.slow
def test_many_rows_reach_the_first_step_alike_with_and_without_workers(qna):
    write_csv("rows.csv", [HEADER, *([f"q {n}", f"{n}"] for n in range(66_000))])
    first = [next(iter(qna(num_workers=workers, cache_dir=f"cache{workers}").train_dataloader())) for workers in (0, 2)]
    assert first[0].inputs.ids.tolist() == first[1].inputs.ids.tolist()
    assert len(first[0].examples) == 32


def test_integer_labels_keep_their_numeric_order(classes):
    data = classes(["10", " 2", "1 ", "-1", "2"])
    assert data.label_names == ["-1", "1", "2", "10"]
    assert [example.label for example in examples(data, "train")] == [3, 2, 1, 0, 2]


def test_both_encodings_of_an_accent_are_one_label(classes):
    assert classes(["caf\u00e9", "cafe\u0301", "tea"]).label_names == ["caf\u00e9", "tea"]


def test_words_for_missing_values_are_labels_like_any_other(classes):
    labels = ["NA", "null", "None", "nan", "007", "1.0"]
    assert classes(labels).label_names == sorted(labels)


@pytest.mark.parametrize("twins", [("spam", "Spam"), ("1", "1.0"), ("07", "7"), ("a b", "a  b"), ("ok", "ok.")])
def test_two_spellings_of_a_label_are_never_two_classes(classes, twins):
    with pytest.raises(
        DataError, match=rf"line 4: the label '{twins[1]}' looks like '{twins[0]}' \(train.csv, line 2\)"
    ):
        classes([twins[0], "other", twins[1]])


def test_listing_the_classes_allows_labels_that_look_alike(models):
    write_csv("train.csv", [["text", "label"], ["one", "a"], ["two", "A"]])
    data = ClassificationDataModule(train="train.csv", val_fraction=0)
    data.connect(BertClassifier(models["bert"], label_names=["a", "A"]), "fit")
    data.load("fit")
    assert [example.label for example in examples(data, "train")] == [0, 1]


def test_a_label_unseen_in_training_is_named_with_its_place(classes):
    write_csv("test.csv", [["text", "label"], ["one", "a"], ["two", "c"]])
    with pytest.raises(DataError, match=r"test.csv, line 3: the label 'c' was not seen"):
        classes(["a", "b"], test="test.csv")


def test_one_class_is_refused(classes):
    with pytest.raises(DataError, match="needs two"):
        classes(["a", "a"])
