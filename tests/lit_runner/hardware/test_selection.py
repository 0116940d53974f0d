"""Devices that this machine does not have: their wiring, driven through the CPU."""

import json
import logging
import os
import sys
import types
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path

import lightning
import pytest
import torch
from lightning.pytorch.strategies import DDPStrategy

from lit_runner.errors import UsageError
from lit_runner.hardware import neuron, xla
from lit_runner.hardware.native import NativeAccelerator, NativeDDPStrategy
from lit_runner.runs.folder import RunFolder
from tests.support import ROOT, finish, logged, refusal, run, spawn, task, trainer, with_callback


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))


def install(monkeypatch, name):
    module = types.ModuleType(name)
    module.__spec__ = ModuleSpec(name, None)
    monkeypatch.setitem(sys.modules, name, module)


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


@pytest.mark.parametrize(
    ("overlay", "package"),
    [("xla", "torch-xla"), ("tpu", "torch-xla[tpu]"), ("trainium", "torch-neuronx"), ("ascend", "torch-npu")],
)
def test_a_missing_package_is_named(models, capsys, overlay, package):
    if "xla" in package and find_spec("torch_xla"):
        pytest.skip("torch-xla is installed")
    args = task("qna", models, trainer__accelerator=..., trainer__precision=...)
    assert package in refusal(capsys, "fit", *args, f"--config=hardware/{overlay}")
    assert os.listdir() == []


def test_a_missing_device_is_named(models, capsys, monkeypatch):
    install(monkeypatch, "torch_neuronx")
    install(monkeypatch, "torch_npu")
    monkeypatch.setattr(torch, "get_device_module", lambda _: types.SimpleNamespace(is_available=bool))
    assert "no Neuron device" in refusal(capsys, "fit", *task("qna", models, trainer__accelerator="neuron"))
    assert "finds no npu device" in refusal(capsys, "fit", *task("qna", models, trainer__accelerator="npu"))


def test_torchneuron_joins_its_group_before_it_touches_the_device(monkeypatch):
    calls = []
    install(monkeypatch, "torch_neuronx")
    os.environ["WORLD_SIZE"] = "2"
    device = types.SimpleNamespace(is_available=lambda: not calls.append("available"), set_device=calls.append)
    monkeypatch.setattr(torch, "get_device_module", lambda _: device)
    monkeypatch.setattr(torch.distributed, "init_process_group", calls.append)
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: "neuron" in calls)
    neuron.NeuronAccelerator().setup_device(types.SimpleNamespace(type="neuron", index=1))
    assert calls == ["neuron", "available"]


def test_several_neuron_cores_need_torchrun():
    assert neuron.device_count("auto", 1) == 1
    with pytest.raises(UsageError, match="torchrun"):
        neuron.device_count(2, 1)


def test_the_neuron_cache_lies_with_the_checkpoints_and_the_users_flags_stay(monkeypatch):
    os.environ["NEURON_CC_FLAGS"] = "--model-type transformer"
    for _ in range(2):
        neuron.keep_compiler_cache(RunFolder(Path("run")))
    assert os.environ["NEURON_CC_FLAGS"] == "--model-type transformer --retry_failed_compilation"
    assert os.environ.pop("NEURON_COMPILE_CACHE_URL") == str(Path.cwd() / "run/checkpoints/neuron-cache")
    neuron.keep_compiler_cache(RunFolder(Path("copy"), "s3://bucket/run"))
    assert os.environ.pop("NEURON_COMPILE_CACHE_URL") == "s3://bucket/run/checkpoints/neuron-cache"
    os.environ["NEURON_CC_FLAGS"] = "--cache_dir=/mine"
    neuron.keep_compiler_cache(RunFolder(Path("run")))
    assert "NEURON_COMPILE_CACHE_URL" not in os.environ
    monkeypatch.setattr(neuron, "is_native", lambda: True)
    neuron.keep_compiler_cache(RunFolder(Path("run")))
    assert os.environ["TORCH_NEURONX_NEFF_CACHE_DIR"] == str(Path.cwd() / "run/checkpoints/neuron-cache/neff")


@pytest.mark.skipif(bool(find_spec("torch_xla")), reason="real torch-xla must never be left to ask")
@pytest.mark.parametrize(("device", "guarded"), [("NEURON", True), ("CPU", True), (None, True), ("TPU", False)])
def test_off_a_tpu_the_metadata_service_is_skipped_before_a_trainer_is_built(models, monkeypatch, device, guarded):
    os.environ.update({"PJRT_DEVICE": device} if device else {})
    monkeypatch.setattr(xla, "find_spec", lambda name: name == "torch_xla")
    seen = {}

    def build(*_, **__):
        seen.update(os.environ)
        raise KeyError("far enough")

    monkeypatch.setattr("lit_runner.cli.TextCLI.instantiate_trainer", build)
    with pytest.raises(KeyError, match="far enough"):
        run("fit", *task("qna", models))
    assert ("TPU_SKIP_MDS_QUERY" in seen, "TPU_ACCELERATOR_TYPE" in seen) == (guarded, guarded)


def test_a_root_handler_such_as_torch_xlas_does_not_repeat_our_lines(models, capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler(sys.stderr)])
    run("fit", *task("qna", models, trainer__max_steps=1))
    assert capsys.readouterr().err.count("parameters for 1 steps") == 1
