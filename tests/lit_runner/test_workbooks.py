"""From a workbook to a filled one, and from a corrected one to training."""

import datetime
import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from datamodules import ClassificationDataModule, DataError, MultiLabelDataModule
from tests.support import read_jsonl, refusal, run, sample_part, slow_but, task, write_csv
from tests.workbooks import edit, rows_by_header, sheet_of, values_of, write_book

MARCH = datetime.datetime(2024, 3, 1)
HEADER = ("id", "opened", "text", "note", "note", None, "Prediction", "index")
TICKETS = [
    (7, MARCH, "the river rose", "007", 1.5, True, "mine", 1),
    (8, MARCH.replace(hour=9), None, "12", 0.25, False, "mine too", 2),
    (9, None, "where is my parcel", "#N/A", None, None, None, 3),
]
ALL = "--data.keep_columns=all"


def examples(source, module=ClassificationDataModule, **options):
    return [(row.input, *row.targets) for row in module(train=source, **options).entries.read_rows("train")]


@pytest.fixture
def every_label_is_doubted(monkeypatch):
    """A tiny model gives no label a low probability."""
    monkeypatch.setattr("lit_models.metrics.scored._DOUBTFUL_BELOW", 1.0)


def test_a_workbook_comes_back_with_all_its_cells_and_can_be_predicted_for_again(finished):
    formats = {"A4": "000", "B4": "mm-dd-yy", "E5": "0%"}
    write_book("t.xlsx", [["Tickets of March"], [], HEADER, *TICKETS], formats, merged=["A1:H1"])
    for name in ("p.xlsx", "p.jsonl"):
        run("predict", finished, "--data.predict=t.xlsx", ALL, f"--output={name}")
    header, *rows = values_of("p.xlsx")
    assert [name or None for name in header[:8]] == [*HEADER[:6], "kept_Prediction", "index"]
    assert header[8:] == ("prediction", "probability", "needs_review")
    assert [row[:8] for row in rows] == TICKETS and rows[1][8:] == (None, None, "no text")
    sheet = sheet_of("p.xlsx")
    assert [sheet[cell].number_format for cell in ("A2", "B2", "E3")] == list(formats.values())
    records = read_jsonl("p.jsonl")
    assert [row[8] or "" for row in rows] == [record["prediction"] for record in records]
    assert list(records[0])[:8] == ["id", "opened", "text", "note", "note_2", "column_5", "Prediction", "kept_index"]
    assert list(records[0].values())[:6] == ["007", "2024-03-01", "the river rose", "007", "1.5", "TRUE"]

    edit("p.xlsx", I2="corrected")
    run("predict", finished, "--data.predict=p.xlsx", ALL, "--output=again.xlsx")
    again = rows_by_header("again.xlsx")
    assert [row["prediction"] for row in again] == [row[8] for row in rows]
    assert (again[0]["kept_Prediction"], again[0]["kept_kept_prediction"]) == ("mine", "corrected")
    assert again[1]["needs_review"] == again[1]["kept_needs_review"] == "no text"


def test_a_workbook_that_a_person_has_saved_is_kept_and_an_untouched_one_is_replaced(finished, capsys):
    write_book("t.xlsx", [HEADER, *TICKETS])
    predict = "predict", finished, "--data.predict=t.xlsx", "--output=p.xlsx"
    run(*predict)
    run(*predict)
    assert not list(Path().glob("p.kept*"))
    for correction in ("first", "second"):
        edit("p.xlsx", B2=correction)
        run(*predict)
    assert "it is kept as p.kept-2.xlsx" in capsys.readouterr().err
    assert [sheet_of(name)["B2"].value for name in ("p.kept.xlsx", "p.kept-2.xlsx")] == ["first", "second"]


def test_the_only_text_is_found_behind_dates_amounts_and_names_and_those_are_not_offered_as_classes():
    rows = [(f"{n:03}", MARCH, n / 8, f"Ann Lee{'e' * n}", f"the river rose {n} times", "ab"[n % 2]) for n in range(8)]
    write_book("t.xlsx", [("Ticket no", "Opened", "Amount", "Customer", "They wrote", "Team"), *rows])
    assert examples("t.xlsx", target_column="Team") == [row[4:] for row in rows]
    with pytest.raises(DataError, match="the target could be 'Team'\\."):
        examples("t.xlsx")


def test_an_empty_label_and_a_new_class_in_an_old_run_folder_name_the_way_out(models, capsys):
    rows = [("text", "label"), *((f"the river rose {n} times", "ab"[n % 2]) for n in range(8))]
    args = task("classification", models, data__train=write_csv("t.csv", rows), trainer__max_steps=1)
    run("fit", *args)
    write_csv("t.csv", [*rows, ("the sea", "")])
    assert "--data.unlabelled '[null]'" in refusal(capsys, "fit", *args)
    write_csv("t.csv", [*rows, ("the sea", "c")])
    assert "For new data, give another --run_dir" in refusal(capsys, "fit", *args)


