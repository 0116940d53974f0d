import bz2
import csv
import gzip
import http.server
import io
import json
import lzma
import threading
from pathlib import Path

import datasets
import fsspec
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from datamodules import ClassificationDataModule, DataError, QnADataModule, SpanCorruptionDataModule
from datamodules.sources import text
from datamodules.sources.delimited import Dialect, split_rows
from datamodules.sources.text import MAX_CELL, MAX_ROW
from tests.support import slow

HEADER = ("question", "answer")
ROWS = [
    ("Where is the café, please?", "NA"),
    ('Who said "never"; and why?', "007"),
    ("What is one\nand a half of two?", "1.0"),
    ("Is there nothing | at all?", "null"),
]


def table(rows=(HEADER, *ROWS), **dialect):
    file = io.StringIO(newline="")
    csv.writer(file, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return file.getvalue()


def read(content=None, name="data.csv", module=QnADataModule, split="train", **options):
    """The rows as (input, target, ...), and the reader's account."""
    if content is not None:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    data = module(**{split: name}, **options)
    reader = data.reader(split)
    records = [record for shards in data.shard_groups(split) for record in reader.records(shards)]
    return [(record.input, *record.targets) for record in records], reader.account


def rows_of(*args, **options):
    return read(*args, **options)[0]


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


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


CELLS = st.text("abc XYZ019é€,;|\t\"'\n\u2028\\", min_size=1, max_size=12).map(lambda cell: f"x{cell}")


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(
    rows=st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=8),
    delimiter=st.sampled_from(",;|\t"),
    ending=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    title=st.sampled_from(["", "My export\n", "\n\n"]),
    swapped=st.booleans(),
    compress=st.sampled_from([bytes, gzip.compress, zstd]),
)
def test_random_tables_in_random_dialects_read_back(
    rows, delimiter, ending, quoting, encoding, title, swapped, compress
):
    # With tabs, such a cell can look exactly like whole rows, and is then read as those.
    assume(delimiter != "\t" or not any("\t" in "".join(row) and "\n" in "".join(row) for row in rows))
    written = [row[::-1] if swapped else row for row in (HEADER, *rows)]
    content = title + table(written, delimiter=delimiter, lineterminator=ending, quoting=quoting)
    assert rows_of(compress(content.encode(encoding))) == rows


def test_typed_formats_give_text():
    columns = {"question": [row[0] for row in ROWS], "answer": [7, 8, 9, 10], "score": [1.0] * 4}
    pq.write_table(pa.table(columns), "parquet.bin")
    with pa.ipc.new_file("file.arrow", pa.table(columns).schema) as writer:
        writer.write_table(pa.table(columns))
    datasets.Dataset.from_dict(columns).save_to_disk("saved")
    for name in ("parquet.bin", "file.arrow", "saved", "saved/data-00000-of-00001.arrow"):
        assert rows_of(name=name) == [(row[0], str(n)) for n, row in enumerate(ROWS, 7)]
    assert rows_of(name="parquet.bin", target_column="score")[0][1] == "1.0"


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


def test_a_data_set_by_name_config_and_split_keeps_its_class_names():
    features = datasets.Features({"text": datasets.Value("string"), "label": datasets.ClassLabel(names=["pos", "neg"])})
    for split, labels in (("train", [1, 0]), ("validation", [0])):
        Path("set/small").mkdir(parents=True, exist_ok=True)
        datasets.Dataset.from_dict({"text": [split] * len(labels), "label": labels}, features).to_parquet(
            f"set/small/{split}.parquet"
        )
    files = "".join(f"  - split: {split}\n    path: small/{split}.parquet\n" for split in ("train", "validation"))
    Path("set/README.md").write_text(f"---\nconfigs:\n- config_name: small\n  data_files:\n{files}---\n")
    rows, account = read(name="hf:set,config=small", module=ClassificationDataModule)
    assert (rows, account.class_names) == ([("train", "neg"), ("train", "pos")], ["pos", "neg"])
    assert rows_of(name="hf:set,config=small,split=validation", module=ClassificationDataModule) == [
        ("validation", "pos")
    ]
    assert rows_of(name="set/small/train.parquet", module=ClassificationDataModule) == rows
    with pytest.raises(DataError, match="cannot be loaded"):
        read(name="hf:set,config=large")


