"""What people do with any LightningModule. The control is a plain one, around the same transformers model."""

import lightning
import pytest
import torch
from lightning.pytorch import callbacks as stock

from callbacks import BestCheckpoint
from datamodules import DataError, QnADataModule
from lit_models import (
    BertClassifier,
    EncoderModule,
    ModelError,
    Seq2SeqModule,
    T5QnA,
    TextModule,
)
from tests.lit_models.habits import NAMES, Plain, assert_same_weights, classifier, data, fit, in_our_order
from tests.support import Recorder, trainer


def test_overfit_batches_repeats_one_batch_as_a_plain_module_does(models):
    ours = classifier(models, label_names=NAMES)
    plain, batches = Plain(ours), in_our_order(ours)
    losses = fit(ours, data(), overfit_batches=1, max_epochs=5)
    fit(plain, batches, overfit_batches=1, max_epochs=5)
    assert losses == pytest.approx(plain.losses, abs=1e-4)


def test_a_module_has_its_weights_for_whoever_asks(models):
    assert T5QnA(models["t5"]).state_dict()
    assert next(T5QnA(models["t5"]).double().parameters()).dtype == torch.float64
    assert not T5QnA(models["t5"]).eval().model.training
    (frozen := T5QnA(models["t5"])).freeze()
    with pytest.raises(ModelError, match="frozen"):
        fit(frozen, QnADataModule(train="sample:qna"))


def test_an_optimiser_of_ones_own_keeps_its_rates_through_a_resume(models):
    class Own(BertClassifier):
        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9)
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]

    saving = stock.ModelCheckpoint("saved", "{step}", every_n_train_steps=4, save_top_k=-1)
    losses = fit(whole := classifier(models, Own), data(), callbacks=[saving], enable_checkpointing=True)
    resumed = classifier(models, Own)
    assert fit(resumed, data(), ckpt_path="saved/step=4.ckpt") == losses[4:]
    assert_same_weights(whole, resumed, 0)


def test_a_second_fit_goes_on_with_the_same_trainer_and_starts_anew_with_another(models, caplog):
    recorder, whole, source = Recorder(), Recorder(), data()
    fit(classifier(models), source, callbacks=[whole])
    saver, module = BestCheckpoint("saved"), classifier(models)
    run = trainer(max_steps=4, callbacks=[recorder, saver], enable_checkpointing=True)
    run.fit(module, source)
    run.fit_loop.epoch_loop.max_steps = 12
    run.fit(module, source)
    assert recorder.steps == whole.steps

    other = BertClassifier(models["roberta"], label_names=NAMES[::-1])  # Other tokens, and other ids.
    reused = fit(other, source, callbacks=[saver], enable_checkpointing=True, max_epochs=1)
    assert reused == fit(BertClassifier(models["roberta"], label_names=NAMES[::-1]), data(), max_epochs=1)
    assert TextModule.load_from_checkpoint("saved/best.ckpt").model.config.model_type == "roberta"
    assert TextModule.load_from_checkpoint("saved/earlier-1/best.ckpt").model.config.model_type == "bert"
    assert "are now in saved/earlier-1" in caplog.text
    with pytest.raises(DataError, match="another tokenizer"):
        fit(other, data(tokenizer=module.tokenizer))


def public_names(instance):
    return {name for name in dir(instance) if not name.startswith("_")}


def test_the_base_classes_are_small(models):
    class Bare(TextModule):
        model_kind = EncoderModule.model_kind

    of_lightning, of_base = public_names(lightning.LightningModule()), public_names(Bare(models["bert"]))
    assert len(of_base - of_lightning) <= 35
    assert len(public_names(EncoderModule(models["bert"])) - of_base) <= 12
    assert len(public_names(Seq2SeqModule(models["t5"])) - of_base) <= 12
