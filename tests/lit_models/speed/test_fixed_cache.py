import pytest
import torch
import transformers as hf

from lit_models import T5QnA
from lit_models.architectures.masks import padding_mask
from lit_models.speed.fixed_cache import FixedCache


@pytest.mark.parametrize("name", ["t5", "umt5", "bart-seq2seq", "marian", "nllb", "t5gemma"])
@torch.no_grad()
def test_the_fixed_cache_gives_the_logits_of_a_whole_pass_from_one_token_in_one_shape(models, name):
    module = T5QnA(models[name], max_new_tokens=7).eval()
    module.configure_model()
    model, ids, mask = module.model, torch.randint(5, 99, (2, 7)), torch.tensor([[1, 1, 1], [1, 1, 0]])
    encoded = model.get_encoder()(input_ids=ids[:, :3], attention_mask=mask)
    plain = hf.AutoModelForSeq2SeqLM.from_pretrained(
        models[name], attn_implementation="eager" if name == "umt5" else None
    )
    whole = plain(input_ids=ids[:, :3], attention_mask=mask, decoder_input_ids=ids).logits
    cache = FixedCache(module.backbone.architecture, model, encoded[0], padding_mask(mask, torch.float32), beams=1)
    for length in range(1, 8):
        torch.testing.assert_close(cache.next_logits(ids[:, :length])[:, 0], whole[:, length - 1], atol=1e-4, rtol=1e-4)
        assert {layer.keys.shape[2] for layer in cache._cache.self_attention_cache.layers} == {6}
