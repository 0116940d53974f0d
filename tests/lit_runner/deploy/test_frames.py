"""Data frames as the input of a loaded model."""

import json
from pathlib import Path

import datasets
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import lit_runner
from tests.support import close_to, part_of, read_jsonl, run, sample_part, slow_but, task

COLUMNS = {
    "id": [1, None, 3, 4],
    "subject": ["not this one at all", None, "nor this one here", "nor that one there"],
    "Text": [None, None, "the river rose", "where is my parcel"],
}


@pytest.fixture
def model(finished):
    return lit_runner.load("run")


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table, datasets.Dataset.from_dict])
def test_each_row_gets_a_record_and_the_records_make_a_frame(model, make):
    records = model.predict(make(COLUMNS))
    blank = {"input": "", "prediction": "", "probability": None}
    assert records == [blank, blank, *close_to(model.predict(COLUMNS["Text"][2:]))]
    assert pl.DataFrame(records).to_dicts() == datasets.Dataset.from_list(records).to_list() == records
    assert model.predict(make({"text": [None, None]})) == [{"input": "", "prediction": ""}] * 2


def test_the_order_is_the_frames_own(model):
    frame = pd.DataFrame(COLUMNS, index=[9, 9, 2, 0]).iloc[::-1]
    expected = ["where is my parcel", "the river rose", "", ""]
    shuffled = datasets.Dataset.from_dict(COLUMNS).select([3, 2, 1, 0])
    numbered = frame[["id", "Text"]].set_axis([0, 1], axis=1)
    for given in (frame, frame["Text"], pl.Series(COLUMNS["Text"][::-1]), shuffled, numbered):
        assert [record["input"] for record in model.predict(given)] == expected
    assert model.predict(frame.iloc[:0]) == []


def test_where_two_columns_may_be_the_text_it_has_to_be_named(model):
    frame = pd.DataFrame(COLUMNS).rename(columns={"Text": "details"})
    with pytest.raises(ValueError, match=r"could be 'subject' or 'details'.*input_column="):
        model.predict(frame)
    assert model.predict(frame, input_column="details")[2]["input"] == "the river rose"
    with pytest.raises(ValueError, match="single texts"):
        model.predict(frame, input_column="details", pair_column="subject")
    with pytest.raises(ValueError, match="this is none"):
        model.predict(["a text"], input_column="details")


def test_a_folder_without_the_training_names_goes_by_the_usual_ones(finished):
    path = Path("run/model/lit_text.json")
    settings = json.loads(path.read_text())
    assert settings.pop("columns") == {"input": "text", "target": "label"}
    path.write_text(json.dumps(settings))
    assert lit_runner.load("run").predict(pd.DataFrame(COLUMNS))[2]["input"] == "the river rose"


@pytest.mark.parametrize("name", slow_but("extractive-qa", "regression"))
def test_a_frame_gives_what_its_file_does(models, name):
    run("fit", *task(name, models, trainer__max_epochs=1))
    source = sample_part(name, "val")
    if source.suffix == ".txt":
        frame = pd.DataFrame({"text": source.read_text().splitlines()})
    elif source.suffix == ".jsonl":
        frame = pd.DataFrame(read_jsonl(source))
    else:
        frame = pd.read_csv(source, sep=None, engine="python")
    run("predict", "--config=run/config.yaml", f"--data.predict={source}")
    with_gap = frame.reindex(index=[-1, *frame.index], columns=frame.columns[::-1])
    blank, *records = lit_runner.load("run").predict(with_gap, **part_of(name))
    expected = read_jsonl("run/predictions.jsonl")
    for field in ("input", "pair", "prediction"):
        assert [record.get(field) for record in records] == close_to([record.get(field) for record in expected])
    assert not blank["prediction"] and len(pl.DataFrame([blank, *records])) == len(with_gap)
