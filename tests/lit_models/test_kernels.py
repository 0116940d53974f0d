"""What decides the kernels of a GPU, as far as it shows on the CPU."""

import lightning
import pytest
import torch

from datamodules import QnADataModule, TranslationDataModule
from lit_models import T5QnA, Translator
from lit_models.speed import output_head
from tests.support import Recorder, trainer


def test_t5s_position_bias_has_the_layout_of_the_fused_kernels(models):
    attention = T5QnA(models["t5"]).model.encoder.block[0].layer[0].SelfAttention
    assert attention.compute_bias(5, 7).is_contiguous()


@pytest.mark.parametrize("static", [False, True])
def test_cudnn_attention_is_off_while_shapes_vary_and_is_put_back(models, static):
    seen = set()
    torch.backends.cuda.enable_cudnn_sdp(True)  # A fit that another test broke off may have left it off.

    class Note(lightning.Callback):
        def on_after_backward(self, *_):
            seen.add(torch.backends.cuda.cudnn_sdp_enabled())

        on_validation_batch_end = on_after_backward

    data = QnADataModule(train="sample:qna", static_shapes=static)
    trainer(max_steps=1, val_check_interval=1, callbacks=[Note()]).fit(T5QnA(models["t5"], max_new_tokens=2), data)
    assert seen == {static}
    assert torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.skipif(not output_head._HAVE_LINEAR_CROSS_ENTROPY, reason="torch is too old.")
def test_torchs_chunked_head_gives_the_loss_and_gradients_of_ours(monkeypatch):
    hidden, weight = torch.randn(300, 8, requires_grad=True), torch.randn(50, 8, requires_grad=True)
    head, results = (
        (hidden, weight, torch.randn(1, 50), torch.randint(50, (300,)).index_fill(0, torch.tensor(7), -100)),
        [],
    )
    monkeypatch.setattr(output_head, "_LOGITS_AT_ONCE", 1)
    for devices in ((), ("cpu",)):
        monkeypatch.setattr(output_head, "_HAVE_LINEAR_CROSS_ENTROPY", devices)
        loss = output_head.summed_cross_entropy(*head)
        results.append((loss, *torch.autograd.grad(loss, (hidden, weight))))
    assert "linear_cross_entropy" in type(loss.grad_fn).__name__
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-5)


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
            ).config.encoder_layerdrop
            == rate
        )
