"""What decides the kernels of a GPU, as far as it shows on the CPU."""

import lightning
import pytest
import torch

from datamodules import ClassificationDataModule, QnADataModule
from lit_models import BertClassifier, T5QnA
from tests.lit_models.training.helpers import Collected
from tests.support import trainer, write_csv


@pytest.mark.parametrize("static", [False, True])
def test_cudnn_attention_is_off_in_a_run_and_is_put_back(models, static):
    seen = set()
    torch.backends.cuda.enable_cudnn_sdp(True)  # A fit that another test broke off may have left it off.

    class Note(lightning.Callback):
        def on_after_backward(self, *_):
            seen.add(torch.backends.cuda.cudnn_sdp_enabled())

        on_validation_batch_end = on_after_backward

    data = QnADataModule(train="sample:qna", static_shapes=static)
    trainer(max_steps=1, val_check_interval=1, callbacks=[Note()]).fit(T5QnA(models["t5"], max_new_tokens=2), data)
    assert seen == {False}
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_dropout_is_on_in_training_and_off_in_validation(models):
    write_csv("one.csv", [("text", "label"), ("where is my parcel", "a")])
    log = Collected()
    for epochs, start in ((3, None), (6, "three.ckpt")):
        module = BertClassifier(models["bert"], dropout=0.5, lr=0.0, label_names=["a", "b"])
        run = trainer(max_epochs=epochs, logger=log, log_every_n_steps=1)
        run.fit(module, ClassificationDataModule(train="one.csv", val="one.csv"), ckpt_path=start)
        run.save_checkpoint("three.ckpt")
    assert len(set(log.series("train_loss"))) == 6
    assert len(log.series("eval_loss")) == 6
    assert len(set(log.series("eval_loss"))) == 1
