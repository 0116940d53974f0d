import pytest
import torch

from datamodules import QnADataModule
from lit_models import T5QnA, base
from lit_models.speed.clipping import can_clip_in_step
from tests.support import trainer


@pytest.mark.parametrize("max_norm", [1e-3, 1e6])
def test_clipping_within_the_step_gives_the_moments_of_lightnings_clipping(models, monkeypatch, max_norm):
    answers = []

    def noting(optimizer):
        answers.append(can_clip_in_step(optimizer))
        return answers[-1]

    moments = []
    for can_clip in (noting, lambda _: False):
        monkeypatch.setattr(base, "can_clip_in_step", can_clip)
        fitted = trainer(max_steps=3, limit_val_batches=0, gradient_clip_val=max_norm)
        fitted.fit(T5QnA(models["t5"], dropout=0.0), QnADataModule(train="sample:qna"))
        (optimizer,) = fitted.optimizers
        assert not hasattr(optimizer, "grad_scale")
        moments.append(torch.cat([state["exp_avg"].flatten() for state in optimizer.state.values()]))
    assert answers == [True] * 3
    assert (moments[0] - moments[1]).norm() < 1e-3 * moments[1].norm()
