import pytest
import torch
from sklearn.metrics import matthews_corrcoef
from torchmetrics.functional import classification as published

from datamodules import ClassificationDataModule
from lit_models import BertClassifier
from lit_models.metrics.classes import ClassScorer
from tests.lit_runner.brought_models import TEXTS
from tests.support import trainer, write_csv


@pytest.mark.parametrize("count", [2, 3, 50])
@pytest.mark.filterwarnings("ignore:A single label was found")
def test_class_scores_equal_those_of_torchmetrics_and_scikit_learn(count):
    for seed in range(40):
        predictions, labels = torch.randint(count, (2, 1 + seed % 9), generator=torch.Generator().manual_seed(seed))
        ours = ClassScorer(range(count)).totals(torch.stack([predictions, labels], dim=1).numpy())
        theirs = {
            "acc": float(published.multiclass_accuracy(predictions, labels, count, "micro")),
            "f1": float(published.multiclass_f1_score(predictions, labels, count)),
            "mcc": matthews_corrcoef(labels, predictions),
        }
        assert ours == pytest.approx(theirs, abs=1e-5)


@pytest.mark.slow
def test_the_stated_limit_of_classes_works(models):
    module = BertClassifier(models["bert"], [str(n) for n in range(100_000)])
    write_csv("rows.csv", [("text", "label"), *zip(TEXTS, range(0, 99_999, 8400), strict=True)])
    fitting = trainer(max_epochs=1)
    fitting.fit(module, ClassificationDataModule(train="rows.csv", val="rows.csv"))
    assert -1 <= fitting.callback_metrics["eval_mcc"] <= 1
