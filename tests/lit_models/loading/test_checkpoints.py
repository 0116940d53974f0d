import shutil
from pathlib import Path

import pytest
import torch

from lit_models import BertClassifier, ModelError, T5QnA, TextModule
from tests.lit_models.training.helpers import questions
from tests.support import trainer


def test_a_checkpoint_made_in_python_loads_as_its_own_class_without_its_base(models):
    base = Path(shutil.copytree(models["flan"], "base"))
    module, run = T5QnA(base, num_beams=2), trainer(max_steps=2)
    run.fit(module, questions(tokenizer=module.tokenizer))
    run.save_checkpoint("made.ckpt")
    shutil.rmtree(base)
    assert torch.load("made.ckpt", weights_only=True)["lit_text"]["format"] == 1
    loaded = TextModule.load_from_checkpoint("made.ckpt")
    assert (type(loaded), loaded.num_beams, loaded.tokenizer("a river")) == (T5QnA, 2, module.tokenizer("a river"))
    torch.testing.assert_close(loaded.state_dict(), module.state_dict(), rtol=0, atol=0)
    with pytest.raises(ModelError, match="T5QnA"):
        BertClassifier.load_from_checkpoint("made.ckpt")