def test_unicode_line_separators_stay_inside_their_row():
    rows = [("one\u2028two", "a\u2029b"), ("three\r\nfour", "c\x85d"), ("five\x0bsix", "e\x0cf")]
    assert rows_of(table([HEADER, *rows], lineterminator="\r\n").encode("utf-8-sig")) == rows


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


def test_a_guessed_encoding_is_announced_however_late_it_shows():
    content = table([HEADER, *[("plain " * 100, "x")] * 1000, ("café", "€")]).encode("cp1252")
    rows, account = read(content)
    assert rows[-1] == ("café", "€")
    assert "windows-1252" in account.warnings[0]
    assert not read(content, encoding="cp1252")[1].warnings


def test_options_override_what_is_inferred():
    assert rows_of("question:answer\nЧто?:Это\n".encode("koi8-r"), encoding="koi8-r", delimiter=":") == [
        ("Что?", "Это")
    ]
    assert rows_of("a,b,c\nd,e,f\n", header=False, input_column=2, target_column=0) == [("c", "a"), ("f", "d")]
    assert rows_of("2019,2020\nd,e\n", header=True, input_column=2020, target_column=2019) == [("e", "d")]


def test_a_first_row_that_looks_like_a_header_is_kept_when_it_is_data():
    rows = [("hello", "question"), ("Is it raining in the north?", "question"), ("It is raining here.", "text")]
    assert rows_of(table(rows), module=ClassificationDataModule) == rows


def test_a_word_above_numeric_answers_is_no_header():
    rows = [("Capital of France", "Paris"), ("Two plus two", "4"), ("Year of the moon landing", "1969")]
    assert rows_of(table(rows)) == rows


def test_choosing_among_more_columns_by_position_is_announced():
    assert "'notiz'" in read('[{"frage": "Wer ist das?", "antwort": "Ich", "notiz": "alt"}]')[1].warnings[0]


