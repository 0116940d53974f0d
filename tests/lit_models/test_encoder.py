import pytest
import torch
import transformers as hf

from datamodules import RegressionDataModule
from lit_models import (
    BertClassifier,
    Regressor,
)
from lit_models.metrics.table import BatchOutputs
from tests.lit_models.habits import NAMES, STEADY, TEXTS, assert_same_weights, classifier, data, fit
from tests.support import trainer


def test_a_regressor_called_as_a_transformers_model_answers_in_the_targets_units(models):
    module = classifier(models, Regressor)
    fit(module, RegressionDataModule(train=[(text, 1000 + 50 * n) for n, text in enumerate(TEXTS)], val_fraction=0))
    encoded = module.eval().tokenizer(TEXTS[:3], padding=True, return_tensors="pt")
    expected = [record["prediction"] for record in module.predict_texts(TEXTS[:3])]
    for output in (module(**encoded), module(encoded), module(encoded["input_ids"], encoded["attention_mask"])):
        assert output.logits[:, 0].tolist() == pytest.approx(expected, abs=0.01)
    assert 1000 < expected[0] < 2100


@pytest.mark.parametrize("name", ["bert", "roberta", "distilbert"])
def test_parameters_can_be_frozen_before_the_classes_are_known(models, name):
    early, late = BertClassifier(models[name], **STEADY), BertClassifier(models[name], label_names=NAMES, **STEADY)
    for module in (early, late):
        for key, parameter in module.named_parameters():
            parameter.requires_grad = "embeddings" not in key
    held, before = list(early.parameters()), early.model.get_input_embeddings().weight.clone()
    for module in (early, late):
        fit(module, data())
    assert_same_weights(early, late, 0)
    assert all(own is kept for own, kept in zip(early.parameters(), held, strict=True))
    assert early.model.get_input_embeddings().weight.equal(before)
    early.save_pretrained("saved")
    assert list(hf.AutoModelForSequenceClassification.from_pretrained("saved").config.id2label.values()) == NAMES


def test_an_evaluation_of_ones_own_may_change_the_logits(models):
    class Ordinal(BertClassifier):
        def forward(self, batch):
            return super().forward(batch)[:, :1]

        def loss_sum(self, logits, batch, label_smoothing=0.0):
            return logits.square().sum()

        def evaluate_batch(self, batch):
            value = self(batch).cpu()
            return BatchOutputs(self.loss_sum(value, batch), -(value - torch.arange(len(NAMES))).abs())

    trainer().validate(module := Ordinal(models["bert"], label_names=NAMES), data(), verbose=False)
    assert "eval_acc" in module.verdict.intervals and "eval_loss" not in module.verdict.intervals
