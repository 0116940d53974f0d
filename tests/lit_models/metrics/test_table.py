from dataclasses import replace

import pytest

from datamodules import QnADataModule
from lit_models import (
    BertClassifier,
    ModelError,
    T5QnA,
)
from tests.lit_models.habits import NAMES, data
from tests.support import trainer


def test_other_outputs_of_a_decoder_leave_the_loss_its_interval(models):
    class Copied(T5QnA):
        def evaluate_batch(self, batch):
            evaluated = super().evaluate_batch(batch)
            return replace(evaluated, outputs=evaluated.outputs.clone())

    rows = QnADataModule(val="sample:qna", max_val_examples=12)
    trainer().validate(module := Copied(models["t5"], max_new_tokens=2), rows, verbose=False)
    assert "eval_loss" in module.verdict.intervals


def test_the_scores_are_those_of_the_records_and_records_of_another_form_are_refused(models):
    class AlwaysFirst(BertClassifier):
        answer = NAMES[0]

        def predict(self, batch, outputs=None):
            return [record | {"prediction": self.answer} for record in super().predict(batch, outputs)]

    module, source = AlwaysFirst(models["bert"], label_names=NAMES), data()
    (scores,) = trainer().validate(module, source, verbose=False)
    targets = [example.references[0] for batch in source.val_dataloader() for example in batch.examples]
    assert scores["eval_acc"] == pytest.approx(targets.count(NAMES[0]) / len(targets))
    module.answer = "none of them"
    with pytest.raises(ModelError, match="ClassScorer cannot score the records"):
        trainer().validate(module, source, verbose=False)
