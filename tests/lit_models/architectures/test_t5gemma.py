import pytest
import torch
import transformers as hf

from lit_models import ModelError, T5QnA
from tests.support import run, task


def test_t5gemma_resumes_from_its_checkpoint_with_its_head_tied_and_its_dropout_set(models):
    run("fit", *task("qna", models, model__pretrained=models["t5gemma"], model__dropout=0.25, trainer__max_steps=1))
    module = T5QnA.load_from_checkpoint("run/checkpoints/best.ckpt")
    plain = hf.AutoModelForSeq2SeqLM.from_pretrained("run/model")
    for model in (module.model, plain):
        assert model.get_output_embeddings().weight is model.get_decoder().embed_tokens.weight
        assert model.get_encoder().dropout.p == 0.25
    torch.testing.assert_close(plain.state_dict(), module.model.state_dict())
    with pytest.raises(ModelError, match="cannot grow"):
        _ = T5QnA(models["t5gemma"], extra_tokens=["<new>"]).model
