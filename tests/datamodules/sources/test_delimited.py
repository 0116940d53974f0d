import json

import pytest

from datamodules.sources import text
from datamodules.sources.delimited import Dialect, split_rows
from tests.datamodules.sources.reading import HEADER, rows_of


def test_a_lone_quote_in_a_tab_separated_file_swallows_no_rows():
    rows = [
        ('"Hello there', "one"),
        ("plain", "two"),
        ('he said so"', "three"),
        ('"Yes," she said.', "four"),
        ('"No."', "five"),
        ('"Open', "six"),
    ]
    assert rows_of("".join(f"{a}\t{b}\n" for a, b in [HEADER, *rows]), "data.tsv") == rows


@pytest.mark.real_data
def test_csv_spectrum(real_data):
    cases = [path for path in (real_data / "csv_spectrum/csvs").iterdir() if path.stem != "location_coordinates"]
    assert len(cases) == 11
    for path in cases:
        header, *rows = (row.cells for row in split_rows(text.TextFile(path, path.name).lines(), Dialect(",")))
        expected = json.loads((real_data / "csv_spectrum/json" / f"{path.stem}.json").read_text())
        assert [dict(zip(header, row, strict=True)) for row in rows] == expected, path.name