def test_other_sources_keep_their_types_and_a_late_column_is_not_lost(finished):
    pq.write_table(pa.table({"day": [MARCH.date()], "id": [2**60], "text": ["a river"]}), "t.parquet")
    write_csv("t.csv", [("id", "price", "text"), ("007", "1.50", "a river"), ("12", "3", "a sea")])
    lines = [{"text": "a river"}] * 250 + [{"text": "a sea", "tags": ["a", "b"]}]
    Path("t.jsonl").write_text("\n".join(map(json.dumps, lines)))
    Path("t.txt").write_text("a river\n\na sea\n")
    last_rows = {
        "t.parquet": (MARCH, str(2**60), "a river"),
        "t.csv": ("12", 3, "a sea"),
        "t.jsonl": ("a sea", "a | b"),
        "t.txt": ("a sea",),
    }
    for name, cells in last_rows.items():
        run("predict", finished, f"--data.predict={name}", ALL, "--output=p.xlsx")
        assert values_of("p.xlsx")[-1][:-3] == cells


def test_what_cannot_be_written_is_refused_before_any_prediction(finished, capsys, monkeypatch):
    monkeypatch.setattr("callbacks.record_files.RecordFile.add", None)
    assert "as .xls" in refusal(capsys, "test", finished, "--output=p.xls")
    assert "as .ods" in refusal(capsys, "test", finished, "--wrong_labels=p.ods")
    assert "is a web page" in refusal(capsys, "report", "run", "--output=p.xlsx")
    monkeypatch.setattr("callbacks.sheet.MAX_ROWS", 11)
    assert "over 11 rows" in refusal(capsys, "predict", finished, "--data.predict=test.csv", "--output=p.xlsx")
    assert "over 11 rows" in refusal(capsys, "validate", finished, "--wrong_labels=p.xlsx")
    assert not list(Path().glob("p.*"))


def test_a_model_folder_and_an_engine_find_the_training_column_and_fill_the_same_workbook(models):
    rows = [(f"the river rose {n} times", f"a subject of {n} words", "ab"[n % 2]) for n in range(12)]
    source = write_csv("train.csv", [("Inhalt", "Betreff", "Team"), *rows])
    options = {"data__input_column": "Inhalt", "data__target_column": "Team", "trainer__max_epochs": 1}
    run("fit", *task("classification", models, data__train=source, **options))
    run("export", "run", "fast", "--format=onnx")
    write_book("t.xlsx", [("Betreff", "Inhalt", "Tag"), ("a long subject", "the river rose", MARCH), ("b", None, 3)])
    run("predict", "--config=run/config.yaml", "--data.predict=t.xlsx", ALL, "--output=run.xlsx")
    expected = [pytest.approx(row, abs=1e-4) for row in values_of("run.xlsx")[2:]]
    for folder in ("run/model", "fast"):
        args = "--config=classification", f"--model.pretrained={folder}", "--run_dir=new", "--data.predict=t.xlsx"
        run("predict", *args, ALL, "--output=p.xlsx")
        assert values_of("p.xlsx")[1][:4] == values_of("run.xlsx")[1][:4]
        assert values_of("p.xlsx")[2:] == expected and rows_by_header("p.xlsx")[1]["needs_review"] == "no text"


@pytest.mark.parametrize("name", slow_but("tagging"))
def test_every_task_fills_a_workbook(models, name):
    run("fit", *task(name, models, trainer__max_epochs=1))
    source = sample_part(name, "val")
    commands = ["predict"] if name.endswith("mlm") else ["predict", "test"]
    for command in commands:
        for output in ("p.jsonl", "p.xlsx"):
            run(command, "--config=run/config.yaml", f"--data.{command}={source}", ALL, f"--output={output}")
        rows = rows_by_header("p.xlsx")
        assert len(rows) == len(read_jsonl("p.jsonl")) and {"prediction", "needs_review"} <= rows[0].keys()
        assert not any(str(cell).startswith(("[", "{")) for row in rows for cell in row.values())


