"""Multi-label scores, and the way of the threshold from validation to the endpoint."""

import json
from pathlib import Path

import numpy as np
import pytest
import sklearn.metrics
import torch
import transformers as hf

from lit_models import MultiLabelClassifier, TextModule
from lit_models.handlers import endpoint
from lit_models.metrics.label_sets import LabelSetScorer, best_threshold, probabilities_and_targets
from tests.support import logged, read_jsonl, refusal, run, sample_part, task, trainer, write_csv


def test_the_scores_are_scikit_learns_at_the_best_threshold():
    generator = torch.Generator().manual_seed(0)
    targets = torch.rand(300, 6, generator=generator) < torch.linspace(0.03, 0.5, 6)
    probabilities = (torch.randn(300, 6, generator=generator) + 2 * targets - 3).sigmoid().round(decimals=2)
    exact = probabilities.double().round(decimals=6)
    labels = list("abcdef")
    records = [
        {"probabilities": dict(zip(labels, row, strict=True)), "target": np.array(labels)[has_label].tolist()}
        for row, has_label in zip(exact.tolist(), targets.numpy(), strict=True)
    ]
    numbers = LabelSetScorer(labels, 0.5).numbers_of(records)
    scorer = LabelSetScorer(labels, best_threshold(*probabilities_and_targets(numbers)))
    scores = scorer.totals(numbers) | scorer.ranking_scores(numbers) | scorer.settings()
    macro = [sklearn.metrics.f1_score(targets, exact >= step / 100, average="macro") for step in range(1, 100)]
    assert scores["threshold"] < 0.4
    assert scores == pytest.approx(
        {
            "f1": max(macro),
            "micro_f1": sklearn.metrics.f1_score(targets, exact >= scores["threshold"], average="micro"),
            "average_precision": sklearn.metrics.average_precision_score(targets, exact),
            "threshold": (1 + np.argmax(macro)) / 100,
        }
    )


def test_the_threshold_of_the_best_validation_is_tested_stored_and_served(models, capsys):
    rows = [("text", "labels"), *((f"the river {'and the sea ' * n}", "billing" if n % 2 else "") for n in range(9))]
    run("fit", *task("multi-label", models, val_every_n_steps=4, data__test=write_csv("test.csv", rows)))
    threshold = logged("run", "eval_threshold")[json.loads(Path("run/run.json").read_text())["best"]["step"]]
    assert threshold != 0.5
    assert list(logged("run", "test_threshold").values()) == [pytest.approx(threshold)]
    assert TextModule.load_from_checkpoint("run/checkpoints/best.ckpt").head.threshold == threshold
    assert f"eval_threshold: {threshold}" in Path("run/model/README.md").read_text()
    records = read_jsonl("run/test_predictions.jsonl")
    assert [record["target"] for record in records[:2]] == [[], ["billing"]]
    for record in records:
        assert record["prediction"] == [name for name, each in record["probabilities"].items() if each >= threshold]
    served, blank = endpoint.predict_fn(
        endpoint.input_fn(json.dumps({"inputs": [records[1]["input"], ""]}), None), endpoint.model_fn("run/model")
    )
    assert (served["labels"], served["threshold"], blank["labels"]) == (records[1]["prediction"], threshold, [])
    assert MultiLabelClassifier("run/model").head.threshold == threshold

    run("validate", "--config=run/config.yaml", "--data.val=test.csv")
    assert read_jsonl("run/metrics.jsonl")[-1]["eval_threshold"] == pytest.approx(threshold)
    run("test", "--config=run/config.yaml", "--model.threshold=0.99")
    assert not any(record["prediction"] for record in read_jsonl("run/test_predictions.jsonl"))
    assert "between 0 and 1" in refusal(capsys, "test", "--config=run/config.yaml", "--model.threshold=50")


def test_weights_for_a_label_that_does_not_exist_are_refused(models, capsys):
    message = refusal(capsys, "fit", *task("multi-label", models, model__class_weights={"urgnt": 2}))
    assert "'urgnt', which is none of the labels" in message
    assert "positive" in refusal(capsys, "fit", *task("multi-label", models, model__class_weights={"urgent": -1}))


def test_a_classifiers_head_is_not_taken_for_a_set_of_labels(models, capsys):
    run("fit", *task("classification", models, trainer__max_steps=1))
    args = task("multi-label", models, model__pretrained="run/model", run_dir="other")
    assert "no head that is trained" in refusal(
        capsys, "test", *args, f"--data.test={sample_part('multi-label', 'val')}"
    )


def test_it_takes_a_transformers_collators_batches(models):
    module = MultiLabelClassifier(models["bert"], label_names=["a", "b"], dropout=0.0, lr=0.0)
    rows = [{**module.tokenizer("the river " * n), "labels": [float(n % 2), float(n > 2)]} for n in range(1, 6)]
    loader = torch.utils.data.DataLoader(rows, 5, collate_fn=hf.DataCollatorWithPadding(module.tokenizer))
    (scores,) = trainer().validate(module, loader, verbose=False)
    assert scores["eval_loss"] == pytest.approx(module.model(**next(iter(loader))).loss.item(), abs=1e-5)


def test_a_new_head_starts_at_the_frequencies_and_a_trained_one_as_it_is(models):
    rows = [("text", "labels"), *((f"river {n}", "a|b" if n < 3 else "b" if n < 30 else "") for n in range(59))]
    options = {"data__train": write_csv("a.csv", rows), "data__val_fraction": 0, "trainer__max_steps": 1}
    run("fit", *task("multi-label", models, model__lr=1e-9, **options))
    options["data__train"] = write_csv("b.csv", rows[:9])
    run("fit", *task("multi-label", models, model__lr=1e-9, model__pretrained="run/model", run_dir="next", **options))
    for folder in ("run/model", "next/model"):
        bias = hf.AutoModelForSequenceClassification.from_pretrained(folder).classifier.bias
        assert bias.sigmoid().tolist() == pytest.approx([3.5 / 60, 30.5 / 60], abs=1e-5)
