"""Salient span masking."""

import json
from pathlib import Path

import numpy as np
import pytest
import transformers as hf

from datamodules import DataError, SpanCorruptionDataModule
from datamodules.tokens.salient import salient_spans, sentences
from tests.support import Interrupt, assert_same_run, exit_status, run, task, with_callback

TEXT = "Dr. Ada North sailed to St. Ives on 4 May 1901. It rained. She took 1,200 pictures in 1902."


def row(text, *names):
    spans = [
        {"text": name, "label": "X", "start": text.index(name), "end": text.index(name) + len(name)} for name in names
    ]
    return {"input": text, "words": text.split(), "entities": spans}


def loaded(models, rows, name="t5", **options):
    tokenizer = hf.AutoTokenizer.from_pretrained(models[name])
    data = SpanCorruptionDataModule(
        train=rows, objective="salient_spans", val_fraction=0, tokenizer=tokenizer, **options
    )
    data.load("fit")
    return data, data.splits["train"].examples


def test_dates_and_numbers_are_found_outside_names_and_words():
    text = "On March 3, 2001 Area 51 had 3.5 mp3 files; the 1990s, 2nd of June and 2020-01-31."
    found = [text[slice(*span)] for span in salient_spans(text, [(17, 24)])]
    assert found == ["March 3, 2001", "Area 51", "3.5", "1990s", "2nd of June", "2020-01-31"]


def test_no_sentence_ends_in_a_name():
    assert sentences("Ask Yahoo! Inc. Go now.", [(4, 14)]) == [("Ask Yahoo! Inc.", [(4, 14)]), ("Go now.", [])]


@pytest.mark.parametrize("name", ["t5", "byt5"])
def test_each_epoch_masks_one_whole_span_of_each_sentence_that_has_any(models, name):
    data, examples = loaded(models, [row("No name."), row(TEXT, "Ada North", "St. Ives")], name)
    assert data.warnings[0] == "train: 2 sentence(s) have no name, date or number, and are left out."
    tokenizer, sentinel, masked = data.tokenizer, data.corruption.sentinels[0], set()
    for epoch in range(30):
        taken = examples.take(np.arange(2), epoch)
        sizes = [[len(each.input_ids), len(each.target_ids), len(each.target_ids)] for each in taken]
        assert examples.sizes(np.arange(2), epoch).tolist() == sizes
        assert (np.array(sizes)[:, :2] <= examples.longest()).all()
        for example, sentence in zip(taken, TEXT.split(" It rained. "), strict=True):
            ids, (first, *span, _) = example.input_ids.tolist(), example.target_ids.tolist()
            at = ids.index(first)
            assert (first, ids[:at] + span + ids[at + 1 :]) == (sentinel, tokenizer(sentence)["input_ids"])
            masked.add(tuple(span))
    spans = ("Ada North", "St. Ives", "4 May 1901", "1,200", "1902")
    assert masked == {tuple(tokenizer(span, add_special_tokens=False)["input_ids"]) for span in spans}


def test_a_long_sentence_is_cut_around_its_span_and_plain_text_says_that_it_has_no_names(models):
    Path("text.txt").write_text("the river " * 40 + "rose 7 times " + "and the sea " * 40)
    data, examples = loaded(models, "text.txt", max_input_length=12)
    (example,) = examples.take(np.array([0]), 0)
    assert (len(example.input_ids), example.input_ids[5]) == (12, data.corruption.sentinels[0])
    assert "Only dates and numbers" in data.warnings[0] and "1 of 1 inputs are truncated" in data.warnings[1]


@pytest.mark.parametrize(
    ("rows", "options", "words"),
    [
        ([{"text": "In Oslo.", "entities": [[3, 70, "X"]]}], {}, "row 1: the span from 3 to 70 lies outside"),
        ([{"text": "In 1901."}], {"spans_column": "names"}, "no column 'names'.*--data.spans_column"),
        ([{"text": "In 1901."}], {"noise_density": 0.3}, "Leave out --data.noise_density"),
        ([{"text": "Nothing here."}], {}, "no sentence with a name, a date or a number"),
    ],
)
def test_mistakes(models, rows, options, words):
    with pytest.raises(DataError, match=words):
        loaded(models, rows, **options)


def test_a_taggers_predictions_are_a_corpus_and_a_weighted_run_on_it_resumes_exactly(models):
    run("fit", *task("tagging", models, run_dir="tagger", trainer__max_steps=1))
    Path("texts.txt").write_text("".join(f"Send {n} {'big ' * (n % 4)}kettles to New York.\n" for n in range(12)))
    run("predict", "--config=tagger/config.yaml", "--data.predict=texts.txt", "--output=tagged.jsonl")
    Path("more.jsonl").write_text(json.dumps(row(TEXT, "Ada North")))
    sources = {"data__train": ["tagged.jsonl", "more.jsonl"], "data__weights": [1, 1], "data__val": "more.jsonl"}
    args = task("mlm", models, data__objective="salient_spans", trainer__max_steps=6, **sources)
    run("fit", *args, "--run_dir=unbroken")
    assert exit_status("fit", *args, with_callback(Interrupt, step=5)) == 143
    run("fit", *args)
    assert_same_run("run", "unbroken")
    assert not [each for each in json.loads(Path("run/run.json").read_text())["warnings"] if "not used" in each]
