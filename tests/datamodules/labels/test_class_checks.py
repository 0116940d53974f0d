import pytest

from datamodules import ClassificationDataModule, DataError
from datamodules.labels import class_checks
from lit_models import BertClassifier
from tests.datamodules.helpers import class_warnings, examples
from tests.support import write_csv


def test_integer_labels_keep_their_numeric_order(classes):
    data = classes(["10", " 2", "1 ", "-2", "2"])
    assert data.label_names == ["-2", "1", "2", "10"]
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


@pytest.mark.parametrize(
    ("split", "labels", "advice"),
    [
        ("val", ["a", "c"], "line 3: the label 'c' was not seen in training. Use one"),
        ("test", ["c", "A"], "line 3: the label 'A' was not seen in training. Spell it 'a'"),
        ("test", ["yes", "no"], "line 2: the label 'yes' was not seen"),
        ("test", ["0"], "line 2: .* If numbers stand for the model's classes"),
    ],
)
def test_a_label_unseen_in_training_is_named_with_its_place_unless_a_test_has_a_new_class(
    classes, split, labels, advice
):
    write_csv("rows.csv", [["text", "label"], *(["some text", label] for label in labels)])
    with pytest.raises(DataError, match=f"rows.csv, {advice}"):
        classes(["a", "b"], **{split: "rows.csv"})


def test_one_class_is_refused(classes):
    with pytest.raises(DataError, match="needs two"):
        classes(["a", "a"])


@pytest.mark.parametrize(
    ("labels", "said"),
    [
        ([f"Someone says that it is {n}." for n in range(60)], "sentences.*--data.pair_column"),
        ([f"{n / 13:.2f}" for n in range(60)], "regression"),
        ([f"{n / 13:.2f}".replace(".", ",") for n in range(60)], "regression"),
    ],
)
def test_labels_that_cannot_be_classes_are_a_stop_unless_they_are_listed(models, labels, said):
    with pytest.raises(DataError, match=f"rows.csv, line .*{said}"):
        class_warnings(models, labels)
    class_warnings(models, labels, label_names=labels)


@pytest.mark.parametrize(
    ("labels", "said"),
    [
        ([str(n % 10 / 2) for n in range(10)] * 3 + ["5.5", "6.5"] * 15, "look like a score"),
        ([f"c{n}" for n in range(60)], "60 classes in 60 rows"),
    ],
)
def test_doubtful_classes_get_a_warning(models, labels, said):
    assert said in class_warnings(models, labels)


@pytest.mark.parametrize(
    ("labels", "said"),
    [
        (["1", "2", "1,2", "3", "2,3"] * 12, "'1,2' looks like several labels.*--config multi-label"),
        (["['a']", "['b']", "['a', 'b']"] * 20, "several labels"),
        (["a", "b", "a#b"] * 20, "several labels"),
        (["O", "B-THING", "O"] * 20, "--config tagging"),
        (["0", "1"] * 28 + ["-1"] * 3, "'-1' is the label of 3 of 59 rows.*--data.unlabelled -1.*--model.label_names"),
        (["0", "1", "2"] * 6 + ["-1"] * 5, "--data.unlabelled -1.*--model.label_names"),
        (["0", "1", "2", "-1", "-1"] * 12, "--data.unlabelled -1"),
        (["1.0", "2.0", "2.0", "2.0", "-1.0", "-1.0"] * 10, "--data.unlabelled -1.0"),
        (["good", "bad", "-1"] * 20, "--data.unlabelled -1"),
        (["a", "b", "unlabelled"] * 20, "--data.unlabelled unlabelled"),
    ],
)
def test_labels_that_may_be_no_classes_stop_the_run_until_they_are_listed(models, labels, said):
    with pytest.raises(DataError, match=said):
        class_warnings(models, labels)
    assert class_warnings(models, labels, label_names=sorted(set(labels))) == ""


def test_rows_that_are_marked_as_unlabelled_are_left_out_and_counted(classes):
    data = classes(["a", "b", "-1.0", " n/a", "", "a"], unlabelled=[-1, "N/A", None])
    assert [example.references for example in examples(data, "train")] == [["a"], ["b"], ["a"]]
    assert "train: left out 3 row(s) that --data.unlabelled marks as having no label." in data.warnings


@pytest.mark.parametrize("labels", [["-1", "0", "1"], ["-1", "1"], ["Sport, local", "News"], ["1.0", "2.0", "3.0"]])
def test_ordinary_classes_get_none(models, labels):
    assert class_warnings(models, labels * 30) == ""


@pytest.mark.parametrize("labels", [["-2", "-1", "0", "1", "2"], ["0"] * 6 + ["-1", "-1", "1", "1", "2"]])
def test_minus_one_is_a_class_of_a_sentiment_scale(models, labels):
    assert class_warnings(models, labels * 12) == ""


def test_a_rare_class_that_is_nearly_spelled_like_a_common_one_gets_a_warning():
    counts = {"Refunds": 71, "Refund": 1, "Cards": 40, "ATM": 2, "tier-1": 30, "tier-10": 1}
    (warning,) = class_checks.class_warnings(counts, dict.fromkeys(counts, "row 3"))
    assert "'Refund' is a class of its own" in warning and "'Refunds'" in warning
