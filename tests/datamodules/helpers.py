import numpy as np
from hypothesis import settings

from datamodules import (
    ClassificationDataModule,
    SpanCorruptionDataModule,
)
from lit_models import BertClassifier
from tests.support import write_csv
from tests.tiny import SAMPLES

HEADER = ["question", "answer"]


QUESTIONS = [[f"What is river {n}?", f"water {n}"] for n in range(200)]


SENTENCES = [f"The river {n} runs to the sea." for n in range(60)]


DOCUMENTS = (SAMPLES / "mlm.txt").read_text().splitlines()


def examples(data, split):
    found = data.splits[split].examples
    return found.take(np.arange(len(found)), 0)


def texts(data, split):
    return [example.text for example in examples(data, split)]


def warnings_of(module, data):
    data.prepare(module, "fit")
    return "\n".join(data.warnings)


def class_warnings(models, labels, texts=SENTENCES, **options):
    write_csv("rows.csv", [("text", "label"), *zip(texts, labels, strict=False)])
    return warnings_of(BertClassifier(models["bert"], **options), ClassificationDataModule(train="rows.csv"))


def recombine(inputs, targets, sentinels):
    spans = {}
    for token in targets[:-1].tolist():
        if token in sentinels:
            span = spans[token] = []
        else:
            span.append(token)
    assert [token for token in inputs.tolist() if token in sentinels] == list(spans) == sentinels[: len(spans)]
    assert all(spans.values())
    return [each for token in inputs[:-1].tolist() for each in spans.get(token, [token])]


def loaded(tokenizer, train, **options):
    data = SpanCorruptionDataModule(
        **{"train": train, "tokenizer": tokenizer, "val_fraction": 0, "max_input_length": 32} | options
    )
    data.load("fit")
    return data


def stream_of(data, split="train", epoch=0):
    examples = data.splits[split].examples
    taken = examples.take(np.arange(len(examples)), epoch)
    return [token for each in taken for token in recombine(each.input_ids, each.target_ids, data.corruption.sentinels)]


seeded = settings(derandomize=True, deadline=None, database=None)
