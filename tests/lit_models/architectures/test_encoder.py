import pytest
import torch

from datamodules import TaggingDataModule
from lit_models import Tagger


class OwnLoss(Tagger):
    def loss_sum(self, logits, batch, label_smoothing=0.0):
        assert logits.shape[:2] == batch.inputs.ids.shape
        return super().loss_sum(logits, batch, label_smoothing)


@pytest.mark.parametrize("name", ["bert", "distilbert"])
def test_a_taggers_last_layer_skips_what_has_no_tag_and_changes_no_loss(models, name):
    rows, losses = [], []
    for module_class, chunks in ((Tagger, 0), (OwnLoss, 0), (Tagger, 1)):
        module = module_class(models[name], config_overrides={"chunk_size_feed_forward": chunks}).eval()
        data = TaggingDataModule(train="sample:tagging")
        data.prepare(module, "fit")
        batch, layer = next(iter(data.train_dataloader())), module.backbone.architecture.last_layer(module.model)
        layer.register_forward_hook(lambda _, args, states: rows.append(states.shape[:2].numel()))
        losses.append(module.training_loss(batch))
    assert rows == [batch.step_targets, batch.slots, batch.slots]
    torch.testing.assert_close(losses, losses[:1] * 3)
