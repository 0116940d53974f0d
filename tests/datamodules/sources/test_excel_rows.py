import openpyxl
import pytest

from datamodules import ClassificationDataModule, DataError
from tests.datamodules.sources.reading import HEADER, ROWS, read, rows_of
from tests.workbooks import write_book


def test_a_workbook_gives_its_cells_as_shown():
    book = openpyxl.Workbook()
    for row in (["My questions"], [], HEADER, ROWS[0], (ROWS[1][0], 7), (ROWS[2][0], 1.0), ROWS[3]):
        book.active.append(row)
    book.active["B5"].number_format, book.active["B6"].number_format = "000", "0.0"
    book.create_sheet("notes")
    book.save("data.xlsx")
    assert rows_of(name="data.xlsx") == ROWS
    book["notes"].append(["Why is_x000D_\nthat so?", "Because."])
    book.save("data.xlsx")
    with pytest.raises(DataError, match=r"Sheet, notes.*--data.sheet"):
        read(name="data.xlsx")
    assert rows_of(name="data.xlsx", sheet="Sheet") == ROWS
    assert rows_of(name="data.xlsx", sheet="notes") == [("Why is\r\nthat so?", "Because.")]


def to_predict(name):
    return [row[0] for row in rows_of(name=name, module=ClassificationDataModule, split="predict")]


def test_a_merged_cell_belongs_to_each_of_its_rows():
    rows = [("text", "label"), ("a river", "water"), ("a sea", None), ("a hill", "land"), (), ("a peak", "land")]
    write_book("data.xlsx", rows, merged=["B2:B3", "A4:A5", "B4:B5"])
    expected = [("a river", "water"), ("a sea", "water"), ("a hill", "land"), ("a peak", "land")]
    assert rows_of(name="data.xlsx", module=ClassificationDataModule) == expected

    rows = [("text", "label", "dates"), (None, None, "opened", "closed"), ("a river", "water", 1, 2)]
    write_book("data.xlsx", rows, merged=["A1:A2", "B1:B2", "C1:D1"])
    with pytest.raises(DataError, match="row 2: the header is repeated"):
        to_predict("data.xlsx")


def test_a_formula_without_a_value_is_no_empty_text():
    write_book("data.xlsx", [("text", "length"), ("a river", "=LEN(A2)"), ('=A2&"s"', 8)])
    with pytest.raises(DataError, match="row 3: a formula has no value yet"):
        to_predict("data.xlsx")


def test_a_note_beside_the_table_stops_only_training():
    write_book("data.xlsx", [("text", "label"), ("a river", "water"), ("a hill", "water", None, "land!")])
    assert to_predict("data.xlsx") == ["a river", "a hill"]
    with pytest.raises(DataError, match=r"row 3: .*give each column a header"):
        rows_of(name="data.xlsx", module=ClassificationDataModule)


def test_two_columns_of_sentences_with_unknown_names_are_not_guessed_between():
    write_book("data.xlsx", [("subject", "details"), *((f"about card {n}", f"it is lost {n}") for n in range(5))])
    with pytest.raises(DataError, match="could be 'subject' or 'details'"):
        to_predict("data.xlsx")


def test_the_only_column_of_sentences_is_the_input():
    rows = [(f"T-{n}", "2024-03-01", "mail", f"my card {n} is lost", "ab"[n % 2]) for n in range(6)]
    write_book("data.xlsx", [("Ticket", "Opened", "Channel", "Description", "Category"), *rows])
    assert rows_of(name="data.xlsx", module=ClassificationDataModule) == [row[3:] for row in rows]


def test_the_training_column_is_found_under_other_rows_and_no_amount_stands_in_for_it():
    def texts(rows):
        data = ClassificationDataModule(predict=write_book("data.xlsx", rows))
        data.read_settings.column_names = {"input": "Description"}
        return [row.input for row in data.entries.read_rows("predict")]

    rows = [("Ticket", "Amount", "Description"), ("T-1", 0.5, "a river"), ("T-2", 7, "a sea")]
    assert texts([("Exported by", "Sales"), ("Details", None, "Values"), *rows]) == ["a river", "a sea"]
    with pytest.raises(DataError, match="no column 'Description', and 'Amount' holds no text"):
        texts([row[:2] for row in rows])
