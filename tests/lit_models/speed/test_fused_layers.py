import copy

import pytest
import torch
import transformers as hf

from lit_models.speed.fused_layers import fuse_layers
from tests.tiny import T5


@pytest.mark.parametrize("device_type", ["cuda", "cpu"])
@pytest.mark.parametrize("config_class", [hf.T5Config, hf.MT5Config, hf.UMT5Config])
def test_fused_layers_give_the_same_loss_and_gradients_and_a_copy_uses_its_own_weights(config_class, device_type):
    config = config_class(**T5, vocab_size=50, feed_forward_proj="gated-gelu")
    plain = hf.AutoModelForSeq2SeqLM.from_config(config).double().eval()
    original = copy.deepcopy(plain)
    fuse_layers(original, device_type)
    fused = copy.deepcopy(original)
    tables = sum(name.endswith("relative_attention_bias") for name, _ in fused.named_modules())
    expected = 4 * config.num_decoder_layers + 8 + (tables if device_type == "cpu" else 0)
    assert sum("forward" in vars(layer) for layer in fused.modules()) == expected
    ids = torch.randint(2, 50, (2, 7))
    results = []
    for model in (plain, fused):
        loss = model(input_ids=ids, labels=ids).loss
        loss.backward()
        results.append([loss, *(weight.grad for weight in model.parameters())])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)  # The plain norm rounds to fp32.
