import os
import types
from pathlib import Path

import pytest
import torch

from lit_runner.errors import UsageError
from lit_runner.hardware import neuron
from lit_runner.runs.folder import RunFolder

pytestmark = pytest.mark.usefixtures("own_environment")


def test_torchneuron_joins_its_group_before_it_touches_the_device(monkeypatch, install):
    calls = []
    install("torch_neuronx")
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
