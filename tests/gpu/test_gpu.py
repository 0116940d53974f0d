"""Every task in bf16 with real head sizes: on a GPU where there is one, and else on the CPU as a rehearsal."""

import pytest
import torch
from torch._dynamo.utils import counters

from tests.support import TASKS, Interrupt, exit_status, logged, run, task, with_callback

ON_GPU = torch.cuda.is_available()
# Heads of 64, which the fused attention kernels take.
SIZES = {
    "t5": {"d_model": 128, "d_kv": 64, "num_heads": 2},
    "mbart25": {"d_model": 128, "encoder_attention_heads": 2, "decoder_attention_heads": 2, "init_std": 0.02},
    "bert": {"hidden_size": 128, "num_attention_heads": 2, "initializer_range": 0.02},
}


def real_heads(name, models, **options):
    defaults = {
        "model__from_scratch": True,
        "model__config_overrides": SIZES[TASKS[name]],
        "model__lr": 3e-4,
        "model__dropout": 0.0,
        "trainer__accelerator": "gpu" if ON_GPU else "cpu",
        "trainer__devices": 1,
        "trainer__precision": "bf16-mixed",
        "trainer__max_epochs": 6,
        "trainer__max_steps": 6,
    }
    return task(name, models, **defaults | options)


def assert_close(ours, theirs, rel=0.02):
    for metric in ("train_loss", "eval_loss", "grad_norm"):
        assert logged(ours, metric) == pytest.approx(logged(theirs, metric), rel=rel * (3 if "norm" in metric else 1))


@pytest.mark.parametrize("name", TASKS)
def test_packed_equals_unpacked_and_fp32_on_the_cpu(models, name):
    run("fit", *real_heads(name, models))
    run("fit", *real_heads(name, models, run_dir="unpacked", data__packing=False))
    run("fit", *real_heads(name, models, run_dir="cpu", trainer__accelerator="cpu", trainer__precision="32-true"))
    run("fit", *real_heads(name, models, run_dir="fp32", trainer__precision="32-true"))
    assert_close("run", "unpacked")
    assert_close("run", "cpu")
    assert_close("fp32", "cpu", rel=1e-3)


@pytest.mark.parametrize("name", TASKS)
def test_a_resumed_run_equals_an_unbroken_one(models, name):
    args = real_heads(name, models, model__dropout=0.1)
    run("fit", *args, "--run_dir=unbroken")
    assert exit_status("fit", *args, with_callback(Interrupt, step=3)) == 143
    run("fit", *args)
    assert_close("run", "unbroken", rel=2e-3 if ON_GPU else 0)  # A GPU's atomic adds come in any order.


@pytest.mark.parametrize("name", TASKS)
def test_compiled_equals_eager(models, backend, name):
    """One shape, often enough to be recorded and replayed. Accumulation adds to gradients that a replay would spoil."""
    if not ON_GPU and name != "classification":
        backend("aot_eager")  # The CPU's kernels take minutes to generate, and say nothing about a GPU's.
    options = {"data__global_batch_size": 40, "trainer__accumulate_grad_batches": 2, "trainer__log_every_n_steps": 3}
    options |= {"val_every_n_steps": 3}
    run("fit", *real_heads(name, models, run_dir="eager", **options))
    counters.clear()
    run("fit", *real_heads(name, models, model__compile=True, **options))
    assert_close("run", "eager")
    assert 0 < counters["stats"]["unique_graphs"] <= 4
    assert not counters["graph_break"]
    assert not counters["inductor"]["cudagraph_skips"]


@pytest.mark.gpu
@pytest.mark.parametrize("name", TASKS)
def test_attention_takes_a_fused_kernel_and_never_cudnn(models, name):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        run("fit", *real_heads(name, models, trainer__max_steps=2, trainer__limit_val_batches=0))
    used = {event.key for event in profile.key_averages() if "::_scaled_dot_product" in event.key}
    assert used and not [kernel for kernel in used if "math" in kernel or "cudnn" in kernel]


@pytest.mark.gpu
def test_fit_memory_gets_round_a_real_shortage(models, capsys):
    sizes = {"model__config_overrides": SIZES["t5"] | {"d_ff": 2**16}, "data__global_batch_size": 216}
    args = real_heads("qna", models, data__train="sample:qna", data__val_fraction=0.0, **sizes)
    torch.cuda.empty_cache()
    total = torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction(0.08 + 2 * 2**30 / total)
    try:
        held = torch.empty(int(0.08 * total), dtype=torch.uint8, device="cuda")
        assert exit_status("fit", *args, "--run_dir=full") == 1
        del held
        run("fit", *args, "--fit_memory=true")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "accumulate_grad_batches 1." not in capsys.readouterr().err
