"""Entities, windows, and offsets into raw text."""

import copy
import json
from pathlib import Path

import pyarrow.parquet
import pytest
import seqeval.metrics
import torch
import transformers as hf

import lit_runner
from lit_models import Tagger, TextModule
from lit_models.handlers import endpoint
from lit_models.handlers.requests import RequestError
from lit_runner.report.analysis import _calibration
from lit_runner.report.runs import read_run
from tests.support import close_to, logged, read_jsonl, run, sample_part, task, trainer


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
    assert TextModule.load_from_checkpoint("run/checkpoints/best.ckpt").predict_texts(texts) == close_to(records)
    predictor = endpoint.model_fn("run/model")
    assert endpoint.predict_fn(endpoint.input_fn(json.dumps(texts), None), predictor) == close_to(
        [record["entities"] for record in records]
    )
    with pytest.raises(RequestError, match="at most 5,000,000"):
        endpoint.predict_fn(endpoint.input_fn(json.dumps("a " * 2_500_001), None), predictor)


def test_an_entity_has_the_lowest_probability_of_its_words_tags(models):
    module = Tagger(models["bert"], label_names=["I-X", "I-Y"])
    module.save_pretrained("model")
    words = ["the", "river", "rose", "by", "the", "bank", "and", "the", "sea"]
    inputs = module.tokenizer(words, is_split_into_words=True, return_tensors="pt")
    by_token = module.model.eval()(**inputs).logits[0].softmax(-1).amax(-1)
    by_word = [by_token[inputs.word_ids().index(number)].item() for number in range(len(words))]
    (record,) = lit_runner.load("model").predict([" ".join(words)])
    assert len(record["entities"]) < len(words)
    for entity in record["entities"]:
        first = record["input"][: entity["start"]].count(" ")
        own = by_word[first : first + len(entity["text"].split())]
        assert entity["probability"] == pytest.approx(min(own), abs=1e-5)


@pytest.mark.parametrize("folds", [0, 2])
def test_the_table_of_thresholds_counts_the_entities_of_the_predictions(models, folds):
    sources = {"data__train": sample_part("tagging", "train"), "data__test": sample_part("tagging", "val")}
    options = {"model__class_weights": "balanced", "trainer__max_epochs": 1, "model__lr": 0.01, "folds": folds}
    run("fit", *task("tagging", models, **sources, **options))
    records = read_jsonl("run/cv_predictions.jsonl" if folds else "run/test_predictions.jsonl")
    rated = [
        (entity.pop("probability"), entity in record["target_entities"])
        for record in records
        for entity in record["entities"]
    ]
    actual = sum(len(record["target_entities"]) for record in records)
    rows = _calibration(read_run("run").evaluations[-1 if folds else 0].examples.scored).thresholds.rows
    assert len(rows) > 1
    for threshold, count, share_right, _, recall in rows:
        hits = [is_right for probability, is_right in rated if probability >= float(threshold)]
        assert count.startswith(f"{len(hits)} (")
        assert (share_right, recall) == (f"{sum(hits) / len(hits):.1%}", f"{sum(hits) / actual:.1%}")


def test_samples_show_entities_and_predictions_keep_their_tags(models):
    rows = [{"words": ["Ann", "Lee", "saw", "Rome"], "tags": ["B-PER", "I-PER", "O", "B-LOC"]}]
    Path("rows.jsonl").write_text(json.dumps(rows[0]))
    sources = {f"data__{split}": "rows.jsonl" for split in ("train", "val", "test")}
    run("fit", *task("tagging", models, trainer__max_steps=1, **sources))
    (worst,) = json.loads(Path("run/samples/test.json").read_text())["worst"]
    (stored,) = pyarrow.parquet.read_table("run/samples/test.parquet").to_pylist()
    assert worst["target"] == stored["target"] == "Ann Lee (PER), Rome (LOC)"
    assert read_jsonl("run/test_predictions.jsonl")[0]["target"] == rows[0]["tags"]


def test_it_takes_a_transformers_collators_batches(models):
    module = Tagger(models["bert"], label_names=["O", "B-X"])
    rows = [{**module.tokenizer("river " * n), "labels": [-100, *[n % 2] * n, -100]} for n in range(1, 6)]
    loader = torch.utils.data.DataLoader(rows, 5, collate_fn=hf.DataCollatorForTokenClassification(module.tokenizer))
    (scores,) = trainer().validate(module, loader, verbose=False)
    batch = next(iter(loader))
    output = module.model.eval()(**batch)
    assert scores["eval_loss"] == pytest.approx(output.loss.item(), abs=1e-5)
    assert scores["eval_acc"] == pytest.approx((output.logits.argmax(-1) == batch["labels"]).sum() / 15)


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
