from types import SimpleNamespace

import pytest
import torch

from lit_models import BertClassifier, T5QnA
from lit_runner.fitting import announcing


@pytest.mark.parametrize(
    ("name", "has_bf16", "is_advised"), [("bert", False, True), ("bert", True, False), ("t5", False, False)]
)
def test_fp16_is_advised_only_on_an_old_gpu_and_not_for_t5(models, monkeypatch, name, has_bf16, is_advised):
    monkeypatch.setattr(announcing, "has_native_bf16", lambda kind: has_bf16)
    trainer = SimpleNamespace(strategy=SimpleNamespace(root_device=torch.device("cuda")), precision="32-true")
    module = {"bert": BertClassifier, "t5": T5QnA}[name](models[name])
    assert announcing._would_gain_from_fp16(module, trainer) == is_advised
