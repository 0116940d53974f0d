"""From files of questions, passages and answers to the windows that are trained on."""

import json
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest

from datamodules import DataError, ExtractiveQADataModule, QnADataModule
from datamodules.batch import NO_ANSWER
from datamodules.encoding.text import TextEncoder
from lit_models import ExtractiveQA, T5QnA
from tests.datamodules.encoding.test_windows import text
from tests.support import write_csv

PASSAGE = "The river is cold. The sea is wide, and the river is long."
SECOND_RIVER = PASSAGE.rindex("river")
LIMIT = 32


def prepared(models, train, family="bert", **options):
    data = ExtractiveQADataModule(train=train, **{"val_fraction": 0} | options)
    data.prepare(ExtractiveQA(models[family]), "fit")
    return data


def places(data):
    return [row.cell and (row.cell.start, row.cell.end) for row in data.entries.read_rows("train")]


def row(answer, passage=PASSAGE, question="What is long?", **more):
    return {"question": question, "context": passage, "answer": answer, **more}


def taught(data, epoch=0):
    """Each training window, with the characters of the passage that it is taught to mark, or None."""
    examples = data.splits["train"].examples
    windows = examples.take(np.arange(len(examples)), epoch)
    assert examples.sizes(np.arange(len(examples)), epoch)[:, 0].tolist() == [len(each.input_ids) for each in windows]
    return [
        (
            each,
            None
            if each.label == NO_ANSWER
            else (each.token_spans[each.label[0], 0], each.token_spans[each.label[1], 1]),
        )
        for each in windows
    ]


def saved_as(layout):
    """Two questions: one whose answer is the second "river", and one without an answer."""
    answers = [[{"text": "river", "answer_start": SECOND_RIVER}, {"text": "the river", "answer_start": 40}], []]
    questions = [{"question": f"Which {n}?", "answers": each} for n, each in enumerate(answers)]
    if layout == "SQuAD 2":
        qas = [question | {"is_impossible": not question["answers"]} for question in questions]
        Path("rows.json").write_text(json.dumps({"data": [{"paragraphs": [{"context": PASSAGE, "qas": qas}]}]}))
        return "rows.json"
    rows = [question | {"context": PASSAGE} for question in questions]
    if layout == "objects":
        return rows
    if layout == "printed objects":
        pd.DataFrame(rows).to_csv("rows.csv")
        return "rows.csv"
    for each in rows:
        each["answers"] = {name: [answer[name] for answer in each["answers"]] for name in ("text", "answer_start")}
    dataset = datasets.Dataset.from_list(rows)
    if layout == "data set":
        return dataset
    path = f"rows.{layout}"
    {"csv": dataset.to_csv, "jsonl": dataset.to_json, "parquet": dataset.to_parquet}[layout](path)
    return path


@pytest.mark.parametrize("layout", ["SQuAD 2", "objects", "printed objects", "data set", "csv", "jsonl", "parquet"])
def test_each_layout_gives_its_offsets_all_its_answers_and_its_questions_without_one(models, layout):
    data = prepared(models, saved_as(layout))
    assert places(data) == [(SECOND_RIVER, SECOND_RIVER + 5), None]
    assert [each.targets for each in data.entries.read_rows("train")] == [("river", "the river"), ("",)]
    assert not data.splits["train"].summary.notes


def test_the_task_that_writes_answers_gets_no_column_of_offsets(models):
    data = QnADataModule(train=saved_as("SQuAD 2"), val_fraction=0)
    data.prepare(T5QnA(models["t5"]), "fit")
    assert data.read_settings.column_count == 5


@pytest.mark.parametrize(
    ("given", "start", "note"),
    [
        (row(" river ", answer_start=SECOND_RIVER - 1), SECOND_RIVER, None),
        (row(" river", answer_start=SECOND_RIVER), SECOND_RIVER, "misses"),
        (row("river", answer_start=f"{SECOND_RIVER + 3}.0"), SECOND_RIVER, "misses"),
        (row("river", "🙂🙂🙂 " + PASSAGE, answer_start=SECOND_RIVER + 7), SECOND_RIVER + 4, "misses"),
        (row("river", "The river is cold." + " " * 200 + "One river is long."), 222, "more than once"),
        (row("서울", "서울 " + "가" * 30 + " 서울에", answer_start=35), 34, "misses"),
        (row("SEA  is"), PASSAGE.index("sea"), None),
        (row("café", "a cafe\u0301"), 2, None),
        (row("art", "The party has art."), 14, None),
        (row("km", "It is 5km long."), 7, "inside a longer word"),
        (row("(1999)", "A film (1999)."), 7, None),
    ],
)
def test_an_answer_is_found_where_that_is_plain_and_the_user_is_told(models, given, start, note):
    data = prepared(models, [given])
    assert places(data)[0][0] == start
    notes = [warning for warning in data.warnings if warning.startswith("train: 1 answer(s)")]
    assert [note in each for each in notes] == [True] * (note is not None)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ((PASSAGE, "lake", ""), "the answer 'lake' is not in its passage"),
        ((PASSAGE, "river", 25), "is not at its offset 25, and may be that at 44 or that at 4"),
        ((PASSAGE, "sea", "soon"), "'soon' is no whole number"),
        ((PASSAGE, "", ""), "the answer is empty .*--data.no_answer"),
        (("", "sea", ""), "the pair is empty"),
    ],
)
def test_a_row_whose_answer_has_no_place_is_a_bad_row(models, cells, message):
    write_csv("rows.csv", [("question", "passage", "answer", "start"), ("What?", PASSAGE, "sea", ""), ("Why?", *cells)])
    with pytest.raises(DataError, match=f"rows.csv, line 3: .*{message}"):
        prepared(models, "rows.csv")
    assert places(prepared(models, "rows.csv", skip_bad_rows=True)) == [(23, 26)]


