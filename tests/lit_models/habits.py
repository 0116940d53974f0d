"""Our modules beside a plain LightningModule that should train alike."""

import copy

import lightning
import torch
import transformers as hf
from lightning.pytorch import callbacks as stock
from torch.utils.data import DataLoader

from datamodules import ClassificationDataModule
from lit_models import (
    BertClassifier,
    Regressor,
    T5QnA,
)
from tests.support import Recorder, trainer

TEXTS = [f"{'the river and the sea ' * (n % 4)}question {n}" for n in range(22)]


ROWS = [{"text": text, "label": "abc"[n % 3]} for n, text in enumerate(TEXTS)]


NAMES = ["a", "b", "c"]


STEADY = {"dropout": 0.0, "eps": 1e-3, "schedule": "constant", "lr": 0.003}


def classifier(models, cls=BertClassifier, **options):
    return cls(models["bert"], **STEADY | options)


def data(**options):
    return ClassificationDataModule(**{"train": ROWS, "val": ROWS[:7], "global_batch_size": 4} | options)


class Plain(lightning.LightningModule):
    def __init__(self, module):
        super().__init__()
        self.model, self.lr, self.losses = copy.deepcopy(module.model), module.lr, []

    def training_step(self, batch, batch_idx):
        self.losses.append((loss := self.model(**batch).loss).item())
        return loss

    def configure_optimizers(self):
        trained = [each for each in self.parameters() if each.requires_grad]
        return torch.optim.AdamW(trained, lr=self.lr, eps=1e-3, weight_decay=0)


class Logged(lightning.Callback):
    def __init__(self, name="train_loss"):
        self.name, self.values = name, {}

    def on_train_batch_start(self, trainer, *_):
        if self.name in trainer.callback_metrics:
            self.values[trainer.global_step] = float(trainer.callback_metrics[self.name])

    on_train_end = on_train_batch_start


def fit(module, *loaders, callbacks=(), ckpt_path=None, **options):
    """The losses that it logs."""
    logged = Logged()
    saves = any(isinstance(each, stock.Checkpoint) for each in callbacks)
    defaults = {"max_epochs": 2, "log_every_n_steps": 1, "enable_checkpointing": saves}
    run = trainer(callbacks=[*callbacks, logged], **defaults | options)
    run.fit(module, *loaders, ckpt_path=ckpt_path)
    return list(logged.values.values())


def loader(module, texts=TEXTS, **options):
    tokenizer = module.tokenizer
    if isinstance(module, T5QnA):
        rows = [dict(tokenizer(text, text_target="water " * (1 + len(text) % 3))) for text in texts]
        return DataLoader(rows, 4, collate_fn=hf.DataCollatorForSeq2Seq(tokenizer, module.model), **options)
    label = (lambda n: n / 7) if isinstance(module, Regressor) else (lambda n: n % 3)
    rows = [dict(tokenizer(text), label=label(TEXTS.index(text))) for text in texts]
    return DataLoader(rows, 4, collate_fn=hf.DataCollatorWithPadding(tokenizer), **options)


def in_our_order(module, **options):
    """A plain loader with the examples that the data module gives each step."""
    recorder = Recorder()
    fit(copy.deepcopy(module), data(), callbacks=[recorder], max_epochs=1, **options)
    return loader(module, [text for step in recorder.steps.values() for text in step])


def assert_same_weights(ours, theirs, atol=2e-5):
    torch.testing.assert_close(ours.model.state_dict(), theirs.model.state_dict(), atol=atol, rtol=0)