def test_a_list_of_answers_is_kept_whole():
    content = json.dumps(
        [{"qId": "1", "answers": ["a", "b"], "qText": "q"}, {"qId": "2", "answers": "c", "qText": "r"}]
    )
    assert rows_of(content, "data.json") == [("q", "a", "b"), ("r", "c")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("cat,pisica\ndog,caine\nsun,soare\n", "--data.header"),
        ("question,query,answer\na,b,c\n", "'question' or 'query'.*--data.input_column"),
        ("question,first,second\na,b,c\n", "'first' or 'second'.*--data.target_column"),
        ("question,answer,answer\na,b,c\n", "--data.target_column"),
        ("Is it so?,x;y\nIs it not?,z;w\n", "--data.delimiter"),
        (
            "ham\tSee you at ten.\nspam\tWin a prize now!\nham\tOn my way home.\nham\tCall me back.\n",
            "like a label",
        ),
        ("1,Good film really.\n0,Bad film really.\n", "like a label"),
        ("17\tLet us go.\t51\tHai sa mergem.\n18\tI am here.\t52\tSunt aici.\n", "column 2 or column 3"),
        ("source,headline,target\nwire,Stocks fall on fears,a\nwire,Team wins the cup,b\n", "'headline' like text"),
        ("how are you,answer\nopen the door,command\n", "--data.header"),
        ("good film,pos\nquestion,answer\nfine film,pos\n", "rows above it look like data"),
        ('{"Who?": "Me", "Where?": "Here"}', "one JSON object"),
        ("Only one column here.\nAnd here as well.\n", "no column for the target"),
        ("question,answer\nЧто это такое?,Это кошка\n".encode("cp1251"), "line 2.*--data.encoding"),
        ("question,answer\ncafé,a\n".encode() + b"caf\xe9,b\n", "line [23].*--data.encoding"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not"),
        (b"\xd0\xcf\x11\xe0" + bytes(50), "old Excel"),
        (b"PAR1\x15\x04 cut off", "damaged"),
        (b"PK\x03\x04 cut off", "damaged"),
        ('[\n{"question": "a", "answer": "b"},\n{"question": "c" "answer": "d"}]', "line 3: broken JSON"),
        ('[\n{"question": "a", "answer": "b"}\n', "line 3: broken JSON"),
    ],
    ids=range(21),
)
def test_what_is_ambiguous_or_unreadable_stops_with_the_way_out(content, message):
    with pytest.raises(DataError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("one,two,three", "3 cell"),
        ("one", "1 cell"),
        (" ,two", "input is empty"),
        ("one,", "target is empty"),
        ('"one,two', "quote"),
        ('"one" and,two', "closing quote"),
        ("question,answer", "header is repeated"),
        ('{"question": "one", "answer": ', "broken JSON"),
        ('{"question": "one"}', "target is empty"),
        ('{"question": "one", "answer": [["a"]]}', "list"),
        ('{"question": "\\ud800", "answer": "two"}', "surrogate"),
        ('{"question": ' + "[" * 100_000, "nested"),
        ('{"a": ' * 40 + "1" + "}" * 40, "nested"),
    ],
    ids=range(13),
)
def test_a_bad_row_is_an_error_with_its_line_or_is_skipped_and_counted(line, fault):
    good = '{"question": "q", "answer": "a"}\n' if line.startswith("{") else "q,a\n"
    content = ("\n" if line.startswith("{") else "question,answer\n") + good + line + "\n" + good * 2
    with pytest.raises(DataError, match=f"data.csv, line 3: .*{fault}.*skip_bad_rows"):
        read(content)
    rows, account = read(content, skip_bad_rows=True)
    assert (rows, account.skipped) == ([("q", "a")] * 3, 1)


@pytest.mark.parametrize("compress", [gzip.compress, *map(slow, (bz2.compress, lzma.compress, zstd))])
def test_a_cut_off_archive_is_an_error(compress):
    rows = [(f"question {n * 7919 % 100_003}", str(n)) for n in range(100_000)]
    cut = compress(table([HEADER, *rows]).encode())[:-200]
    with pytest.raises(DataError, match=r"data.csv, line \d+: the file is cut off"):
        read(cut)
    kept, account = read(cut, skip_bad_rows=True)
    assert kept == rows[: len(kept)] != []
    assert "left out" in account.warnings[0]


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, zstd])
def test_a_damaged_archive_is_an_error(compress):
    packed = compress(table([HEADER, *((f"Question {n}?", n) for n in range(500))]).encode())
    with pytest.raises(DataError):
        read(packed[:40] + b"\xff" * 20 + packed[60:])


def test_the_rows_before_the_break_of_a_small_archive_can_be_kept():
    lines = "".join(json.dumps({"question": f"Question {n}?", "answer": n}) + "\n" for n in range(1000))
    rows, account = read(gzip.compress(lines.encode())[:-500], name="data.jsonl.gz", skip_bad_rows=True)
    assert 500 < len(rows) < 1000 and rows[0] == ("Question 0?", "0") and account.skipped


@pytest.mark.slow
def test_a_cell_may_reach_the_limit_and_not_pass_it():
    assert len(rows_of(f'question,answer\n"{"x" * MAX_CELL}",a\n')[0][0]) == MAX_CELL
    with pytest.raises(DataError, match=r"line 2.*16 million"):
        read(f"question,answer\n{'x' * (MAX_CELL + 1)},a\n")


@pytest.mark.parametrize(
    ("opening", "filling"),
    [(b"", b"x"), slow(b'[{"question": "', b"x"), slow(b'[{"question": "a", "answer": "b"},', b" ")],
)
def test_an_endless_line_is_refused_long_before_its_end(opening, filling, monkeypatch):
    sizes, original = [], text.TextFile._check
    monkeypatch.setattr(
        text.TextFile, "_check", lambda file, part, line: sizes.append(len(part)) or original(file, part, line)
    )
    with pytest.raises(DataError, match="32 million"):
        read(gzip.compress(opening) + gzip.compress(filling * 2**24) * 600)
    assert sum(sizes) < 4 * MAX_ROW


