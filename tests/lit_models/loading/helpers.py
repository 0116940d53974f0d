"""What the tests of loading share."""

import torch

from datamodules import ClassificationDataModule, QnADataModule, TranslationDataModule
from lit_models import BertClassifier, TextModule, Translator
from tests.support import sample_part, trainer

IDS = torch.tensor([[5, 17, 99, 42, 1]])


V1_1 = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}


def logits(model):
    extra = {"decoder_input_ids": IDS} if model.config.is_encoder_decoder else {}
    return model.eval()(input_ids=IDS, **extra).logits.detach()


def data_for(module):
    if isinstance(module, BertClassifier):
        return ClassificationDataModule(train="sample:classification", val_fraction=0)
    if isinstance(module, Translator):
        return TranslationDataModule(train="sample:translation", val_fraction=0)
    return QnADataModule(train=sample_part("qna", "train"), val_fraction=0)


def trained_and_reloaded(module):
    """Train 3 steps, checkpoint, save a folder from the checkpoint, and load it with plain transformers."""
    run = trainer(max_steps=3)
    run.fit(module, data_for(module))
    run.save_checkpoint("three.ckpt")
    loaded = TextModule.load_from_checkpoint("three.ckpt")
    loaded.save_pretrained("saved")
    plain = module.model_kind.auto_class.from_pretrained("saved")
    torch.testing.assert_close(logits(loaded.model), logits(module.model), rtol=0, atol=0)
    torch.testing.assert_close(logits(plain), logits(module.model), rtol=2e-6, atol=1e-5)
    return plain
