from datamodules import QnADataModule
from lit_models import T5QnA
from tests.support import trainer


def test_the_loss_and_the_generation_share_one_run_of_the_encoder(models):
    module, runs = T5QnA(models["t5"], max_new_tokens=2), []
    module.model.get_encoder().register_forward_hook(lambda *_: runs.append(True))
    trainer(limit_test_batches=3).test(module, QnADataModule(test="sample:qna", eval_batch_size=4), verbose=False)
    assert len(runs) == 3
