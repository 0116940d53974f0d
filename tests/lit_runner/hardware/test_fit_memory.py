import sys

import pytest
import torch

from lit_models import T5QnA
from lit_runner.hardware import host_memory
from lit_runner.hardware.fit_memory import least_that_fits
from tests.support import logged, refusal, run, task


@pytest.mark.parametrize("needed", range(1, 14))
def test_the_search_finds_the_least_that_fits(needed):
    assert least_that_fits(lambda trial: trial >= needed, 2, 12) == (max(2, needed) if needed <= 12 else None)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the limit.")
def test_on_the_cpu_the_free_memory_is_the_limit(models, monkeypatch, capsys):
    def hungry(self, batch, loss=T5QnA.training_loss):
        torch.empty(len(batch.examples), 2**30, dtype=torch.uint8)  # Never touched, so Linux grants it.
        return loss(self, batch)

    monkeypatch.setattr("lit_models.T5QnA.training_loss", hungry)
    monkeypatch.setattr(host_memory, "_free_bytes", lambda: 2 * 2**30)
    run("fit", *task("qna", models, fit_memory=True, val_every_n_steps=3, trainer__max_steps=7))
    assert "fits with --trainer.accumulate_grad_batches 4." in capsys.readouterr().err
    assert list(logged("run", "eval_loss")) == [3, 6, 7]


def test_with_cuda_graphs_a_validation_has_to_fit_beside_the_step(models, monkeypatch, capsys):
    def hungry(self, batch, loss=T5QnA.training_loss):
        if not torch.is_grad_enabled():
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return loss(self, batch)

    monkeypatch.setattr("lit_models.T5QnA.training_loss", hungry)
    monkeypatch.setattr("lit_models.speed.compiling._HAVE_CUDA_GRAPHS", ("cpu",))
    assert "does not fit" in refusal(capsys, "fit", *task("qna", models, fit_memory=True, model__compile=True))


def test_fit_memory_is_refused_with_sharding(models, capsys):
    assert "fsdp2" in refusal(capsys, "fit", *task("qna", models, fit_memory=True, trainer__strategy="fsdp2"))


def test_more_devices_than_examples_get_a_warning(models, capsys):
    run("fit", *task("classification", models, trainer__accumulate_grad_batches=5, trainer__max_steps=1))
    assert "some run on filler" in capsys.readouterr().err
