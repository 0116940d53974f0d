import pytest

from datamodules import ClassificationDataModule, QnADataModule, base
from lit_models import T5MLM, BertClassifier, T5QnA
from tests.datamodules.helpers import HEADER, QUESTIONS
from tests.support import write_csv


@pytest.fixture
def qna(models):
    tokenizer = T5QnA(models["t5"]).tokenizer

    def load(stage="fit", **options):
        data = QnADataModule(**{"tokenizer": tokenizer, "cache_dir": "cache", "train": "rows.csv"} | options)
        data.load(stage)
        return data

    write_csv("rows.csv", [HEADER, *QUESTIONS])
    return load


@pytest.fixture
def classes(models):
    def load(labels, **options):
        write_csv("train.csv", [["text", "label"], *([f"some text {n}", label] for n, label in enumerate(labels))])
        data = ClassificationDataModule(train="train.csv", val_fraction=0, **options)
        data.connect(BertClassifier(models["bert"]), "fit")
        data.load("fit")
        return data

    return load


@pytest.fixture
def encoded(monkeypatch):
    """The sizes of the runs that were tokenised."""
    sizes, original = [], base.encode_rows
    monkeypatch.setattr(
        base, "encode_rows", lambda records, *rest: sizes.append(len(records)) or original(records, *rest)
    )
    return sizes


@pytest.fixture
def tokenizer(models):
    return T5MLM(models["t5"]).tokenizer
