import bz2
import csv
import gzip
import json
import lzma

import pytest

from datamodules.sources import text
from tests.datamodules.sources.reading import HEADER, ROWS, rows_of, table, zstd

OBJECTS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
JSON_LINES = "".join(json.dumps(each) + "\n" for each in OBJECTS)
FORMS = {
    "comma": table(),
    "semicolon": table(delimiter=";"),
    "tab": table(delimiter="\t"),
    "bar": table(delimiter="|"),
    "all quoted": table(quoting=csv.QUOTE_ALL),
    "all quoted tabs": table(quoting=csv.QUOTE_ALL, delimiter="\t"),
    "byte-order mark": table().encode("utf-8-sig"),
    "utf-16": table(delimiter="\t").encode("utf-16"),
    "utf-16 without a mark": table().encode("utf-16-be"),
    "windows-1252": table().encode("cp1252"),
    "crlf": table(lineterminator="\r\n"),
    "cr": table(lineterminator="\r", quoting=csv.QUOTE_ALL),
    "no final newline": table().rstrip(),
    "title": "Questions of March\n\n" + table(),
    "title with a comma": "Exported on Monday, 3 March\n" + table(),
    "padded title": "Questions;;\n;;\n" + table([(*row, "") for row in (HEADER, *ROWS)], delimiter=";"),
    "title that is a usual name": "Questions\n" + table(),
    "sep line": "sep=;\n" + table(delimiter=";"),
    "empty rows": table([(), HEADER, ("", ""), *ROWS[:2], (), (" ",), *ROWS[2:], ("", "")]),
    "trailing empty columns": table([(*row, "", "") for row in (HEADER, *ROWS)]),
    "trailing delimiter in the header": table([(*HEADER, ""), *ROWS]),
    "trailing delimiter in the rows": table([HEADER, *((*row, "") for row in ROWS)]),
    "header in any case": table([(" Question ", "ANSWER "), *ROWS]),
    "other order": table([row[::-1] for row in (HEADER, *ROWS)]),
    "no header": table(ROWS),
    "id and no header": table([(f"q{n}", *row) for n, row in enumerate(ROWS)]),
    "id and unknown names": table(
        [("nummer", "frage", "antwort"), *((n, *row) for n, row in enumerate(ROWS))], delimiter=";"
    ),
    "one-letter names": table([("a", "b", "c"), *((n, *row) for n, row in enumerate(ROWS))], delimiter=";"),
    "pandas csv": table([("", "0", "1"), *((n, *row) for n, row in enumerate(ROWS))]),
    "gzip": gzip.compress(table().encode()),
    "bz2": bz2.compress(table().encode()),
    "xz": lzma.compress(table().encode()),
    "zstd": zstd(table().encode()),
    "json array": json.dumps(OBJECTS),
    "indented json": json.dumps(OBJECTS, indent=2).encode("utf-8-sig"),
    "wrapped json": json.dumps({"version": 1, "data": OBJECTS}, indent=1),
    "json columns": json.dumps({name: [row[at] for row in ROWS] for at, name in enumerate(HEADER)}),
    "pandas columns": json.dumps({name: {n: row[at] for n, row in enumerate(ROWS)} for at, name in enumerate(HEADER)}),
    "pandas index": json.dumps(dict(enumerate(OBJECTS))),
    "pandas split": json.dumps({"columns": HEADER, "index": [0, 1, 2, 3], "data": ROWS}),
    "answers as objects": json.dumps([{"question": row[0], "answers": [{"text": row[1], "at": 0}]} for row in ROWS]),
    "repeated id": table([("num", "frage", "antwort"), *((max(n, 1), *row) for n, row in enumerate(ROWS))]),
    "timestamps": table(
        [("Zeit", "frage", "antwort"), *((f"2024-01-02 10:00:0{n}", *row) for n, row in enumerate(ROWS))]
    ),
    "two ids": table([("", "FrageId", "frage", "antwort"), *((n, 100 + n, *row) for n, row in enumerate(ROWS))]),
    "header with marks": table([("Question?", "Answer:"), *ROWS]),
    "title above unknown names": "Questions\n" + table([("Frage", "Antwort"), *ROWS]),
    "json arrays": json.dumps([HEADER, *ROWS]),
    "json lines": JSON_LINES.replace("\n", "\r\n\r\n"),
    "indented objects": "\n".join(json.dumps(each, indent=2) for each in OBJECTS),
    "json numbers": JSON_LINES.replace('"1.0"', "1.0"),
    "json keys in any case": JSON_LINES.replace("answer", "Answer", 2),
}


@pytest.mark.parametrize("name", ["data.csv", "data.txt"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_rows_of_the_clean_file(form, name):
    assert rows_of(FORMS[form], name) == ROWS


@pytest.mark.parametrize(
    "form", ["crlf", "cr", "utf-16", "windows-1252", "json array", "indented json", "json numbers"]
)
def test_rows_do_not_depend_on_where_chunks_end(form, monkeypatch):
    monkeypatch.setattr(text, "_CHUNK", 32)
    assert rows_of(FORMS[form]) == ROWS
