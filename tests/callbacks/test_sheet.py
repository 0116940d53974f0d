"""Records as a workbook: its columns, its cells and Excel's limits."""

import datetime
import errno
import gc
import os
from pathlib import Path

import pytest

from callbacks import PredictionWriter, SaveError
from callbacks.record_files import RecordFile
from datamodules import DataError
from datamodules.kept_cells import KeptName
from datamodules.sources.excel_rows import excel_table
from tests.workbooks import rows_by_header, sheet_of, values_of


def write(*records):
    file = RecordFile(Path("p.xlsx"))
    for record in records:
        file.add(record)
    file.finish()
    return "p.xlsx"


def read_back():
    return [row.cells for row in excel_table(Path("p.xlsx"), "p.xlsx", given_sheet=None, preferred_sheet=None).rows]


PARIS = {"text": "Paris", "label": "LOC", "start": 0, "end": 5, "probability": 0.98}
ROME = {"text": "Rome", "label": "LOC", "start": 9, "end": 13, "probability": 0.61}
EVIDENCE = [{"text": "card", "start": 3, "end": 7, "weight": 0.5}, {"text": "my", "start": 0, "end": 2, "weight": 0.1}]


@pytest.mark.parametrize(
    ("fields", "columns"),
    [
        (
            {"prediction": "a", "probability": 0.9, "probabilities": {"a": 0.9, "b": 0.1}, "evidence": EVIDENCE},
            {"prediction": "a", "probability": 0.9, "evidence": "card, my", "prediction_2": "b", "probability_2": 0.1},
        ),
        (
            {"target": "b", "prediction": "a", "probability": 0.79, "truncated": True},
            {"target": "b", "prediction": "a", "probability": 0.79}
            | {"needs_review": "unsure | differs from label | text not read whole"},
        ),
        (
            {"target": ["b", "a"], "prediction": ["a", "b"], "probabilities": {"a": 0.9, "b": 0.9, "c": 0.3}},
            {"target": "b | a", "prediction": "a | b", "needs_review": "unsure"}
            | {"probability: a": 0.9, "probability: b": 0.9, "probability: c": 0.3},
        ),
        (
            {"prediction": ["a", "b"], "evidence": [EVIDENCE[0] | {"label": "a"}, EVIDENCE[1] | {"label": "b"}]},
            {"prediction": "a | b", "evidence": "a: card | b: my"},
        ),
        ({"prediction": 3.5}, {"prediction": 3.5}),
        (
            {"words": ["Paris", "or", "Rome"], "prediction": ["B-LOC", "O", "B-LOC"], "entities": [PARIS, ROME]},
            {"prediction": "Paris (LOC, 98%) | Rome (LOC, 61%)", "prediction: LOC": "Paris | Rome"}
            | {"needs_review": "unsure"},
        ),
        (
            {"pair": "the sea", "prediction": "sea", "start": 4, "end": 7, "probability": 0.6},
            {"pair": "the sea", "prediction": "sea", "probability": 0.6, "prediction_start": 4, "prediction_end": 7},
        ),
        (
            {"part": "trivia", "target": "x", "targets": ["x", "y"], "prediction": "z", "confidence": 0.7}
            | {"unfinished": True},
            {"part": "trivia", "target": "x | y", "prediction": "z", "confidence": 0.7}
            | {"needs_review": "answer unfinished"},
        ),
        ({"prediction": ["day"], "probabilities": [0.6]}, {"prediction": "day", "probability": 0.6}),
        ({"prediction": [1, 2], "own": {"a": [1]}}, {"prediction": "1 | 2", "own": "a: 1"}),
        ({"input": " ", "prediction": ""}, {"input": " ", "prediction": None, "needs_review": "no text"}),
    ],
)
def test_each_kind_of_record_becomes_plain_cells(fields, columns):
    assert rows_by_header(write({"input": "text"} | fields)) == [{"input": "text", "needs_review": None} | columns]