def test_the_user_names_the_answers_that_mean_none(models):
    rows = [row("sea"), row("Unknown"), row(""), row("", answer_start=-1)]
    assert places(prepared(models, rows, no_answer=["unknown", None])) == [(23, 26), None, None, None]


def test_a_kept_column_of_offsets_stays_apart_from_the_predicted_ones(models):
    data = ExtractiveQADataModule(predict=[row("sea", start=23, id="a")], keep_columns=["id", "start"])
    data.prepare(ExtractiveQA(models["bert"]), "predict")
    (example,) = data.splits["predict"].examples.take(np.arange(1), epoch=0)
    assert (example.kept, example.references) == ({"id": "a", "kept_start": 23}, ["sea"])


def test_questions_without_passages_are_refused(models):
    Path("questions.txt").write_text("What is long?\n")
    data = ExtractiveQADataModule(predict="questions.txt")
    with pytest.raises(DataError, match=r"--data\.pair_column"):
        data.prepare(ExtractiveQA(models["bert"]), "predict")


@pytest.mark.parametrize(("column", "size"), [(None, 2), ("title", 4)])
def test_the_questions_of_a_passage_or_of_a_title_are_held_out_together(models, column, size):
    rows = [row("sea", f"{PASSAGE} {n // 2}", f"What {n}?", title=f"t{n // 4}") for n in range(40)]
    data = prepared(models, rows, val_fraction=0.3, group_column=column)
    held_out = data.splits["val"].examples
    numbers = {int(each.text[5:-1]) for each in held_out.take(np.arange(len(held_out)), 0)}
    assert 0 < len(numbers) == size * len({number // size for number in numbers}) < 40


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_a_window_is_taught_only_an_answer_that_it_holds_whole(models, family):
    passage = "🙂 e\u0301 " + text(120, seed=1)
    words = passage.split(" ")
    for first in range(2, 115, 8):
        start = len(" ".join(words[:first])) + 1
        answer = " ".join(words[first : first + 4])
        end = start + len(answer)
        data = prepared(
            models, [row(answer, passage, answer_start=start)], family, max_input_length=40, other_windows=99
        )
        windows = taught(data)
        assert {place for _, place in windows} == {(start, end), None}
        for window, place in windows:
            has_some = ((window.token_spans[:, 1] > start) & (window.token_spans[:, 0] < end)).any()
            assert has_some == (place is not None) and len(window.input_ids) <= 40


def test_an_epoch_takes_as_many_windows_of_a_long_passage_as_of_a_short_one_and_draws_them_anew(models):
    def drawn(words, epoch, seed=0):
        rows = [row("zebra", f"zebra {text(words, seed=2)}"), row([], text(words, seed=3))]
        data = prepared(models, rows, max_input_length=LIMIT, seed=seed)
        return [(window.input_ids.tolist(), place) for window, place in taught(data, epoch)]

    assert [place for _, place in drawn(100, 0)] == [place for _, place in drawn(9000, 0)] == [(0, 5), *[None] * 5]
    assert len({str(ids) for ids, _ in drawn(100, 0)}) == 6
    assert drawn(9000, 1) != drawn(9000, 0) == drawn(9000, 0) != drawn(9000, 0, seed=1)


def test_a_row_whose_answer_no_window_can_hold_is_left_out_and_counted(models):
    passage = f"zebra {text(90, seed=2)} yak"
    rows = [row("zebra", passage), row("yak", passage), row(passage, passage)]
    data = prepared(models, rows, max_input_length=LIMIT)
    assert "left out 1 of 3 rows. They have an answer that is longer than a window" in " ".join(data.warnings)
    data = prepared(models, rows, max_input_length=LIMIT, long_inputs="truncate")
    assert [place for _, place in taught(data)] == [(0, 5)]
    assert "left out 2 of 3 rows. They have their answer where the passage is truncated" in " ".join(data.warnings)
    with pytest.raises(DataError, match="No row is left"):
        prepared(models, rows[1:], max_input_length=LIMIT, long_inputs="truncate")


def test_a_passage_is_tokenised_and_stored_once_for_all_its_questions(models, monkeypatch):
    tokenised = []
    tokenise = TextEncoder.pieces_with_spans
    monkeypatch.setattr(TextEncoder, "pieces_with_spans", lambda *args: tokenised.append(args[1]) or tokenise(*args))
    passage = f"{text(9000, seed=4)} zebra"
    data = prepared(models, [row("zebra", passage, f"What {n}?") for n in range(30)])
    assert len(tokenised) > 1 and "".join(tokenised) == passage
    assert data.splits["train"].stored[0].path.stat().st_size < 8 * len(passage)
    assert {place for _, place in taught(data)} == {(len(passage) - 5, len(passage)), None}


def test_another_offset_is_another_fingerprint(models):
    splits = [prepared(models, [row("river", answer_start=start)]).splits["train"] for start in (4, SECOND_RIVER)]
    assert splits[0].summary.fingerprint != splits[1].summary.fingerprint
