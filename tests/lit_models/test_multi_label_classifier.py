"""Multi-label scores, and the way of the threshold from validation to the endpoint."""

import json
from pathlib import Path

import pytest
import torch
import transformers as hf

from lit_models import MultiLabelClassifier, TextModule
from lit_models.handlers import endpoint
from tests.support import logged, read_jsonl, refusal, run, task, trainer, write_csv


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


def test_it_takes_a_transformers_collators_batches(models):
    module = MultiLabelClassifier(models["bert"], label_names=["a", "b"], dropout=0.0, lr=0.0)
    rows = [{**module.tokenizer("the river " * n), "labels": [float(n % 2), float(n > 2)]} for n in range(1, 6)]
    loader = torch.utils.data.DataLoader(rows, 5, collate_fn=hf.DataCollatorWithPadding(module.tokenizer))
    (scores,) = trainer().validate(module, loader, verbose=False)
    assert scores["eval_loss"] == pytest.approx(module.model(**next(iter(loader))).loss.item(), abs=1e-5)
