import pytest

from lit_models import T5QnA
from tests.lit_models.training.helpers import questions
from tests.support import trainer, write_csv


def test_train_loss_is_the_mean_over_the_targets_since_the_last_log(models):
    write_csv("rows.csv", [("question", "answer"), ("one?", "a"), ("two?", "water " * 30), ("three?", "the sea")])
    module, data = (
        T5QnA(models["t5"], lr=0.0, dropout=0.0, max_new_tokens=1),
        questions(train="rows.csv", val="rows.csv", global_batch_size=1),
    )
    run = trainer(max_epochs=1, log_every_n_steps=3)
    run.fit(module, data)
    assert float(run.callback_metrics["train_loss"]) == pytest.approx(
        float(run.callback_metrics["eval_loss"]), abs=1e-5
    )
