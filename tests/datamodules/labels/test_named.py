from datamodules import (
    ClassificationDataModule,
)
from lit_models import BertClassifier
from tests.datamodules.helpers import SENTENCES, class_warnings
from tests.support import write_csv


def test_a_class_whose_rows_an_older_run_held_out_is_named(models, monkeypatch):
    monkeypatch.setattr("datamodules.hold_out.may_stratify", lambda needs: False)
    write_csv("rows.csv", [("text", "label"), *zip(SENTENCES, "ab" * 30, strict=True)])
    data = ClassificationDataModule(train="rows.csv")
    data.prepare(BertClassifier(models["bert"]), "fit")
    held_out = next(iter(data.val_dataloader())).examples[0].text
    labels = ["refund" if text == held_out else "ab"[n % 2] for n, text in enumerate(SENTENCES)]
    assert "no row of 1 class(es): 'refund'. All their rows were held out" in class_warnings(models, labels)
