"""Devices that this machine does not have: their wiring, driven through the CPU."""

import json
import types
from pathlib import Path

import lightning
import pytest
import torch
from lightning.pytorch.strategies import DDPStrategy

from lit_runner.errors import UsageError
from lit_runner.hardware.native import NativeAccelerator, NativeDDPStrategy
from tests.support import ROOT, finish, logged, run, spawn, task, trainer, with_callback

pytestmark = pytest.mark.usefixtures("own_environment")


class HostAccelerator(NativeAccelerator):
    device_type, package, backend, how_to_install = "cpu", "torch", "gloo", ""

    @classmethod
    def auto_device_count(cls):
        return 2


class AssertWiring(lightning.Callback):
    def __init__(self, autocast: bool = False):
        self.autocast = autocast

    def on_train_batch_start(self, trainer, module, batch, index):
        assert batch.static
        assert isinstance(trainer.strategy, NativeDDPStrategy) == (trainer.world_size > 1)
        with trainer.precision_plugin.forward_context():
            assert torch.is_autocast_enabled("cpu") == self.autocast


NATIVE = "--trainer.accelerator=" + json.dumps({"class_path": f"{__name__}.HostAccelerator"})


@pytest.mark.slow
def test_a_native_accelerator_trains_as_the_cpu_does_alone_and_in_two_processes(models):
    args = task("qna", models, model__dropout=0.0, model__eps=1e-3, trainer__max_steps=4)
    run("fit", *args, "--run_dir=plain")
    run("fit", *args, NATIVE, "--trainer.devices=1", with_callback(AssertWiring))
    finish(spawn(ROOT / "run.py", "fit", *args, NATIVE, "--run_dir=two", with_callback(AssertWiring)))
    for folder in ("run", "two"):
        for ours, theirs in zip(logged(folder), logged("plain"), strict=True):
            assert ours == pytest.approx(theirs, abs=1e-4)


def test_mixed_precision_autocasts_the_native_device_and_not_cuda(models):
    args = task("classification", models, trainer__precision="bf16-mixed", trainer__max_steps=2, trainer__devices=1)
    run("fit", *args, NATIVE, with_callback(AssertWiring, autocast=True))
    assert Path("run/model/config.json").exists()


def test_a_native_device_never_falls_back_to_the_cpu():
    class Elsewhere(HostAccelerator):
        device_type = "meta"
        is_available = classmethod(lambda cls: True)

    assert Elsewhere().strategy([1], 1).root_device == torch.device("meta", 1)
    with pytest.raises(UsageError, match="runs on cpu, not meta"):
        trainer(accelerator=Elsewhere(), devices=1).strategy.setup_environment()
    with pytest.raises(UsageError, match="there are 2 meta"):
        Elsewhere().strategy(3, 1)


@pytest.mark.skipif(torch.cuda.is_available(), reason="the stream that Lightning opens then exists")
def test_native_ddp_opens_no_cuda_stream(monkeypatch):
    monkeypatch.setattr("lit_runner.hardware.native.DistributedDataParallel", lambda model: model)
    options = {
        "parallel_devices": [torch.device("meta", 0)],
        "cluster_environment": types.SimpleNamespace(local_rank=int),
    }
    assert NativeDDPStrategy(**options)._setup_model("model") == "model"
    with pytest.raises(RuntimeError):
        DDPStrategy(**options)._setup_model("model")