@pytest.mark.parametrize(
    ("name", "content", "inputs"),
    [
        ("a.txt", "One, two?\n\nThree, four?\n", ["One, two?", "", "Three, four?"]),
        ("a.csv", 'question\nOne, two?\n""\n"Three, four?"\n', ["One, two?", "", "Three, four?"]),
        ("a.csv", "One, two?\nThree, four?\n", ["One, two?", "Three, four?"]),
        ("a.csv", "id,question\n1,One?\n2,\n3,Three?\n", ["One?", "", "Three?"]),
        ("a.txt", "One?\tyes\nTwo?\tno\n", ["One?", "Two?"]),
        ("a.txt", "question\nOne?\nTwo?\n", ["One?", "Two?"]),
        ("a.csv", 'Hello\n"Hamlet" is by whom?\nWho is it by?\n', ["Hello", '"Hamlet" is by whom?', "Who is it by?"]),
        ("a.jsonl", '{"id": 1, "question": "One?"}\n{"id": null, "question": null}\n', ["One?", ""]),
        ("a.json", '["One?", "", "Three?"]', ["One?", "", "Three?"]),
        ("a.jsonl", '{"question": "One?"}\n{"question": ""}\n{"question": null}\n', ["One?", "", ""]),
    ],
    ids=range(10),
)
def test_prediction_needs_no_target_and_keeps_empty_inputs(name, content, inputs):
    assert [row[0] for row in rows_of(content, name, split="predict")] == inputs


def test_prose_is_not_taken_for_a_table_or_for_json():
    lines = ['[1] "Quoted, at the start', "text, and more", "a\tb, c", "{braces}, too"]
    assert rows_of("\n\n".join(lines), "corpus.raw", SpanCorruptionDataModule) == [(line,) for line in lines]


def test_a_folder_keeps_its_splits_apart_and_its_shards_in_order():
    for name in ("train-10.csv", "train-2.csv", "dev.csv", "test/part.csv", "README.md", ".hidden.csv", "extra.csv"):
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Path("data", name).write_text(table([HEADER, (name, "x")]))
    for source in ("data", "data/**/*.csv"):
        sources = QnADataModule(train=source).sources
        names = {split: [shard.name for shard in sources.shards(split)[0]] for split in ("train", "val", "test")}
        assert names == {
            "train": ["data/train-2.csv", "data/train-10.csv"],
            "val": ["data/dev.csv"],
            "test": ["data/test/part.csv"],
        }
        assert "extra.csv" in sources.notes("train")[0]


def test_shards_may_order_their_columns_differently():
    Path("a.csv").write_text("nr,frage,antwort\n1,Wer ist das?,Ich\n")
    Path("b.csv").write_text("antwort;nr;frage\nDu;2;Wer war das?\n")
    assert rows_of(name=["a.csv", "b.csv"]) == [("Wer ist das?", "Ich"), ("Wer war das?", "Du")]


def test_a_shard_without_a_header_is_read_like_the_one_before():
    Path("a.csv").write_text("answer,stars,question\nParis,5,Where is it?\n")
    Path("b.csv").write_text("Rome,1,And the other one?\n")
    assert rows_of(name=["a.csv", "b.csv"]) == [("Where is it?", "Paris"), ("And the other one?", "Rome")]


def test_one_json_document_is_a_record_whatever_lists_it_holds():
    content = json.dumps({"title": "T", "text": "The body.", "authors": [{"name": "One"}, {"name": "Two"}]})
    assert rows_of(content, "a.json", SpanCorruptionDataModule) == [("The body.",)]


def test_a_surveys_header_does_not_become_a_class():
    rows = [(f"It was thing {n} ok", str(n % 3)) for n in range(9)]
    assert rows_of(table([("What did you think?", "Rating (1-5)"), *rows]), module=ClassificationDataModule) == rows


