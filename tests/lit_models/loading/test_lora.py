import shutil
from pathlib import Path

import pytest
import torch

from datamodules import QnADataModule
from lit_models import BertClassifier, ModelError, T5QnA, TextModule, Translator
from tests.lit_models.loading.helpers import trained_and_reloaded
from tests.support import trainer


@pytest.mark.parametrize(
    ("module_class", "name", "options"),
    [
        (T5QnA, "flan", {}),
        (T5QnA, "flan", {"extra_tokens": [f"<m{n}>" for n in range(9)], "gradient_checkpointing": True}),
        (Translator, "mbart25", {}),
        (BertClassifier, "bert", {}),
        (BertClassifier, "roberta", {}),
        (BertClassifier, "distilbert", {}),
    ],
)
def test_a_merged_lora_model_gives_the_adapters_outputs(models, module_class, name, options):
    module = module_class(models[name], lora_rank=2, lr=0.01, **options)
    plain = trained_and_reloaded(module)
    assert not any("lora" in key for key in plain.state_dict())
    stored = torch.load("three.ckpt", weights_only=True)["state_dict"]
    assert set(stored) >= {key for key, each in module.named_parameters() if each.requires_grad}
    assert not any("base_layer" in key for key in stored)
    assert all(value.any() for key, value in stored.items() if "lora_B" in key)


def test_a_lora_checkpoint_follows_its_base_and_refuses_another(models):
    trained_and_reloaded(T5QnA(models["t5"], lora_rank=2, lr=0.01))
    assert (
        TextModule.load_from_checkpoint(
            "three.ckpt", pretrained=shutil.copytree(models["t5"], "moved")
        ).backbone.lora_rank
        == 2
    )
    with pytest.raises(ModelError, match="has other weights"):
        TextModule.load_from_checkpoint("three.ckpt", pretrained="saved")


@pytest.mark.hub
def test_a_lora_checkpoint_of_t5_small_is_under_a_tenth_of_the_weights_alone():
    module, run = T5QnA(lora_rank=8), trainer(max_steps=1)
    run.fit(module, QnADataModule(train="sample:qna", global_batch_size=1, val_fraction=0))
    run.save_checkpoint("lora.ckpt")
    assert Path("lora.ckpt").stat().st_size < 0.1 * 4 * sum(each.numel() for each in module.parameters())
