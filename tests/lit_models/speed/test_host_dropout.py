import pytest
import torch

from datamodules import ClassificationDataModule, QnADataModule
from lit_models import BertClassifier, T5QnA
from lit_models.speed import host_dropout
from tests.support import Recorder, trainer


def test_small_and_large_tensors_are_dropped_alike(monkeypatch):
    values = torch.randn(30, 7, requires_grad=True)
    results = []
    for few_elements in (0, 1000):
        monkeypatch.setattr(host_dropout, "_FEW_ELEMENTS", few_elements)
        torch.manual_seed(0)
        dropped = host_dropout.drop(values, 0.3)
        results.append((dropped, *torch.autograd.grad(dropped.square().sum(), values)))
    torch.testing.assert_close(*results)


def test_host_dropout_drops_its_share_keeps_the_mean_and_follows_torchs_seed():
    layer, values = host_dropout.HostDropout(0.1), torch.ones(500, 401, requires_grad=True)
    torch.manual_seed(0)
    first, second = layer(values), layer(values)
    assert float((first == 0).float().mean()) == pytest.approx(0.1, abs=0.003)
    assert float(first.mean()) == pytest.approx(1, abs=0.003)
    assert float(((first == 0) & (second == 0)).float().mean()) == pytest.approx(0.01, abs=0.001)
    assert torch.equal(torch.autograd.grad(first.sum(), values)[0], first)
    torch.manual_seed(0)
    assert torch.equal(layer(values), first)
    assert layer.eval()(values) is values


@pytest.mark.parametrize(
    ("module_class", "data_class", "name"),
    [(T5QnA, QnADataModule, "t5"), (BertClassifier, ClassificationDataModule, "bert")],
)
def test_recomputation_draws_the_same_masks(models, module_class, data_class, name):
    gradients = []
    for recomputes in (False, True):
        recorder = Recorder()
        module = module_class(models[name], dropout=0.3, gradient_checkpointing=recomputes)
        trainer(max_steps=1, limit_val_batches=0, callbacks=[recorder]).fit(
            module, data_class(train=f"sample:{module.spec.name}")
        )
        gradients.append(recorder.gradient)
    torch.testing.assert_close(*gradients)
