import os
import types
from importlib.util import find_spec

import pytest
import torch

from tests.support import refusal, task

pytestmark = pytest.mark.usefixtures("own_environment")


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


def test_a_missing_device_is_named(models, capsys, monkeypatch, install):
    install("torch_neuronx")
    install("torch_npu")
    monkeypatch.setattr(torch, "get_device_module", lambda _: types.SimpleNamespace(is_available=bool))
    assert "no Neuron device" in refusal(capsys, "fit", *task("qna", models, trainer__accelerator="neuron"))
    assert "finds no npu device" in refusal(capsys, "fit", *task("qna", models, trainer__accelerator="npu"))
