"""Entities, windows, and offsets into raw text."""

import copy
import json
import random
from pathlib import Path

import pyarrow.parquet
import pytest
import seqeval.metrics
import torch
import transformers as hf
from hypothesis import given, settings
from hypothesis import strategies as st

from datamodules.encoding.words import WordEncoder, split_words
from lit_models import BertClassifier, Tagger, TextModule
from lit_models.handlers import endpoint
from lit_models.handlers.requests import RequestError
from lit_models.handlers.tags import TagScheme
from lit_models.metrics.entities import EntityScorer
from tests.support import logged, read_jsonl, run, sample_part, task, trainer


@pytest.mark.parametrize("prefixes", ["BI", "I", "BIES"])
def test_entity_scores_are_seqevals_also_for_tags_in_a_wrong_order(prefixes):
    names, draw = (
        ["O", "O", *(f"{prefix}-{kind}" for prefix in prefixes for kind in ("PER", "creative-work"))],
        random.Random(0),
    )
    actual = [draw.choices(names, k=draw.randint(1, 9)) for _ in range(200)]
    predicted = [[tag if draw.random() < 0.7 else draw.choice(names) for tag in tags] for tags in actual]
    scorer = EntityScorer(names)
    numbers = scorer.numbers_of([{"prediction": a, "target": b} for a, b in zip(predicted, actual, strict=True)])
    theirs = {
        name: getattr(seqeval.metrics, f"{name}_score")(actual, predicted) for name in ("f1", "precision", "recall")
    }
    assert scorer.totals(numbers) == pytest.approx(theirs | {"acc": seqeval.metrics.accuracy_score(actual, predicted)})


@pytest.mark.parametrize(
    ("tags", "chunks"),
    [
        (["NOUN", "NOUN", "INTJ"], [("NOUN", 0, 0), ("NOUN", 1, 1), ("INTJ", 2, 2)]),
        (["PER", "PER", "O", "LOC"], [("PER", 0, 1), ("LOC", 3, 3)]),
        (["B-X", "L-X", "U-X", "O"], [("X", 0, 1), ("X", 2, 2)]),
        (["B", "I", "B", "O"], [("_", 0, 1), ("_", 2, 2)]),
    ],
)
def test_other_schemes(tags, chunks):
    assert TagScheme(tags).chunks(tags) == chunks


def test_words():
    text = " Zoë's U.S. trip (3.5 km) isn't @home: https://a.b/c, 東京 नमस्ते 👍🏽"
    words = [
        "Zoë",
        "'s",
        "U.S.",
        "trip",
        "(",
        "3.5",
        "km",
        ")",
        "isn't",
        "@home",
        ":",
        "https://a.b/c",
        ",",
        "東",
        "京",
    ]
    assert [text[start:end] for start, end in split_words(text)] == [*words, "नमस्ते", "👍🏽"]


@settings(deadline=None, max_examples=60)
@given(st.lists(st.sampled_from(["river", "qzx", "q" * 30, "\u200b", "[SEP]"]), max_size=60), st.integers(3, 40))
def test_each_word_is_tagged_in_one_window_that_fits(models, words, limit):
    tokenizer = hf.AutoTokenizer.from_pretrained(models["bert"])
    encode = WordEncoder(tokenizer, limit, [tokenizer.sep_token_id])
    (windows,) = encode([words])
    assert all(len(each.ids) <= limit and each.ids.count(tokenizer.sep_token_id) == 1 for each in windows)
    firsts = [window.ids[at] for window in windows for at in window.first_tokens]
    assert firsts == [each[0].ids[1] for each in encode([[word] for word in words])]


def test_a_word_beside_a_cut_is_tagged_where_it_has_context(models):
    (windows,) = WordEncoder(hf.AutoTokenizer.from_pretrained(models["bert"]), 34)([["river"] * 100])
    assert all(each.first_tokens[0] == 5 for each in windows[1:])
    assert all(each.first_tokens[-1] == len(each.ids) - 6 for each in windows[:-1])