@pytest.mark.usefixtures("every_label_is_doubted")
@pytest.mark.parametrize("folds", [0, 2])
def test_the_wrong_labels_are_marked_among_all_rows_and_train_once_corrected(models, folds):
    rows = [(n, MARCH, f"the river rose {n} times", None if n in (3, 29) else "abc"[n % 3]) for n in range(30)]
    write_book("t.xlsx", [["Tickets"], ("id", "opened", "text", "label"), *rows])
    options = {"data__unlabelled": [None], "trainer__max_epochs": 1, "folds": folds}
    run("fit", *task("classification", models, data__train="t.xlsx", **options))
    for name in ("w.jsonl", "w.xlsx"):
        run("validate", "--config=run/config.yaml", f"--wrong_labels={name}")
    assert values_of("w.xlsx")[0][4:] == ("label_check", "suggested_label", "label_probability")
    assert [row[:4] for row in values_of("w.xlsx")[1:]] == rows
    marked = {row["text"]: row["suggested_label"] for row in rows_by_header("w.xlsx") if row["label_check"]}
    assert marked and marked == {record["input"]: record["prediction"] for record in read_jsonl("w.jsonl")}

    if folds:
        run("predict", "--config=run/config.yaml", "--data.predict=t.xlsx", ALL, "--output=p.xlsx")
        filled = rows_by_header("p.xlsx")
        repeated = {row["text"] for row in filled if row["text"] in marked and row["prediction"] == row["label"]}
        assert {row["text"] for row in filled if "likely wrong" in (row["needs_review"] or "")} == repeated

    edit("w.xlsx", D2="new class")
    before = examples("t.xlsx", unlabelled=[None])
    assert examples("w.xlsx", unlabelled=[None]) == [(before[0][0], "new class"), *before[1:]]
    edit("w.xlsx", H1="fixed", H3="a")
    with pytest.raises(DataError, match="'fixed' has been added"):
        examples("w.xlsx", unlabelled=[None])

    if folds:  # A row that has been corrected since is not marked for its old label.
        first_marked = next(number for number, *_, text, _ in rows if text in marked)
        edit("t.xlsx", **{f"D{first_marked + 3}": "other"})
        run("validate", "--config=run/config.yaml", "--wrong_labels=w.xlsx")
        assert sum(bool(row["label_check"]) for row in rows_by_header("w.xlsx")) == len(marked) - 1


@pytest.mark.usefixtures("every_label_is_doubted")
def test_the_folds_doubt_only_the_predictions_of_their_own_run(models, capsys):
    for name, words in (("run", "the river rose"), ("other", "my parcel is")):
        write_csv(f"{name}.csv", [("text", "label"), *((f"{words} {n}", "abc"[n % 3]) for n in range(30))])
        options = {"run_dir": name, "trainer__max_epochs": 1, "folds": 2 if name == "run" else 0}
        run("fit", *task("classification", models, data__train=f"{name}.csv", **options))

    def takes_rows_for_trained(*args):
        capsys.readouterr()
        run("predict", "--config=run/config.yaml", "--data.predict=run.csv", "--output=p.xlsx", *args)
        is_said = "The model was trained on" in capsys.readouterr().err
        assert is_said or not any("likely wrong" in (row["needs_review"] or "") for row in rows_by_header("p.xlsx"))
        return is_said

    assert takes_rows_for_trained()
    assert not takes_rows_for_trained("--ckpt_path=other/checkpoints/best.ckpt")
    shutil.rmtree("run/checkpoints")
    assert takes_rows_for_trained("--model.pretrained=run/model")
    assert not takes_rows_for_trained("--model.pretrained=other/model")


@pytest.mark.usefixtures("every_label_is_doubted")
def test_sets_of_labels_in_any_layout_train_as_they_did(models):
    texts = [f"the river rose {n} times" for n in range(12)]
    write_csv("flags.csv", [(text, n % 2, n // 2 % 2) for n, text in enumerate(texts)])
    lists = [{"text": text, "labels": [n % 2, n // 2 % 2]} for n, text in enumerate(texts)]
    Path("lists.json").write_text(json.dumps(lists))
    Path("fast.txt").write_text("".join(f"__label__0 __label__1 {text}\n" for text in texts))
    run("fit", *task("multi-label", models, data__train="lists.json", trainer__max_epochs=1))
    for source in ("flags.csv", "lists.json", "fast.txt"):
        run("test", "--config=run/config.yaml", f"--data.test={source}", "--wrong_labels=w.xlsx")
        assert all(row["label_probability"] for row in rows_by_header("w.xlsx"))
        assert examples("w.xlsx", MultiLabelDataModule) == examples(source, MultiLabelDataModule)
    run("test", "--config=run/config.yaml", "--data.test=w.xlsx", "--wrong_labels=again.xlsx")
    assert values_of("again.xlsx") == values_of("w.xlsx")


def test_a_filled_workbook_trains_only_on_the_column_that_is_named(finished):
    run("predict", finished, "--data.predict=test.csv", ALL, "--output=p.xlsx")
    edit("p.xlsx", B2="in label", C2="in prediction")
    with pytest.raises(DataError, match=r"--data.target_column prediction\. If not, give --data.target_column 'label'"):
        examples("p.xlsx")
    assert examples("p.xlsx", target_column="prediction")[0][1] == "in prediction"
    assert examples("p.xlsx", target_column="label")[0][1] == "in label"
    edit("p.xlsx", B1="old", C1="label")
    assert examples("p.xlsx")[0][1] == "in prediction"
