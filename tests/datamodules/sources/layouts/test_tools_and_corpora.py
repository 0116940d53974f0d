"""What annotation tools export and corpora publish. All rows here are model-written."""

import codecs
import json
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from datamodules import DataError, TranslationDataModule
from tests.datamodules.sources.prepared import entities_of, prepared, rows_of, saved
from tests.support import Interrupt, exit_status, read_jsonl, refusal, run, task, with_callback

A = "The train to Oslo was late"
B = "The ferry to Lima was dirty"
OSLO = {"start": 13, "end": 17, "label": "LOC"}
IN_OSLO = [[("Oslo", "LOC")]]


def jsonl(*rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def prodigy(text, answer="accept", **fields):
    return {"text": text, **fields, "_input_hash": 1, "answer": answer}


def studio(text, /, **value):
    return {"data": {"text": text}, "annotations": [{"result": [{"from_name": "control", "value": value}]}]}


def reply(content, **fields):
    return {"role": "assistant", "content": content, **fields}


ASKED = {"role": "user", "content": "When?"}
CALL = {"function": {"name": "look"}}
BOOLQ = jsonl(
    {"question": "is it late", "title": "Trains", "answer": True, "passage": A},
    {"question": "is it clean", "title": "Ferries", "answer": False, "passage": B},
)
SAMPLES = {
    "GermEval": (
        "tagging",
        "#\thttp://example.org\t[2010-01-01]\n1\tDie\tO\tO\n2\tKölner\tB-ORG\tB-LOC\n3\tBank\tI-ORG\tO\n\n",
        [[("Kölner Bank", "ORG")]],
    ),
    "KLUE": (
        "tagging",
        "## 토큰, 레이블 구분자 : \\t\n## 컬럼명 : CHAR\tNE_TAG\n"
        "## id_0\t<서울 역:LC>에\n서\tB-LC\n울\tI-LC\n \tI-LC\n역\tI-LC\n에\tO\n\n",
        [[("서울 역", "LC")]],
    ),
    "CoNLL-2003": ("tagging", "To TO B-PP O\nOslo NNP B-NP B-LOC\n\nIt PRP B-NP O\n", [*IN_OSLO, []]),
    "comments": (
        "tagging",
        "# a note\n#begin document (a)\n#Oslo B-LOC\n# O\n# in between\nnow O\n\nGo O\n",
        [[("#Oslo", "LOC")], []],
    ),
    "CoNLL-U": (
        "tagging",
        "# meta::author = X\n#any note\n"
        "1\tDogs\tdog\tNOUN\t_\t_\t2\tnsubj\t_\t_\n2\tbark\tbark\tVERB\t_\t_\t0\troot\t_\t_\n\n",
        [[("Dogs", "NOUN"), ("bark", "VERB")]],
    ),
    "CLUENER": (
        "tagging",
        jsonl({"text": "他在北京见了王。", "label": {"address": {"北京": [[2, 3]]}, "name": {"王": [[6, 6]]}}}),
        [[("北京", "address"), ("王", "name")]],
    ),
    "a row for each word": ("tagging", "sentence_id,words,labels\n0,To,O\n0,Oslo,B-LOC\n1,Go,O\n", [*IN_OSLO, []]),
    "an id in the first row": (
        "tagging",
        "Sentence #,Word,POS,Tag\nSentence: 1,To,TO,O\n,Oslo,NNP,B-LOC\nSentence: 2,Go,VB,O\n",
        [*IN_OSLO, []],
    ),
    "spaCy's pairs": ("tagging", json.dumps([[A, {"entities": [[13, 17, "LOC"]]}]] * 2), IN_OSLO * 2),
    "Prodigy's spans": (
        "tagging",
        jsonl(
            prodigy(B, "reject", spans=[OSLO]),
            prodigy(
                A, spans=[OSLO, {"start": 0, "end": 3, "label": "LOC", "answer": "reject"}], tokens=[{"text": "The"}]
            ),
            prodigy(B),
        ),
        [*IN_OSLO, []],
    ),
    "Prodigy's choices": (
        "multi-label",
        jsonl(prodigy(A, accept=["a", "b"], options=[{"id": "a"}]), prodigy(B, "ignore"), prodigy(B, accept=[])),
        [(A, "a", "b"), (B,)],
    ),
    "Prodigy as a table": (
        "classification",
        f"text,label,answer,_input_hash\n{A},a,accept,1\n{A},b,reject,1\n{B},b,accept,2\n",
        [(A, "a"), (B, "b")],
    ),
    "Prodigy's texts": ("qna", jsonl(prodigy(A, target="x"), prodigy(B, "reject", target="y")), [(A, "x")]),
    "doccano's table": (
        "multi-label",
        f"id,text,label\n0,{A},C#\n1,{A},a#b\n2,{B},a\n",
        [(A, "C#"), (A, "a", "b"), (B, "a")],
    ),
    "hashes in names": ("multi-label", f"text,label\n{A},FOOD#PRICE\n{B},C#\n", [(A, "FOOD#PRICE"), (B, "C#")]),
    "Label Studio's JSON-MIN": (
        "multi-label",
        json.dumps([{"text": A, "label": "a"}, {"text": B, "label": {"choices": ["a", "b"]}}]),
        [(A, "a"), (B, "a", "b")],
    ),
    "Label Studio's table": (
        "multi-label",
        f"annotation_id,annotator,id,label,text\n1,1,1,a,{A}\n2,2,1,a,{A}\n"
        f'3,1,2,"{{""choices"": [""a"", ""b""]}}",{B}\n',
        [(A, "a"), (B, "a", "b")],
    ),
    "Label Studio's taxonomy": (
        "classification",
        json.dumps([studio(A, taxonomy=[["Land", "Rail"]]), studio(B, taxonomy=[["Sea"]])]),
        [(A, "Land / Rail"), (B, "Sea")],
    ),
    "Label Studio's typed text": ("qna", json.dumps([studio(A, text=["late"]) | {"type": "textarea"}]), [(A, "late")]),
    "booleans": (
        "multi-label",
        jsonl({"text": A, "labels": [True, False]}, {"text": B, "labels": [True, True]}),
        [(A, "0"), (B, "0", "1")],
    ),
    "two flags": (
        "multi-label",
        jsonl({"text": A, "labels": [1, 0]}, {"text": B, "labels": [0, 1]}),
        [(A, "0"), (B, "1")],
    ),
    "printed sets": (
        "multi-label",
        f"text,labels\n{A},set()\n{A},[np.str_('a')]\n{B},frozenset({{'b'}})\n{B},\"array(['a','b'],dtype=object)\"\n",
        [(A,), (A, "a"), (B, "b"), (B, "a", "b")],
    ),
    "one label or none": (
        "multi-label",
        jsonl({"text": A, "labels": ["a"]}, {"text": B, "labels": []}),
        [(A, "a"), (B,)],
    ),
    "TREC": (
        "classification",
        "NUM:date When did it leave , and why ?\nLOC:city Where is the café ?\n",
        [("When did it leave , and why ?", "NUM"), ("Where is the café ?", "LOC")],
    ),
    "STS-B": ("regression", f"{A},{B},0.5\n{B},{A},4.250\n", [(A, B, "0.5"), (B, A, "4.250")]),
    "STS-B as published": (
        "regression",
        f'main-news\theadlines\t2013\t0001\t0.500\t"{A}\t{B}\n'
        f"main-forum\tqa\t2016\t0002\t5.000\t{B}\t{A}\tnote\tnote\n",
        [(f'"{A}', B, "0.500"), (B, A, "5.000")],
    ),
    "named pairs": ("classification", f"sentence1,sentence2,label\n{A},{B},a\n{B},{A},b\n", [(A, B, "a"), (B, A, "b")]),
    "BoolQ as classes": ("classification", BOOLQ, [("is it late", A, "true"), ("is it clean", B, "false")]),
    "BoolQ": (
        "qna",
        BOOLQ,
        [(f"question: is it late context: {A}", "true"), (f"question: is it clean context: {B}", "false")],
    ),
    "a turn of weight 0": (
        "qna",
        jsonl({"messages": [ASKED, reply("Never.", weight=0), ASKED, reply("Noon.", weight=1)]}),
        [("user: When?\nassistant: Never.\nuser: When?", "Noon.")],
    ),
    "a tool call": (
        "qna",
        jsonl({"messages": [ASKED, reply(None, tool_calls=[CALL]), {"role": "tool", "content": "12"}, reply("Noon.")]}),
        [(f"user: When?\nassistant: {json.dumps([CALL])}\ntool: 12", "Noon.")],
    ),
    "Alpaca with a history": (
        "qna",
        jsonl(
            {"instruction": "When?", "input": "", "output": "Noon.", "system": "Be brief.", "history": [["Hi", "Yes?"]]}
        ),
        [("system: Be brief.\nuser: Hi\nassistant: Yes?\nuser: When?", "Noon.")],
    ),
    "an abstract's sentences": (
        "summarization",
        jsonl({"article": [A, B], "abstract": ["Late.", "Dirty."]}),
        [(f"{A} {B}", "Late. Dirty.")],
    ),
    "SciTLDR": (
        "summarization",
        jsonl({"source": [A, B], "target": ["Late.", "Dirty."]}),
        [(f"{A} {B}", "Late.", "Dirty.")],
    ),
}


def read(models, task_name, source, **options):
    data = prepared(models, task_name, source, **options)
    return entities_of(data) if task_name == "tagging" else rows_of(data)


def name_for(text):
    return "rows.jsonl" if text.startswith("{") else "rows.txt"


def other_savings(text):
    yield text.replace("\n", "\r\n").encode("utf-8-sig")
    yield text.rstrip("\n").replace("\n", "\r").encode()
    yield text.encode("utf-16")
    header, _, body = text.partition("\n")
    if "," in header and '"' not in text and ", " not in text:
        yield text.replace(",", ";").encode()
        yield text.replace(",", "\t").encode()
        if not header.startswith(A):
            yield f"{header.upper()}\n{body}".encode()


@pytest.mark.parametrize("name", SAMPLES)
def test_a_layout_is_read_as_it_is_meant_however_it_is_saved(models, name):
    task_name, text, expected = SAMPLES[name]
    path = saved(text, name_for(text))
    assert read(models, task_name, path) == expected
    for content in other_savings(text):
        Path(path).write_bytes(content)
        assert read(models, task_name, path) == expected, content


@pytest.mark.parametrize(
    ("task_name", "text", "message"),
    [
        ("tagging", "To O B-X\nOslo B-LOC O\n\n", "columns 1 and 2 both hold tags"),
        ("tagging", "word,tag\nTo,O\nOslo,B-LOC\n", "every training text is one word"),
        ("tagging", jsonl(prodigy(A, spans=[OSLO], _view_id="ner")), "confirms one suggestion"),
        (
            "multi-label",
            jsonl(*[{"text": A, "cats": {"a": 1.0, "b": 0.0, "c": 0.8}}] * 2),
            "'c' holds '0.8', not 0 or 1",
        ),
        ("multi-label", jsonl(*[{"text": A, "label": "a"}] * 300, {"text": B, "label": {"x": 1}}), "holds an object"),
        (
            "classification",
            f"annotation_id,annotator,id,label,text\n1,1,1,a,{A}\n2,2,1,b,{A}\n3,1,2,b,{B}\n",
            "disagree",
        ),
        ("classification", f"text,question,context,label\n{A},{B},{B},a\n", "--data.pair_column.*--data.input_column"),
        ("multi-label", f"text,labels\n{A},a b\n{A},a\n{B},b\n", "--data.label_separator"),
        ("qna", f"Frage,Absatz,Antwort\nWann?,{A},spät\nWie?,{B},nass\nWo?,{A},Oslo\n", "'Absatz' or 'Antwort'"),
        ("regression", f"text,price\n{A},3\n{B},4\nTotal,7\n", "line 4: the last row, 'Total', sums up the others"),
        ("qna", f"instruction,input,output\n{A},{B},x\n", "'instruction' seems to belong with 'input'"),
        ("summarization", jsonl({"article": [A, B], "summary": ["Late.", "Dirty."]}), "--data.join_targets true"),
    ],
)
def test_what_may_mean_two_things_stops_the_run(models, task_name, text, message):
    with pytest.raises(DataError, match=message):
        read(models, task_name, saved(text, name_for(text)))


def test_the_options_that_those_stops_name(models):
    summaries = saved([{"article": [A, B], "summary": ["Late.", "Dirty."]}])
    assert read(models, "summarization", summaries, join_targets=True)[0][1:] == ("Late. Dirty.",)
    assert read(models, "summarization", summaries, join_targets=False)[0][1:] == ("Late.", "Dirty.")
    assert read(models, "qna", saved(BOOLQ), input_column="question")[0] == ("is it late", "true")
    assert (
        read(models, "classification", saved(SAMPLES["TREC"][1], "a.label"), target_column="fine")[0][1] == "NUM:date"
    )


def test_rejected_rows_are_counted_and_still_get_a_prediction(models, capsys):
    rows = saved([prodigy(A, label="a"), prodigy(A, "reject", label="b"), prodigy(B, label="b")])
    run("fit", *task("classification", models, data__train=rows, data__val_fraction=0, trainer__max_steps=1))
    assert "train: left out 1 row(s) that were rejected or ignored." in capsys.readouterr().err
    run("predict", "--config=run/config.yaml", f"--data.predict={rows}")
    assert len(read_jsonl("run/predictions.jsonl")) == 3


def test_a_model_of_inferred_pairs_reads_pairs_later_and_one_of_single_texts_does_not(models, capsys):
    pairs = saved(SAMPLES["named pairs"][1], "pairs.csv")
    args = task("classification", models, data__train=pairs, data__val_fraction=0, trainer__max_steps=1)
    run("fit", *args)
    for rows in (pairs, saved(f"{A}\t{B}\n", "new.tsv")):
        run("predict", "--config=run/config.yaml", f"--data.predict={rows}")
        assert read_jsonl("run/predictions.jsonl")[0]["pair"] == B
    singles = saved(f"text,label\n{A},a\n{B},b\n", "singles.csv")
    assert "trained on pairs" in refusal(capsys, "predict", "--config=run/config.yaml", f"--data.predict={singles}")
    assert "trained on pairs" in refusal(
        capsys, "predict", "--config=run/config.yaml", f"--data.predict={saved(A, 'a.txt')}"
    )
    run("fit", *args, f"--data.train={singles}", "--run_dir=single")
    run("predict", "--config=single/config.yaml", f"--data.predict={pairs}")
    assert "pair" not in read_jsonl("single/predictions.jsonl")[0]


def test_a_run_whose_file_an_older_release_misread_answers_and_does_not_go_on(models, capsys, monkeypatch):
    args = task("qna", models, data__train=saved(BOOLQ), data__val_fraction=0)
    with monkeypatch.context() as older:
        older.setattr(
            "datamodules.input_format.reading", lambda as_text, *_: {"special_as_text": as_text, "input_template": None}
        )
        older.setattr("datamodules.sources.column_chooser.choose_passage", lambda *_: None)
        assert exit_status("fit", *args, "--data.cache_dir=older", with_callback(Interrupt, step=1)) == 143
    message = refusal(capsys, "fit", *args)
    assert "misread" in message
    run(*message.partition("run lit-text ")[2].partition(",")[0].split())
    run("fit", *args, "--model.pretrained=run-weights", "--run_dir=anew")
    run("predict", "--config=run/config.yaml", "--data.predict=rows.jsonl")
    assert read_jsonl("run/predictions.jsonl")[0]["input"] == "is it late"


@pytest.mark.parametrize(
    ("text", "check", "options"),
    [
        (f"text,label\n{A},-1\n{B},1\n{A} too,2\n", "datamodules.labels.class_checks._is_odd_minus_one", []),
        (
            f"text,label,answer\n{A},a,accept\n{B},b,reject\n",
            "datamodules.sources.layouts.prodigy.UnmarkedAnswers.recognised",
            ["--data.target_column=label"],
        ),
    ],
    ids=["minus one", "a column of answers"],
)
def test_a_run_that_began_before_a_stop_was_added_goes_on(models, monkeypatch, text, check, options):
    args = task("classification", models, data__train=saved(text, "rows.csv"), data__val_fraction=0)
    with monkeypatch.context() as older:
        older.setattr(check, lambda *_: None)
        assert exit_status("fit", *args, "--data.cache_dir=older", with_callback(Interrupt, step=1)) == 143
    run("fit", *args, *options)


def test_one_label_or_none_trains_and_answers(models):
    rows = saved(SAMPLES["one label or none"][1] * 5)
    run("fit", *task("multi-label", models, data__train=rows, data__test=rows, trainer__max_steps=1))
    assert list(read_jsonl("run/test_predictions.jsonl")[0]["probabilities"]) == ["a"]


def test_sets_in_a_frame_are_labels(models):
    frame = pd.DataFrame({"text": [A, B], "labels": [{"b", "a"}, set()]})
    assert read(models, "multi-label", frame) == [(A, "a", "b"), (B,)]


def test_a_workbook_gives_its_stored_numbers(models):
    workbook = openpyxl.Workbook()
    for row in [("text", "score"), (A, 3.49), (B, 1.125)]:
        workbook.active.append(row)
    workbook.active["B2"].number_format = "0"
    workbook.save("rows.xlsx")
    assert read(models, "regression", "rows.xlsx") == [(A, "3.49"), (B, "1.125")]


def test_a_tag_that_only_continues_a_known_entity_may_first_come_in_the_test(models):
    test = saved("New B-LOC\nYork I-LOC\n\n", "test.conll")
    data = prepared(models, "tagging", saved("To O\nOslo B-LOC\n\n", "train.conll"), test=test)
    assert data.labels.names == ["O", "B-LOC", "I-LOC"]


@pytest.mark.parametrize("task_name", ["qna", "summarization"])
def test_source_and_target_files_are_a_pair(models, task_name):
    for name, text in {"train.source": f"{A}\n{B}\n", "train.target": "late\ndirty\n"}.items():
        saved(text, f"corpus/{name}")
    assert (
        read(models, task_name, "corpus")
        == read(models, task_name, "corpus/train.source")
        == [(A, "late"), (B, "dirty")]
    )
    with pytest.raises(DataError, match=r"needs alone\.target beside it"):
        read(models, task_name, saved(A, "alone.source"))


@pytest.mark.parametrize("others", [["rows.jsonl"], ["rows.jsonl", "test.jsonl"]])
def test_a_devtest_is_never_trained_on_or_merged_unasked(models, others):
    for name in [*others, "devtest.jsonl"]:
        saved([{"question": name, "answer": "x"}], f"corpus/{name}")
    data = prepared(models, "qna", "corpus")
    assert rows_of(data) == [("rows.jsonl", "x")]
    assert [row.input for row in data.entries.read_rows("test")] == [(others[1:] or ["devtest.jsonl"])[0]]


@pytest.mark.parametrize("encoding", ["iso-8859-2", "utf-8"])
def test_tmx_keeps_its_breaks_and_its_declared_encoding_unless_it_is_unicode(encoding):
    segments = {"en": 'One<ph>&lt;br/&gt;</ph>two<ph type="lb"/> th<bpt>&lt;b&gt;</bpt>ree', "ro": "Ţara şi şcoala"}
    unit = "".join(f'<tuv xml:lang="{language}"><seg>{text}</seg></tuv>' for language, text in segments.items())
    text = f'<?xml version="1.0" encoding="iso-8859-2"?>\n<tmx><body><tu>{unit}</tu></body></tmx>'
    Path("rows.tmx").write_bytes(codecs.encode(text, encoding))
    assert rows_of(TranslationDataModule(train="rows.tmx")) == [("One two three", "Ţara şi şcoala")]
