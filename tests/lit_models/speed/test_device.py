"""What decides the kernels of a GPU, as far as it shows on the CPU."""

import lightning
import pytest
import torch

from datamodules import QnADataModule
from lit_models import T5QnA
from tests.support import trainer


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
