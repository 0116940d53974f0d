"""Rows in memory go the way of a file."""

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import transformers as hf

from datamodules import ClassificationDataModule, DataError, QnADataModule, SpanCorruptionDataModule
from tests.support import write_csv

COLUMNS = {"text": [f"the river {n}" for n in range(40)], "label": [n % 3 for n in range(40)]}
ROWS = [dict(zip(COLUMNS, cells, strict=True)) for cells in zip(*COLUMNS.values(), strict=True)]
FORMS = {
    "pandas": lambda: pd.DataFrame(COLUMNS, index=range(80, 0, -2)).astype({"label": "category"}),
    "pandas without names": lambda: pd.DataFrame([list(row.values()) for row in ROWS]),
    "several frames": lambda: [pd.DataFrame(ROWS[:9]), pl.DataFrame(ROWS[9:])],
    "polars": lambda: pl.DataFrame(COLUMNS),
    "arrow": lambda: pa.table(COLUMNS),
    "Dataset": lambda: datasets.Dataset.from_dict(COLUMNS).with_format("torch"),
    "dicts": lambda: ROWS,
    "tuples": lambda: [tuple(row.values()) for row in ROWS],
    "columns": lambda: {"text": pd.Series(COLUMNS["text"]), "label": np.array(COLUMNS["label"])},
}


@pytest.fixture
def load(models):
    def load(stage="fit", cls=ClassificationDataModule, **options):
        name = "bert" if cls is ClassificationDataModule else "t5"
        data = cls(tokenizer=hf.AutoTokenizer.from_pretrained(models[name]), **{"val_fraction": 0.2} | options)
        data.load(stage)
        return data

    return load


def texts(data, split="train"):
    examples = data.splits[split].examples
    return [each.text for each in examples.take(np.arange(len(examples)), 0)]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_has_the_plan_of_its_file_and_is_cached(load, form):
    expected = load(train=write_csv("rows.csv", [COLUMNS, *(row.values() for row in ROWS)]))
    first, second = load(train=FORMS[form]()), load(train=FORMS[form]())
    assert first.state_dict()["plan"] == expected.state_dict()["plan"]
    assert first.state_dict()["val"] == expected.state_dict()["val"]
    assert (first.label_names, first.warnings) == (expected.label_names, [])
    assert first.splits["train"].stored[0].path == second.splits["train"].stored[0].path


def test_data_that_differs_only_in_its_middle_is_not_taken_from_the_cache(load):
    datasets.Dataset.from_dict(COLUMNS).save_to_disk("saved")
    order = [0, *range(38, 0, -1), 39]
    for whole, other in (
        (saved := datasets.load_from_disk("saved"), saved.select(order)),
        (ROWS, [ROWS[at] for at in order]),
    ):
        assert texts(load(train=whole, val_fraction=0)) == COLUMNS["text"]
        assert texts(load(train=other, val_fraction=0)) == [COLUMNS["text"][at] for at in order]


def test_a_dataset_dict_brings_its_splits_and_its_class_names(load):
    whole = datasets.Dataset.from_dict(COLUMNS).cast_column("label", datasets.ClassLabel(names=["z", "y", "x"]))
    parts = {"train": range(30), "validation": range(30, 36), "test": range(36, 40)}
    data = load(train=datasets.DatasetDict({name: whole.select(rows) for name, rows in parts.items()}))
    assert {name: len(split.examples) for name, split in data.splits.items()} == {"train": 30, "val": 6, "test": 4}
    assert data.label_names == ["z", "y", "x"]


@pytest.mark.parametrize("form", [list, tuple, np.array, pd.Series, pl.Series])
def test_texts_are_predicted_for_as_they_are(load, form):
    given = ["text", "a, b", "", "https://example.com/a.csv", "two\nlines", "Yes."]
    assert texts(load("predict", predict=form(given), input_column="question"), "predict") == given


def test_documents_and_lists_of_answers(load):
    assert load(cls=SpanCorruptionDataModule, train=COLUMNS["text"], max_input_length=16).splits["train"].examples
    frame = pd.DataFrame({"question": ["Which river?"], "answers": [np.array(["a", "b"])]})
    examples = load(cls=QnADataModule, train=frame, val_fraction=0).splits["train"].examples
    assert examples.take(np.array([0]), 0)[0].references == ["a", "b"]


@pytest.mark.parametrize(
    ("train", "cause"),
    [
        (
            pd.DataFrame(COLUMNS).convert_dtypes().replace({2: pd.NA}),
            "the DataFrame for train, row 3: the label is empty",
        ),
        (pd.DataFrame([["a", "b", "c"]], columns=["text", "label", "text"]), "two columns named 'text'"),
        ({"text": ["a", "b"], "label": [1]}, "differ in length"),
        (ROWS[0], "single rows in a list"),
        (iter(ROWS), "no rows to count"),
        (COLUMNS["text"], "no column for the target"),
        (pd.DataFrame(COLUMNS)[:0], "holds no examples"),
        (["absent.csv", "absent too.csv"], "absent.csv: no such file"),
    ],
)
def test_mistakes_are_named(load, train, cause):
    with pytest.raises(DataError, match=cause):
        load(train=train)
