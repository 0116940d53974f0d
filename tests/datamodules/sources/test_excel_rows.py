import openpyxl
import pytest

from datamodules import DataError
from tests.datamodules.sources.reading import HEADER, ROWS, read, rows_of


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
