import pytest
import torch
from lightning.pytorch import callbacks as stock
from torch.utils.data import DataLoader

from callbacks import BestCheckpoint, Samples, Throughput
from lit_models import (
    ModelError,
    Regressor,
    T5QnA,
)
from tests.lit_models.habits import NAMES, STEADY, TEXTS, Plain, assert_same_weights, classifier, fit, loader
from tests.support import trainer


def each_kind(models, name):
    if name == "classification":
        return classifier(models, label_names=NAMES)
    return T5QnA(models["t5"], max_new_tokens=3, **STEADY) if name == "qna" else classifier(models, Regressor)


KINDS = pytest.mark.parametrize("name", ["classification", "qna", "regression"])


@KINDS
@pytest.mark.parametrize("accumulation", [1, 4])
def test_a_loader_of_ones_own_trains_as_a_plain_module_does_in_its_own_order_and_is_packed(models, name, accumulation):
    ours, widths = each_kind(models, name), []
    plain = Plain(ours)
    seen = stock.LambdaCallback(on_train_batch_start=lambda _, __, batch, ___: widths.append(len(batch.inputs.ids)))
    torch.manual_seed(1)
    losses = fit(ours, loader(ours, shuffle=True), callbacks=[seen, Throughput()], accumulate_grad_batches=accumulation)
    torch.manual_seed(1)
    fit(plain, loader(ours, shuffle=True), accumulate_grad_batches=accumulation)
    assert_same_weights(ours, plain, 1e-4)
    steps = [step for epoch in torch.tensor(plain.losses).view(2, -1) for step in epoch.split(accumulation)]
    assert losses == pytest.approx([float(step.mean()) for step in steps], abs=1e-4)
    assert max(widths) < 4


@KINDS
def test_a_loader_of_ones_own_is_scored_and_predicted_for(models, name):
    module = each_kind(models, name)
    fit(module, loader(module), loader(module), callbacks=[BestCheckpoint("saved"), Samples(dirpath="samples")])
    (scores,) = trainer().validate(module, loader(module, TEXTS[:4]), verbose=False)
    expected = module.eval()(**next(iter(loader(module)))).loss.item()
    assert scores["eval_loss"] == pytest.approx(expected, abs=1e-5)
    records = [record for batch in trainer().predict(module, loader(module)) for record in batch]
    assert [record["index"] for record in records] == list(range(22))
    direct = module.predict_texts(TEXTS)
    assert [each["prediction"] for each in records] == pytest.approx([each["prediction"] for each in direct], abs=1e-4)


def test_with_a_loader_of_ones_own_a_resume_at_an_epochs_end_is_exact_dropout_included(models):
    whole, resumed = (classifier(models, label_names=NAMES, dropout=0.2, schedule="linear") for _ in range(2))
    fit(
        whole,
        loader(whole),
        callbacks=[stock.ModelCheckpoint("saved", "{epoch}", save_top_k=-1)],
        enable_checkpointing=True,
    )
    fit(resumed, loader(whole), ckpt_path="saved/epoch=0.ckpt")
    assert_same_weights(whole, resumed, 0)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda batch: tuple(batch.values()), "is a tuple"),
        (lambda batch: {"text": ["a"]}, "has text"),
        (lambda batch: {"input_ids": batch["input_ids"]}, "no labels"),
        (lambda batch: {**batch, "labels": batch["labels"] + 1}, "one id below 3"),
        (lambda batch: {**batch, "labels": batch["labels"] / 2}, "one id below 3"),
        (lambda batch: {**batch, "position_ids": batch["input_ids"]}, "position_ids"),
    ],
)
def test_a_batch_that_cannot_be_packed_is_refused(models, change, cause):
    module = classifier(models, label_names=NAMES)
    with pytest.raises(ModelError, match=cause):
        fit(module, DataLoader([change(next(iter(loader(module))))], None, collate_fn=lambda batch: batch))


def test_labels_padded_with_the_pad_token_and_unknown_classes_are_refused(models):
    module = each_kind(models, "qna")
    batch = module.tokenizer(TEXTS[:2], text_target=["a", "water water"], padding=True, return_tensors="pt")
    with pytest.raises(ModelError, match="-100"):
        fit(module, DataLoader([batch], None))
    with pytest.raises(ModelError, match="label_names"):
        fit(module := classifier(models), loader(module))
