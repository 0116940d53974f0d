import os
from contextlib import suppress

import pytest
import torch
from lightning import Callback

import lit_runner
from tests.support import Crash, sample_part


def torch_flags():
    return {
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "warn_only": torch.is_deterministic_algorithms_warn_only_enabled(),
        "benchmark": torch.backends.cudnn.benchmark,
        "cudnn_attention": torch.backends.cuda.cudnn_sdp_enabled(),
        "cublas": os.environ.get("CUBLAS_WORKSPACE_CONFIG"),
    }


class NoteFlags(Callback):
    in_training = None

    def __init__(self, crashes: bool):
        self.crashes = crashes

    def on_train_start(self, *_):
        NoteFlags.in_training = torch_flags()
        if self.crashes:
            raise Crash


@pytest.mark.parametrize("crashes", [False, True])
def test_a_fit_leaves_torchs_flags_as_they_were(models, monkeypatch, crashes):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    monkeypatch.setattr(NoteFlags, "in_training", None)
    monkeypatch.delenv("CUBLAS_WORKSPACE_CONFIG", raising=False)
    before = torch_flags()
    options = {
        "data.train": sample_part("classification", "train"),
        "model.pretrained": models["bert"],
        "trainer.max_steps": 1,
        "trainer.deterministic": "warn",
        "trainer.callbacks": [{"class_path": f"{__name__}.NoteFlags", "init_args": {"crashes": crashes}}],
    }
    with suppress(Crash):
        lit_runner.fit("plain/classification", options)
    assert NoteFlags.in_training["deterministic"] and not NoteFlags.in_training["benchmark"]
    assert torch_flags() == before
