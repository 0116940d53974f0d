"""The layouts of the tasks that write a text."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers as hf

from datamodules import DataError, QnADataModule, TranslationDataModule
from datamodules.encoding.text import TextEncoder
from lit_models import T5QnA
from lit_models.metrics import answer_scores
from tests.support import Interrupt, assert_same_run, exit_status, run, task, trainer, with_callback


def read(content, name="rows.json", split="train", cls=QnADataModule, **options):
    if name.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(content), name)
    else:
        Path(name).write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
    data = cls(**{split: name}, **options)
    (shards,), reader = data.shard_groups(split), data.reader(split)
    found = [(record.input, *record.targets) for record in data.records(split, shards, reader)]
    assert reader.account.warnings == []
    return found


def squad(*questions):
    article = {"title": "Of the old kettle", "paragraphs": [{"context": "It is in the shed.", "qas": list(questions)}]}
    return {"version": "v2.0", "data": [article, article], "note": "after"}


ANSWERED = {"id": "a", "question": "Where?", "answers": [{"text": text} for text in ("shed", "the shed", "shed")]}
UNANSWERABLE = {
    "id": "b",
    "question": "Why?",
    "answers": [],
    "plausible_answers": [{"text": "x"}],
    "is_impossible": True,
}


def test_squad_has_its_passage_unless_the_user_says_otherwise():
    expected = [(f"question: {asked} context: It is in the shed.",) for asked in ("Where?", "Why?")]
    assert read(squad(ANSWERED, UNANSWERABLE)) == [(*expected[0], "shed", "the shed"), (*expected[1], "")] * 2
    assert read(squad(ANSWERED), input_template="{context} {question}")[0][0] == "It is in the shed. Where?"
    assert read(squad({"question": "Where?"}), split="predict") == expected[:1] * 2
    with pytest.raises(DataError, match="line 4: the target is empty"):
        read(squad({"question": "Where?", "answers": []}))
    with pytest.raises(DataError, match="line 4: the article that begins here lacks 'question'"):
        read(squad({"id": "c"}))


def test_squad_is_streamed_past_the_limit_for_one_value(monkeypatch):
    monkeypatch.setattr("datamodules.sources.json_values.MAX_ROW", 2**16)
    content = squad(ANSWERED)
    assert len(read(json.dumps(content | {"data": content["data"] * 1500}))) == 3000


def test_no_answer_is_scored_as_in_squad_2():
    assert [answer_scores(text, [""]) for text in ("", "the .", "shed")] == [(1, 1), (1, 1), (0, 0)]
    assert answer_scores("", ["shed"]) == (0, 0)


def test_the_template_of_a_layout_goes_into_the_model(models):
    Path("rows.json").write_text(json.dumps(squad(ANSWERED, UNANSWERABLE)))
    Path("flat.csv").write_text("context,question,answer\nA shed.,Where?,shed\n")
    module, data = T5QnA(models["t5"], max_new_tokens=2), QnADataModule(train="rows.json", val="flat.csv")
    trainer(max_steps=1).fit(module, data)
    assert next(iter(data.val_dataloader())).examples[0].text == "question: Where? context: A shed."
    assert module.predict_texts([{"question": "Who?", "context": "I."}])[0]["input"] == "question: Who? context: I."


@pytest.mark.parametrize("name", ["rows.json", "rows.parquet"])
def test_triviaqa_keeps_its_aliases(name):
    rows = [{"Question": "Where?", "QuestionId": "1", "Answer": {"Value": "Shed", "Aliases": ["Hut", "Shed"]}}]
    assert read({"Data": rows, "Version": 1} if "json" in name else rows, name) == [("Where?", "Shed", "Hut")]


ALPACA = [
    {"instruction": "Shout.", "input": "hi", "output": "HI"},
    {"instruction": "Greet.", "input": "", "output": "Hi"},
]


@pytest.mark.parametrize("name", ["rows.json", "rows.parquet"])
def test_alpaca_is_joined(name):
    expected = [("Shout.\n\nhi", "HI"), ("Greet.", "Hi")]
    assert read(ALPACA, name) == read([row | {"text": "A whole prompt, as ever."} for row in ALPACA], name) == expected
    assert read(ALPACA, name, input_template="{input}|{instruction}")[1] == ("|Greet.", "Hi")


def test_a_run_from_before_these_layouts_continues_on_the_rows_that_it_had(models, monkeypatch):
    Path("rows.json").write_text(json.dumps([ALPACA[0] | {"input": f"day {n}"} for n in range(8)]))
    args = task("qna", models, data__train="rows.json", data__val_fraction=0)
    with monkeypatch.context() as older:
        older.setattr("datamodules.input_format.reading", lambda as_text, *_: {"special_as_text": as_text})
        older.setattr("datamodules.sources.formats._with_record_layout", lambda table, roles: table)
        run("fit", *args, "--run_dir=unbroken", "--data.cache_dir=older")
        assert exit_status("fit", *args, "--data.cache_dir=older", with_callback(Interrupt, step=1)) == 143
    assert exit_status("fit", *args, with_callback(Interrupt, step=3)) == 143
    run("fit", *args)
    assert_same_run("run", "unbroken")
    assert "input_template" not in torch.load("run/checkpoints/last.ckpt")["lit_text"]["input_format"]


def chat(*turns):
    return [{"role": role, "content": content} for role, content in turns]


TURNS = [("system", "Be brief."), ("user", "Where?"), ("assistant", "Shed."), ("user", "Why?"), ("assistant", "Rain.")]
PAIRS = [
    ("system: Be brief.\nuser: Where?", "Shed."),
    ("system: Be brief.\nuser: Where?\nassistant: Shed.\nuser: Why?", "Rain."),
]


@pytest.mark.parametrize("name", ["rows.json", "rows.parquet"])
def test_each_turn_of_the_assistant_is_a_target(name):
    beside = {"id": "7", "prompt": "Where is it kept?", "source": "web"}
    assert read([{"messages": chat(*TURNS)} | beside], name) == PAIRS
    typed = chat(*((role, [{"type": "text", "text": text}]) for role, text in TURNS))
    assert read([{"messages": typed}], name) == PAIRS
    senders = {"user": "human", "assistant": "gpt"}
    turns = [{"from": senders[role], "value": text} for role, text in TURNS[1:]]
    assert read([{"system": "Be brief.", "conversations": turns}], name) == PAIRS
    assert read([{"messages": chat(*TURNS[1:3])}], name) == [("Where?", "Shed.")]
    rows = [{"messages": chat(*TURNS)}, {"messages": chat(*TURNS[:4])}]
    assert read(rows, name, "predict") == [PAIRS[1], PAIRS[1][:1]]


@pytest.mark.parametrize(
    ("turns", "words"),
    [
        ([("user", [{"type": "image_url"}]), TURNS[2]], "line 2: a message has a part of the type 'image_url'"),
        (TURNS[:2], "line 2: the assistant answers nothing"),
        ([], "line 2: it has no list of messages"),
    ],
)
def test_a_bad_conversation_gets_its_line(turns, words):
    with pytest.raises(DataError, match=words):
        read("".join(json.dumps({"messages": chat(*each)}) + "\n" for each in (TURNS, turns)), "rows.jsonl")


def test_a_long_conversation_loses_its_oldest_turns(models):
    tokenizer = hf.AutoTokenizer.from_pretrained(models["byt5"])
    turns = [TURNS[0], ("user", "old " * 50), *TURNS[2:]]
    (encoding,) = TextEncoder(tokenizer, 18 + 20 + 10 + 1)([read([{"messages": chat(*turns)}])[1][0]])
    assert tokenizer.decode(encoding.ids) == "system: Be brief.\nd \nassistant: Shed.\nuser: Why?</s>"


TMX = """<?xml version="1.0" encoding="UTF-16"?>
<!DOCTYPE tmx SYSTEM "tmx14.dtd">
<tmx version="1.4"><header/><body>
<tu><note>a note</note><tuv xml:lang="ro-RO"><seg>Ceai &amp; lapte.</seg></tuv>
<tuv xml:lang="EN-US"><seg>Tea <bpt i="1">&lt;b></bpt>&amp;<ept i="1">&lt;/b></ept> <hi>milk</hi>.</seg></tuv></tu>
{}</body></tmx>"""


def test_tmx():
    assert read(TMX.format(""), "a.tmx", cls=TranslationDataModule) == [("Tea & milk.", "Ceai & lapte.")]
    for more, words in (
        ("<tu>", "line 6: broken XML"),
        ('<tu><tuv lang="en-US"><seg>A</seg></tuv></tu>', "line 6: the target"),
    ):
        with pytest.raises(DataError, match=words):
            read(TMX.format(more), "a.tmx", cls=TranslationDataModule)


def test_a_list_of_words_is_not_taken_for_sentences():
    with pytest.raises(DataError, match="a list of words or numbers"):
        read([{"input": ["To", "Oslo"], "target": ["O", "B-LOC"]}])


@pytest.mark.parametrize("word", ["river ", "河"])
def test_a_turn_keeps_only_the_history_that_the_model_sees_unless_its_run_began_with_all(models, word):
    turns = [("user" if turn % 2 else "assistant", f"{word * (turn % 40)}{turn}") for turn in range(1, 201)]
    messages = [{"role": role, "content": text} for role, text in [("system", f"{word}a" * 900), *turns]]
    Path("chat.json").write_text(json.dumps([{"messages": messages}]))

    def examples(stored_format):
        module = T5QnA(models["byt5"])
        module.input_format = stored_format
        data = QnADataModule(train="chat.json", val_fraction=0, max_input_length=96)
        data.prepare(module, "fit")
        return data.splits["train"].examples.take(np.arange(100), 0)

    new = examples({})
    stored = examples({"input_template": None, "special_as_text": []})
    assert [example.input_ids.tolist() for example in new] == [example.input_ids.tolist() for example in stored]
    assert len(new[-1].text) < 1.1 * len(new[49].text) < 0.8 * len(stored[-1].text)
