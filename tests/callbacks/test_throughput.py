import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback

from callbacks import Throughput, gpu_peaks
from datamodules import ClassificationDataModule
from lit_models import BertClassifier, T5QnA
from lit_models.speed.flops import FlopCount
from tests.lit_models.training.helpers import Collected, questions
from tests.support import trainer


@pytest.mark.parametrize(
    ("name", "precision", "teraflops"),
    [
        ("NVIDIA H100 80GB HBM3", "bf16-mixed", 989),
        ("NVIDIA H100 PCIe", "bf16-true", 756),
        ("NVIDIA A100-SXM4-80GB", "16-mixed", 312),
        ("NVIDIA L40S", "bf16-mixed", 362),
        ("NVIDIA L40", "bf16-mixed", None),
        ("NVIDIA RTX A1000", "bf16-mixed", None),
        ("NVIDIA A100-SXM4-80GB MIG 1g.10gb", "bf16-mixed", None),
        ("NVIDIA H200", "32-true", None),
    ],
)
def test_the_peak_of_a_gpu(monkeypatch, name, precision, teraflops):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: name)
    assert gpu_peaks.peak_flops(torch.device("cuda"), precision) == (teraflops and teraflops * 1e12)


@pytest.mark.parametrize("name", ["NVIDIA L4", ""])
def test_only_a_known_gpu_logs_its_share_of_the_peak(models, monkeypatch, name):
    monkeypatch.setattr(gpu_peaks, "_gpu_name", lambda device: name)
    module, log, examples = T5QnA(models["t5"]), Collected(), []
    watch = LambdaCallback(on_train_batch_start=lambda _, __, batch, ___: examples.extend(batch.examples))
    options = {"max_steps": 2, "log_every_n_steps": 2, "accumulate_grad_batches": 2, "precision": "bf16-mixed"}
    trainer(logger=log, callbacks=[Throughput(), watch], **options).fit(module, questions())
    seconds = len(examples) / log.rows[2]["examples_per_second"]
    flops = sum(map(FlopCount.of_model(module.model).of_example, examples))
    assert log.series("peak_flops_fraction") == (
        [pytest.approx(flops / seconds / 121e12, abs=0, rel=1e-6)] if name else []
    )


def test_all_windows_of_a_document_count_towards_the_share_of_the_peak(models, monkeypatch):
    monkeypatch.setattr(gpu_peaks, "_gpu_name", lambda device: "NVIDIA L4")
    monkeypatch.setattr(FlopCount, "of_example", lambda _, example: 121e12 * len(example.input_ids))
    rows = [{"text": "the river " * 40, "label": label} for label in "ab"]
    data = ClassificationDataModule(train=rows, val_fraction=0, max_input_length=24)
    log = Collected()
    options = {"max_steps": 2, "log_every_n_steps": 2, "precision": "bf16-mixed"}
    trainer(logger=log, callbacks=[Throughput()], **options).fit(BertClassifier(models["bert"]), data)
    assert log.rows[2]["peak_flops_fraction"] == pytest.approx(log.rows[2]["tokens_per_second"])
