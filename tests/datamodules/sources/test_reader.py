import csv
import json
from pathlib import Path

import pytest

from datamodules import ClassificationDataModule, DataError, SpanCorruptionDataModule
from tests.datamodules.sources.reading import read, rows_of


def test_options_override_what_is_inferred():
    assert rows_of("question:answer\nЧто?:Это\n".encode("koi8-r"), encoding="koi8-r", delimiter=":") == [
        ("Что?", "Это")
    ]
    assert rows_of("a,b,c\nd,e,f\n", header=False, input_column=2, target_column=0) == [("c", "a"), ("f", "d")]
    assert rows_of("2019,2020\nd,e\n", header=True, input_column=2020, target_column=2019) == [("e", "d")]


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


def test_shards_may_order_their_columns_differently():
    Path("a.csv").write_text("nr,frage,antwort\n1,Wer ist das?,Ich\n")
    Path("b.csv").write_text("antwort;nr;frage\nDu;2;Wer war das?\n")
    assert rows_of(name=["a.csv", "b.csv"]) == [("Wer ist das?", "Ich"), ("Wer war das?", "Du")]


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
