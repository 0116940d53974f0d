"""The last layer is fitted on the frozen features, within bounds."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge

from datamodules import ClassificationDataModule
from lit_models import BertClassifier, ModelError
from lit_models.heads import fitting
from tests.support import left_open, logged, run, sample_part, trainer


def summed_cross_entropy(logits, labels):
    return torch.nn.functional.cross_entropy(logits, labels, reduction="sum")


@pytest.fixture
def values():
    return 5 + 3 * torch.randn(90, 12, generator=torch.Generator().manual_seed(0))


def standardised(values):
    centred = values - values.mean(0)
    return (centred / centred.square().sum(1).mean().sqrt()).numpy()


def test_classes_get_scikit_learns_logistic_regression(values, monkeypatch):
    monkeypatch.setattr(fitting, "_LOGITS_AT_ONCE", 60)
    labels = values[:, :3].argmax(1)
    fitted = fitting.fit_linear(
        fitting.Features(values, labels, torch.arange(len(labels))), 3, summed_cross_entropy, penalty=1 / 6
    )
    ours = torch.nn.functional.linear(values, **fitted).softmax(1)
    theirs = LogisticRegression(C=3, tol=1e-8).fit(standardised(values), labels).predict_proba(standardised(values))
    np.testing.assert_allclose(ours, theirs, atol=2e-3)


def test_numbers_get_scikit_learns_ridge(values):
    labels = (values[:, 0] - values[:, 1]) / 4

    def loss(logits, targets):
        return (logits[:, 0] - targets).square().sum()

    fitted = fitting.fit_linear(fitting.Features(values, labels, torch.arange(len(labels))), 1, loss, penalty=0.5)
    theirs = Ridge(alpha=0.5).fit(standardised(values), labels).predict(standardised(values))
    np.testing.assert_allclose(torch.nn.functional.linear(values, **fitted)[:, 0], theirs, atol=2e-3)


def test_equal_features_and_a_class_without_rows_give_finite_weights():
    features = fitting.Features(torch.ones(4, 8), torch.tensor([0, 0, 0, 1]), torch.arange(4))
    logits = torch.nn.functional.linear(torch.ones(8), **fitting.fit_linear(features, 3, summed_cross_entropy, 1 / 6))
    assert logits.softmax(0).tolist() == pytest.approx([0.75, 0.25, 0], abs=0.01)


@pytest.mark.parametrize("name", ["classification", "regression", "multi-label", "tagging"])
def test_a_fitted_head_starts_with_a_lower_loss(models, name):
    for fit_head in (True, False):
        options = {"model__fit_head": fit_head, "model__dropout": 0.0, "trainer__max_steps": 1}
        run("fit", *left_open(name, models, run_dir=str(fit_head), data__global_batch_size=40, **options))
    assert logged("True", "train_loss")[1] < 0.85 * logged("False", "train_loss")[1]


def test_the_name_of_a_class_without_rows_is_its_example(models):
    rows = [{"text": text, "label": label} for text, label in [("my bill", "billing"), ("the parcel", "delivery")]]
    module = BertClassifier(models["bert"], ["billing", "delivery", "password"], pooling="mean", fit_head=True, lr=0)
    trainer(max_steps=1).fit(module, ClassificationDataModule(train=rows, val_fraction=0))
    assert module.predict_texts(["password"])[0]["prediction"] == "password"


def test_a_second_fit_keeps_the_trained_head_and_the_embeddings_stay(models):
    module = BertClassifier(models["bert"], fit_head=True, freeze_embeddings=True, lr=0.01)
    embeddings = module.model.get_input_embeddings().weight.clone()
    data = ClassificationDataModule(train=str(sample_part("classification", "train")))
    trainer(max_steps=2).fit(module, data)
    trained = module.model.classifier.weight.clone()
    module.lr = 0.0
    trainer(max_steps=1).fit(module, data)
    assert torch.equal(module.model.classifier.weight, trained)
    assert torch.equal(module.model.get_input_embeddings().weight, embeddings)


def test_a_loader_of_ones_own_is_refused(models):
    module = BertClassifier(models["bert"], ["a", "b"], fit_head=True)
    with pytest.raises(ModelError, match="needs one of our data modules"):
        trainer(max_steps=1).fit(module, [{"input_ids": torch.ones(1, 2).long(), "labels": torch.tensor([0])}])
