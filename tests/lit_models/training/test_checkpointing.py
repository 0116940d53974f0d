from callbacks import BestCheckpoint
from lit_models import (
    TextModule,
)
from tests.lit_models.habits import assert_same_weights, classifier, data, fit


def test_a_base_weight_that_is_unfrozen_under_lora_is_saved(models):
    module = classifier(models, lora_rank=2)
    module.model.get_input_embeddings().requires_grad_(True)
    fit(module, data(), callbacks=[BestCheckpoint("saved")], enable_checkpointing=True)
    assert_same_weights(module, TextModule.load_from_checkpoint("saved/last.ckpt"), 0)
