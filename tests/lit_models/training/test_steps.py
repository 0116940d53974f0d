import pytest
import torch

from callbacks import Samples
from lit_models import (
    BertClassifier,
)
from tests.lit_models.habits import NAMES, Plain, classifier, data, fit, in_our_order
from tests.support import trainer


@pytest.mark.parametrize("own_loader", [False, True])
def test_the_loss_of_an_overridden_training_step_is_the_one_that_is_logged(models, own_loader):
    class Own(BertClassifier):
        def training_step(self, batch, batch_idx):
            return self(**batch).loss if own_loader else torch.nn.functional.cross_entropy(self(batch), batch.labels)

    ours = classifier(models, Own, label_names=NAMES)
    plain, batches = Plain(ours), in_our_order(classifier(models, label_names=NAMES))
    losses = fit(ours, batches if own_loader else data(), max_epochs=1)
    fit(plain, batches, max_epochs=1)
    assert losses == pytest.approx(plain.losses, abs=1e-4)


def test_a_step_that_returns_no_loss_logs_none_and_one_that_validates_by_itself_is_weighed_by_examples(models):
    class Manual(BertClassifier):
        def training_step(self, batch, batch_idx):
            self.manual_backward(self.training_loss(batch))
            self.optimizers().step()
            self.optimizers().zero_grad()

        def validation_step(self, batch, batch_idx):
            self.log("size", float(len(batch.examples)))

    module = classifier(models, Manual)
    module.automatic_optimization = False
    (run := trainer(max_epochs=1, log_every_n_steps=1, callbacks=[Samples()])).fit(module, data())
    assert not {"train_loss", "train_epoch_loss", "eval_loss"} & run.callback_metrics.keys()
    assert float(run.callback_metrics["size"]) == pytest.approx((4 * 4 + 3 * 3) / 7)