def test_the_header_is_frozen_and_filters_and_marked_rows_are_coloured():
    sheet = sheet_of(write({"input": "word " * 50, "prediction": "a"}, {"input": "", "prediction": ""}))
    assert (sheet.freeze_panes, sheet.auto_filter.ref) == ("A2", "A1:C3")
    assert [int(sheet.column_dimensions[letter].width) for letter in "AB"] == [60, 14]
    assert [{cell.fill.patternType for cell in sheet[row]} for row in (2, 3)] == [{None}, {"solid"}]
    assert sheet["A2"].alignment.wrap_text and sheet.row_dimensions[2].height == 5 * 15
    assert os.listdir() == ["p.xlsx"]


def test_text_stays_text_whatever_it_holds():
    texts = ["=1+1", "{=A1}", "http://a.example", "007", " a\r\nb\x00\x0b ", "_x000D_", "<r>a</r>", "\uffff"]
    sheet = sheet_of(write(*({"input": text, "prediction": "y \ud83d"} for text in texts)))
    assert {cell.data_type for cell in sheet["A"]} == {"s"}
    assert [cells[:2] for cells in read_back()[1:]] == [[text, "y \\ud83d"] for text in texts]


def test_a_number_that_a_cell_would_change_is_text():
    numbers = [10**15 - 1, 10**15 + 1, float("inf"), True]
    rows = values_of(write(*({"prediction": number} for number in numbers)))
    assert [row[0] for row in rows[1:]] == [10**15 - 1, "1000000000000001", "inf", True]


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["12", "-1.50"], [12, -1.5]),
        (["1.250", "0.5"], [1.25, 0.5]),
        (["2024-03-01", "2024-03-02 17:30:00"], [datetime.datetime(2024, 3, 1), datetime.datetime(2024, 3, 2, 17, 30)]),
        (["12", "007"], None),
        (["1.250", "12"], None),
        (["12", "1234567890123456"], None),
        (["2024-03-01", "2024-02-30"], None),
    ],
)
def test_a_column_of_a_csv_gets_a_type_only_if_all_its_cells_read_the_same(texts, values):
    name = KeptName.of("a", "a", is_untyped=True)
    rows = values_of(write(*({name: text, "prediction": "x"} for text in texts)))
    assert [row[0] for row in rows[1:]] == (values or texts)
    assert [cells[0] for cells in read_back()[1:]] == texts


def test_a_text_that_no_cell_holds_goes_on_in_the_next_and_reads_back_whole(caplog):
    text = "🙂" * 40_000
    rows = values_of(write({"input": text, "prediction": "a"}, {"input": "short", "prediction": "b"}))
    assert rows[0][:4] == ("input", *["input (past 32,767 characters)"] * 2, "prediction")
    assert "go on in the next column" in caplog.text
    assert [cells[:2] for cells in read_back()] == [["input", "prediction"], [text, "a"], ["short", "b"]]


def test_too_many_rows_or_columns_are_refused(monkeypatch):
    with pytest.raises(DataError, match="over 16,384 columns"):
        write({"prediction": [], "probabilities": dict.fromkeys(map(str, range(16_383)), 0.0)})
    monkeypatch.setattr("callbacks.sheet.MAX_ROWS", 2)
    with pytest.raises(DataError, match="over 2 rows"):
        write(*[{"prediction": "a"}] * 3)
    assert not os.listdir()


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_full_disk_is_reported_as_for_any_file(monkeypatch):
    def fill_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("zipfile.ZipFile.write", fill_disk)
    with pytest.raises(SaveError, match="No space left"):
        write({"input": "text", "prediction": "a"})
    gc.collect()
    assert not os.listdir()


@pytest.mark.parametrize("name", ["p.xls", "p.ODS", "p.xlsx.gz", "p.feather.gz"])
def test_a_format_that_is_not_written_is_refused(name):
    with pytest.raises(DataError, match=f"Cannot write {name}"):
        PredictionWriter(name)
