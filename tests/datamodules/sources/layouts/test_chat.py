import json
from pathlib import Path

import numpy as np
import pytest
import transformers as hf

from datamodules import DataError, QnADataModule
from datamodules.encoding.text import TextEncoder
from lit_models import T5QnA
from tests.datamodules.sources.layouts.text_rows import read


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
