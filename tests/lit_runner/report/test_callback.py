from pathlib import Path

from datamodules import ClassificationDataModule
from lit_models import BertClassifier
from lit_runner import Report
from tests.support import logged, sample_part, trainer


def test_a_users_own_trainer_leaves_a_report_of_its_best_validation(models):
    sources = {split: sample_part("classification", split) for split in ("train", "val")}
    data = ClassificationDataModule(**sources, global_batch_size=20)
    trainer(max_epochs=2, callbacks=[Report("mine")]).fit(BertClassifier(models["bert"]), data)
    page = Path("mine/report.html").read_text()
    assert f"Best eval_acc <b>{max(logged('mine', 'eval_acc').values()):.4f}</b>" in page
    assert "Predictions, worst first" in page
