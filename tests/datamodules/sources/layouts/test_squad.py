import json
from pathlib import Path

import pytest

from datamodules import DataError, QnADataModule
from lit_models import T5QnA
from tests.datamodules.sources.layouts.text_rows import read
from tests.support import trainer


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


def test_the_template_of_a_layout_goes_into_the_model(models):
    Path("rows.json").write_text(json.dumps(squad(ANSWERED, UNANSWERABLE)))
    Path("flat.csv").write_text("context,question,answer\nA shed.,Where?,shed\n")
    module, data = T5QnA(models["t5"], max_new_tokens=2), QnADataModule(train="rows.json", val="flat.csv")
    trainer(max_steps=1).fit(module, data)
    assert next(iter(data.val_dataloader())).examples[0].text == "question: Where? context: A shed."
    assert module.predict_texts([{"question": "Who?", "context": "I."}])[0]["input"] == "question: Who? context: I."
