import pytest

from datamodules import TranslationDataModule
from lit_models import Translator
from tests.support import Recorder, trainer


@pytest.mark.parametrize("name", ["nllb", "mbart25"])
def test_layerdrop_discards_a_layer_and_leaves_every_weight_a_gradient(models, name):
    """Ranks that left different weights without one would wait for each other for ever."""
    module, recorder = Translator(models[name], config_overrides={"encoder_layerdrop": 0.999999}), Recorder()
    trainer(max_steps=1, limit_val_batches=0, callbacks=[recorder]).fit(
        module, TranslationDataModule(train="sample:translation")
    )
    assert recorder.gradient.keys() == {name for name, each in module.model.named_parameters() if each.requires_grad}
    assert not any(each.any() for name, each in recorder.gradient.items() if "encoder.layers." in name)
    assert recorder.gradient["model.decoder.layers.0.fc1.weight"].any()
    assert module.model.config.encoder_layerdrop == 0.999999
    for dropout, rate in ((0.0, 0.0), (0.3, 0.5)):
        assert (
            Translator(
                models[name], dropout=dropout, config_overrides={"encoder_layerdrop": 0.5}
            ).backbone.config.encoder_layerdrop
            == rate
        )
