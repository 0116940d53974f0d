import pytest
import torch

import lit_runner
from callbacks import BestCheckpoint
from datamodules import ClassificationDataModule
from lit_models import BertClassifier, ModelError, Seq2SeqModule
from tests.support import checkpoint, left_open, record_of, run, sample_part, trainer


def test_a_script_gets_the_command_lines_run(models):
    run("fit", *left_open("classification", models, trainer__max_epochs=3))
    sources = {split: str(sample_part("classification", split)) for split in ("train", "val")}
    given = {"model": {"pretrained": models["bert+mean"]}, "data": sources, "trainer": {"max_epochs": 3}}
    chosen = lit_runner.choose(BertClassifier, ClassificationDataModule, **given)
    assert chosen.reasons == record_of()["reasons"]
    saving = {"callbacks": [BestCheckpoint("script/checkpoints", **chosen.checkpoint)], "enable_checkpointing": True}
    trainer(**chosen.trainer, **saving).fit(BertClassifier(**chosen.model), ClassificationDataModule(**chosen.data))
    torch.testing.assert_close(checkpoint("script")["state_dict"], checkpoint("run")["state_dict"], atol=0, rtol=0)


class SlowLearner(BertClassifier):
    def __init__(self, pretrained, lr=1e-7, **kwargs):
        super().__init__(pretrained, lr=lr, **kwargs)


def test_the_defaults_of_a_users_own_class_stand(models):
    given = {"model": {"pretrained": models["bert"]}, "data": {"train": "sample:classification"}}
    assert "lr" not in lit_runner.choose(SlowLearner, ClassificationDataModule, **given).model


def test_a_task_without_rules_is_refused():
    with pytest.raises(ModelError, match="has no rules"):
        lit_runner.choose(Seq2SeqModule, ClassificationDataModule, data={})
