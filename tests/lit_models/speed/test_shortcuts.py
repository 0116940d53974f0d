import pytest

from datamodules import MaskedTextDataModule, QnADataModule
from lit_models import (
    BertMLM,
    T5QnA,
)


@pytest.mark.parametrize(
    ("cls", "base", "data_class", "source"),
    [(T5QnA, "t5", QnADataModule, "sample:qna"), (BertMLM, "bert", MaskedTextDataModule, "sample:mlm")],
)
def test_a_loss_of_ones_own_is_not_passed_over_by_the_head_in_chunks(models, cls, base, data_class, source):
    class Doubled(cls):
        def loss_sum(self, logits, batch, label_smoothing=0.0):
            return 2 * super().loss_sum(logits, batch, label_smoothing)

    losses = []
    for module in (cls(models[base]).eval(), Doubled(models[base]).eval()):
        rows = data_class(train=source, val_fraction=0, global_batch_size=2, max_input_length=32)
        rows.prepare(module, "fit")
        batch = next(iter(rows.train_dataloader()))
        losses.append([module.training_loss(batch).item(), module.evaluate_batch(batch).loss_sum.item()])
    assert losses[1] == pytest.approx([2 * each for each in losses[0]], rel=1e-5)
