import json
from pathlib import Path

import pytest
import torch
import transformers as hf

from lit_models import BertClassifier, T5QnA, Translator
from tests.lit_models.loading.helpers import V1_1, logits, trained_and_reloaded


def parameter_count(model):
    return len(list(model.parameters()))


@pytest.mark.parametrize(
    ("module_class", "name", "options", "separate"),
    [
        (T5QnA, "t5", {}, False),
        (T5QnA, "flan", {}, True),
        (T5QnA, "mt5", {}, True),
        (T5QnA, "t5", {"from_scratch": True}, False),
        (T5QnA, "flan", {"from_scratch": True}, True),
        (T5QnA, "t5", {"from_scratch": True, "config_overrides": V1_1}, True),
        (T5QnA, "flan", {"extra_tokens": [f"<mask{n}>" for n in range(9)]}, True),
        (T5QnA, "t5", {"extra_tokens": [f"<mask{n}>" for n in range(9)]}, False),
        (Translator, "mbart25", {}, False),
        (Translator, "mbart50", {"from_scratch": True, "extra_tokens": ["<sep>"]}, False),
        (Translator, "mbart25", {"extra_tokens": ["<sep>"]}, False),
        (Translator, "marian", {}, False),
        (Translator, "marian", {"from_scratch": True}, False),
    ],
)
def test_tying_survives_training_a_checkpoint_and_a_folder(models, module_class, name, options, separate):
    module = module_class(models[name], lr=0.01, **options)
    before = parameter_count(module.model)
    plain = trained_and_reloaded(module)
    assert parameter_count(plain) == parameter_count(module.model) == before
    assert (plain.lm_head.weight is not plain.get_input_embeddings().weight) == separate
    assert json.loads(Path("saved/config.json").read_text())["tie_word_embeddings"] != separate
    assert Path("saved/model.safetensors").stat().st_mode == Path("saved/config.json").stat().st_mode
    assert not isinstance(json.loads(Path("saved/tokenizer_config.json").read_text()).get("extra_special_tokens"), list)
    assert not json.loads(Path("saved/generation_config.json").read_text()).get("_from_model_config")
    assert hf.AutoTokenizer.from_pretrained("saved").get_vocab() == module.tokenizer.get_vocab()


@pytest.mark.parametrize("name", ["t5", "flan"])
def test_added_tokens_leave_the_old_logits_as_they_were(models, name):
    extra = ["<sep>", *(f"<mask{n}>" for n in range(100))]
    old, new = T5QnA(models[name]), T5QnA(models[name], extra_tokens=extra)
    assert logits(new.model).shape[-1] == len(new.tokenizer) == len(old.tokenizer) + 101
    torch.testing.assert_close(logits(new.model)[..., : old.model.config.vocab_size], logits(old.model))
    new.save_pretrained("saved")
    for module in (new, T5QnA("saved")):
        ids = module.tokenizer(["<extra_id_0> a river<sep> the sea"], return_tensors="pt").input_ids
        assert list(map(module.handler.decode, ids.tolist())) == ["a river<sep> the sea"]


def test_a_classifier_takes_added_tokens(models):
    module = BertClassifier(models["bert"], extra_tokens=["<url>"])
    assert (
        trained_and_reloaded(module).get_input_embeddings().num_embeddings
        == module.tokenizer.convert_tokens_to_ids("<url>") + 1
    )


@pytest.mark.hub
@pytest.mark.slow
def test_flan_t5_keeps_its_own_head():
    module = T5QnA("google/flan-t5-small", optimizer="adafactor")
    plain = trained_and_reloaded(module)
    assert not torch.equal(plain.lm_head.weight, plain.shared.weight)