def test_half_of_a_sentence_pair_is_not_left_out_in_silence():
    account = read("premise,hypothesis,label\nOne.,Two.,a\n", module=ClassificationDataModule)[1]
    assert "--data.pair_column" in account.warnings[0]


@pytest.mark.parametrize(
    "names", [("TrainData.csv", "TestData.csv"), ("trainset.csv", "testset.csv"), ("corpus.csv", "newstest2016.csv")]
)
def test_splits_under_longer_names_are_not_merged(names):
    Path("data").mkdir()
    for name in names:
        Path("data", name).write_text(table())
    sources = QnADataModule(train="data").sources
    assert [[shard.name for shard in sources.shards(split)[0]] for split in ("train", "test")] == [
        [f"data/{name}"] for name in names
    ]


def test_a_remote_file_is_fetched_once_and_again_when_it_changes(monkeypatch):
    files, fetched = fsspec.filesystem("memory"), []
    original = type(files).get_file
    monkeypatch.setattr(type(files), "get_file", lambda self, *args: fetched.append(args[0]) or original(self, *args))
    files.pipe("/bucket/train.csv.gz", gzip.compress(table().encode()))
    for source in ("memory://bucket/train.csv.gz", "memory://bucket", "memory://bucket/*.gz"):
        assert rows_of(name=source, cache_dir="cache") == ROWS
    assert len(fetched) == 1
    files.pipe("/bucket/train.csv.gz", gzip.compress(table([HEADER, ROWS[0]]).encode()))
    assert rows_of(name="memory://bucket", cache_dir="cache") == ROWS[:1]


def test_a_signed_link_is_fetched_once_and_its_key_is_never_shown():
    fetched = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            fetched.append(self.command)

        def end_headers(self):
            if "tagged" in self.path:
                self.send_header("ETag", '"1"')
            super().end_headers()

    Path("served.csv").write_text(table())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        root = f"http://127.0.0.1:{server.server_port}"
        for query in ("tagged&key=secret1", "tagged&key=secret2", "key=secret1", "key=secret1", "key=secret2"):
            rows, account = read(name=f"{root}/served.csv?{query}", cache_dir="cache")
            assert rows == ROWS
            assert "secret" not in account.files[0]
        assert fetched.count("GET") == 3  # Without an ETag, the key may be what chooses the file.
        with pytest.raises(DataError, match=r"absent\.csv cannot be read: no such file"):
            read(name=f"{root}/absent.csv?key=secret")
        server.shutdown()


@pytest.mark.real_data
def test_csv_spectrum(real_data):
    cases = [path for path in (real_data / "csv_spectrum/csvs").iterdir() if path.stem != "location_coordinates"]
    assert len(cases) == 11
    for path in cases:
        header, *rows = (row.cells for row in split_rows(text.TextFile(path, path.name).lines(), Dialect(",")))
        expected = json.loads((real_data / "csv_spectrum/json" / f"{path.stem}.json").read_text())
        assert [dict(zip(header, row, strict=True)) for row in rows] == expected, path.name


@pytest.mark.real_data
def test_the_public_data_sets_read_as_their_own_formats_say(real_data):
    questions = json.loads((path := real_data / "webquestions/trainmodel.json").read_text())
    assert rows_of(name=path) == [(each["qText"], *each["answers"]) for each in questions]
    with (path := real_data / "banking77/train.csv").open(newline="") as file:
        assert rows_of(name=path, module=ClassificationDataModule) == list(map(tuple, csv.reader(file)))[1:]
    lines = (path := real_data / "wikitext2_raw/wiki.test.raw").read_text().split("\n")
    assert rows_of(name=path, module=SpanCorruptionDataModule) == [(line,) for line in lines if line.strip()]
    lines = (path := real_data / "tatoeba_en_ro/ron.txt").read_text().strip().split("\n")
    assert rows_of(name=path, input_column=0, target_column=1) == [tuple(line.split("\t")[:2]) for line in lines]