@pytest.mark.parametrize("name", ["bert", "roberta"])
def test_a_long_raw_text_gets_the_same_entities_everywhere(models, name):
    options = {"model__pretrained": models[name], "data__max_input_length": 16, "trainer__max_epochs": 3}
    options |= {"model__class_weights": "balanced"}  # Or so short a run finds no entity.
    run("fit", *task("tagging", models, data__test=sample_part("tagging", "val"), **options))
    tested = read_jsonl("run/test_predictions.jsonl")
    sides = ([record[side] for record in tested] for side in ("target", "prediction"))
    assert list(logged("run", "test_f1").values()) == [pytest.approx(seqeval.metrics.f1_score(*sides))]

    texts = ["👍  Do you deliver to\tOslo?\n" * 40, "", "My kettle broke on Monday."]
    Path("texts.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    run("predict", "--config=run/config.yaml", "--data.predict=texts.jsonl", "--data.static_shapes=true")
    records = read_jsonl("run/predictions.jsonl")
    assert [len(record["prediction"]) for record in records] == [7 * 40, 0, 6]
    assert records[0]["entities"][-1]["start"] > 900
    assert all(texts[0][each["start"] : each["end"]] == each["text"] for each in records[0]["entities"])
    assert TextModule.load_from_checkpoint("run/checkpoints/best.ckpt").predict_texts(texts) == records
    predictor = endpoint.model_fn("run/model")
    assert endpoint.predict_fn(endpoint.input_fn(json.dumps(texts), None), predictor) == [
        r["entities"] for r in records
    ]
    with pytest.raises(RequestError, match="at most 100,000"):
        endpoint.predict_fn(endpoint.input_fn(json.dumps("a " * 60_000), None), predictor)


def test_samples_show_entities_and_predictions_keep_their_tags(models):
    rows = [{"words": ["Ann", "Lee", "saw", "Rome"], "tags": ["B-PER", "I-PER", "O", "B-LOC"]}]
    Path("rows.jsonl").write_text(json.dumps(rows[0]))
    sources = {f"data__{split}": "rows.jsonl" for split in ("train", "val", "test")}
    run("fit", *task("tagging", models, trainer__max_steps=1, **sources))
    (worst,) = json.loads(Path("run/samples/test.json").read_text())["worst"]
    (stored,) = pyarrow.parquet.read_table("run/samples/test.parquet").to_pylist()
    assert worst["target"] == stored["target"] == "Ann Lee (PER), Rome (LOC)"
    assert read_jsonl("run/test_predictions.jsonl")[0]["target"] == rows[0]["tags"]


def test_a_taggers_head_is_not_kept_for_classes_of_the_same_number(models):
    run("fit", *task("tagging", models, trainer__max_steps=1))
    head = hf.AutoModelForTokenClassification.from_pretrained("run/model").classifier.weight
    assert not torch.equal(BertClassifier("run/model", label_names=list("abcdefg")).model.classifier.weight, head)
    assert torch.equal(Tagger("run/model").model.classifier.weight, head)


def test_it_takes_a_transformers_collators_batches(models):
    module = Tagger(models["bert"], label_names=["O", "B-X"])
    rows = [{**module.tokenizer("river " * n), "labels": [-100, *[n % 2] * n, -100]} for n in range(1, 6)]
    loader = torch.utils.data.DataLoader(rows, 5, collate_fn=hf.DataCollatorForTokenClassification(module.tokenizer))
    (scores,) = trainer().validate(module, loader, verbose=False)
    batch = next(iter(loader))
    output = module.model.eval()(**batch)
    assert scores["eval_loss"] == pytest.approx(output.loss.item(), abs=1e-5)
    assert scores["eval_acc"] == pytest.approx((output.logits.argmax(-1) == batch["labels"]).sum() / 15)


@pytest.mark.parametrize(("weights", "shares"), [(None, [0.7, 0.3]), ({"B-X": 7}, [0.25, 0.75])])
def test_a_new_head_starts_at_the_shares_of_the_tags_and_a_trained_one_as_it_is(models, weights, shares):
    Path("a.conll").write_text("river O\nriver O\nOslo B-X\n\n" * 4 + "river O\nriver O\n")  # 10.5 and 4.5, smoothed
    Path("b.conll").write_text("river O\nOslo B-X\n")
    options = {"data__val_fraction": 0, "trainer__max_steps": 1, "model__lr": 1e-9, "model__class_weights": weights}
    run("fit", *task("tagging", models, data__train="a.conll", **options))
    run(
        "fit", *task("tagging", models, data__train="b.conll", model__pretrained="run/model", run_dir="next", **options)
    )
    for folder in ("run/model", "next/model"):
        bias = hf.AutoModelForTokenClassification.from_pretrained(folder).classifier.bias
        assert bias.softmax(dim=0).tolist() == pytest.approx(shares, abs=1e-5)


def test_on_the_same_batches_it_learns_what_hugging_faces_trainer_does(models):
    rates, names = {"weight_decay": 0.1}, ["O", "B-X", "I-X"]
    module = Tagger(models["bert"], label_names=names, lr=0.01, eps=1e-4, dropout=0.0, **rates)
    rows = [{**module.tokenizer("river " * n), "labels": [-100, *[n % 3] * n, -100]} for n in range(1, 12)]
    collate, theirs = hf.DataCollatorForTokenClassification(module.tokenizer), copy.deepcopy(module.model)
    trainer(max_epochs=2, gradient_clip_val=1.0).fit(module, torch.utils.data.DataLoader(rows, 4, collate_fn=collate))
    rates |= {"learning_rate": 0.01, "adam_epsilon": 1e-4, "num_train_epochs": 2, "per_device_train_batch_size": 4}
    settings = hf.TrainingArguments("theirs", train_sampling_strategy="sequential", use_cpu=True, report_to=[], **rates)
    hf.Trainer(theirs, settings, collate, rows).train()
    torch.testing.assert_close(module.model.state_dict(), theirs.state_dict(), atol=1e-4, rtol=0)
