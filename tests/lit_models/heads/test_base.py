from pathlib import Path

import pytest
import torch
import transformers as hf

from datamodules import ClassificationDataModule
from lit_models import BertClassifier, ModelError
from tests.lit_runner.brought_models import TEXTS
from tests.support import logged, read_jsonl, refusal, run, task, trainer, write_csv


def test_a_trained_head_is_kept_for_its_own_classes_and_not_for_others(models):
    first = BertClassifier(models["bert"], label_names=["z", "a"])
    first.save_pretrained("trained")
    for labels, kept in (("az", True), ("xy", False)):
        write_csv("rows.csv", [("text", "label"), *(("some text", label) for label in labels)])
        module = BertClassifier("trained", lr=0.0)
        trainer(max_steps=1).fit(module, ClassificationDataModule(train="rows.csv", val_fraction=0))
        assert module.label_names == (["z", "a"] if kept else ["x", "y"])
        assert torch.equal(module.model.classifier.weight, first.model.classifier.weight) == kept


def trained_classifier(models, **config):
    model = hf.AutoModelForSequenceClassification.from_pretrained(models["bert"], **config)
    torch.nn.init.normal_(model.classifier.weight)
    for part in (model, tokenizer := hf.AutoTokenizer.from_pretrained(models["bert"])):
        part.save_pretrained("trained")
    return model(**tokenizer(TEXTS, padding=True, return_tensors="pt")).logits.softmax(dim=1)


def test_a_head_without_names_answers_as_it_is(models, capsys):
    shares = trained_classifier(models)
    args = ["--config=classification", "--model.pretrained=trained", "--trainer.precision=32", "--run_dir=run"]
    write_csv("rows.csv", [("text", "label"), *zip(TEXTS, shares.argmax(dim=1).tolist(), strict=True)])
    run("predict", *args, "--data.predict=rows.csv")
    records = read_jsonl("run/predictions.jsonl")
    assert [each["prediction"] for each in records] == [f"LABEL_{index}" for index in shares.argmax(dim=1)]
    assert [each["probability"] for each in records] == pytest.approx(shares.amax(dim=1).tolist(), abs=1e-4)
    run("test", *args, "--data.test=rows.csv")
    assert logged("run", "test_acc") == {0: 1}
    write_csv("named.csv", [("text", "label"), *zip(TEXTS, "ab" * 6, strict=True)])
    assert "--model.label_names" in refusal(capsys, "test", *args, "--data.test=named.csv")
    run("test", *args, "--data.test=named.csv", "--model.label_names=[b,a]")


@pytest.mark.parametrize("config", [None, {"num_labels": 1}, {"problem_type": "multi_label_classification"}], ids=str)
def test_only_fit_builds_a_head(models, capsys, config):
    _ = config and trained_classifier(models, **config)
    base = "trained" if config else models["bert"]
    args = task("classification", models, model__pretrained=base, data__predict="sample:classification")
    assert "would be random" in refusal(capsys, "predict", *args)
    with pytest.raises(ModelError, match="would be random"):
        trainer().predict(BertClassifier(base, ["a", "b"]), ClassificationDataModule(predict="sample:classification"))


def test_a_head_without_names_is_validated_by_the_classes_of_the_training_data(models, caplog):
    trained_classifier(models)
    rows = write_csv("named.csv", [("text", "label"), *zip(TEXTS, "ab" * 6, strict=True)])
    trainer().validate(BertClassifier("trained"), ClassificationDataModule(train=rows, val=rows), verbose=False)
    assert "LABEL_0, LABEL_1 taken for a, b" in caplog.text


@pytest.mark.parametrize(
    ("config", "cause"), [({"id2label": {0: "BAD", 1: "GOOD"}}, "BAD, GOOD"), ({"num_labels": 1}, "another task")]
)
def test_a_head_that_is_reset_is_announced(models, config, cause):
    trained_classifier(models, **config)
    write_csv("rows.csv", [("text", "label"), *zip(TEXTS, ["bad", "good"] * 6, strict=True)])
    run("fit", *task("classification", models, model__pretrained="trained", data__train="rows.csv"))
    assert "The head is new: " in (said := Path("run/run.json").read_text()) and cause in said
