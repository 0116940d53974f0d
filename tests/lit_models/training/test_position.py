import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from datamodules import DataError
from lit_models import T5QnA
from tests.lit_models.training.helpers import questions
from tests.support import Recorder, trainer


@pytest.mark.filterwarnings("error:.*dataloader is not resumable")
def test_a_stock_checkpoint_callback_resumes_exactly_with_another_accumulation(models):
    def fit(start, accumulation, *callbacks):
        module, recorder = T5QnA(models["t5"], dropout=0.0, lr=0.001, eps=1e-3), Recorder()
        run = trainer(
            max_epochs=2,
            accumulate_grad_batches=accumulation,
            callbacks=[recorder, *callbacks],
            enable_checkpointing=bool(callbacks),
        )
        run.fit(module, questions(), ckpt_path=start)
        return module.state_dict(), {step: sorted(texts) for step, texts in recorder.steps.items()}

    weights, steps = fit(None, 1, ModelCheckpoint("saved", "{step}", save_top_k=-1, every_n_train_steps=1))
    for step in (3, 10, 13):
        resumed_weights, resumed_steps = fit(f"saved/step={step}.ckpt", 3)
        assert resumed_steps == {number: texts for number, texts in steps.items() if number > step}
        torch.testing.assert_close(resumed_weights, weights, atol=1e-5, rtol=0)
    with pytest.raises(DataError, match="global_batch_size"):
        trainer(max_epochs=2).fit(T5QnA(models["t5"]), questions(global_batch_size=5), ckpt_path="saved/step=3.ckpt")


def test_limit_train_batches_shortens_the_epoch_by_whole_steps(models):
    recorder = Recorder()
    trainer(max_epochs=2, limit_train_batches=5, accumulate_grad_batches=2, callbacks=[recorder]).fit(
        T5QnA(models["t5"]), questions()
    )
    assert [len(texts) for texts in recorder.steps.values()] == [4] * 6
