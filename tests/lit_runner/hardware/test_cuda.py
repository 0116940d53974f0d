import torch

from tests.support import refusal, task


def test_an_old_driver_or_gpu_is_a_clear_error(models, monkeypatch, capsys):
    def too_old():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12020). Please update it.")

    args = task("qna", models, trainer__accelerator="auto")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "init", too_old)
    assert "too old (found version 12020). Update the NVIDIA driver" in refusal(capsys, "fit", *args)
    for name, value in {
        "init": None,
        "get_arch_list": ["sm_75", "sm_90a"],
        "get_device_capability": (7, 0),
        "get_device_name": "V100",
    }.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    assert "no kernels for the V100" in refusal(capsys, "fit", *args)
