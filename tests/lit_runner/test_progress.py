from lit_models import BertClassifier
from lit_runner.progress import _epoch_and_loss


def test_on_an_accelerator_the_bar_shows_the_loss_that_was_last_logged(models):
    module = BertClassifier(models["bert"], label_names=["a", "b"]).to("meta")
    assert _epoch_and_loss(module) == "epoch 1"
    module.steps.logged_loss = 0.25
    assert _epoch_and_loss(module) == "epoch 1, loss 0.250"
