"""Real torch-xla, on its CPU device."""

import json
import os
from pathlib import Path

import lightning
import pytest
import torch
import torch_xla
import transformers as hf
from torch_xla.debug import metrics

from callbacks import Specialization
from callbacks.xla_compiles import compile_bound, compiles_so_far
from tests.support import (
    Interrupt,
    checkpoint,
    close_to,
    exit_status,
    finish,
    free_port,
    logged,
    read_jsonl,
    refusal,
    run,
    sample_part,
    shapes_of,
    slow,
    slow_but,
    spawn,
    task,
    with_callback,
    write_csv,
)
from tests.test_long_texts import documents

XLA = "--trainer.accelerator=xla"
# Autograd counts the devices at its first backward pass, which in these tests can be on the CPU.
torch_xla.device()


def steady(name, models, **options):
    """Two epochs of four steps, the last of them short. Adam's epsilon keeps rounding from growing."""
    defaults = {"model__dropout": 0.0, "model__eps": 1e-3, "data__global_batch_size": 12, "model__warmup_steps": 2}
    test = {} if "data__train" in options else {"data__test": sample_part(name, "val")}
    return task(name, models, **defaults | test | options)


def rows(run_dir):
    return [{key: value for key, value in row.items() if key != "xla_compiles"} for row in logged(run_dir)]


def assert_same_metrics(ours, theirs, tolerance=1e-4):
    for own, other in zip(rows(ours), rows(theirs), strict=True):
        assert own == pytest.approx(other, abs=tolerance, rel=tolerance)


def tensors_in(value):
    if isinstance(value, dict | list | tuple):
        return [each for part in (value.values() if isinstance(value, dict) else value) for each in tensors_in(part)]
    return [value] if isinstance(value, torch.Tensor) else []


def host_reads():
    fallbacks = sum(metrics.counter_value(name) for name in metrics.counter_names() if name.startswith("aten::"))
    return (metrics.metric_data("TransferFromDeviceTime") or (0,))[0] + fallbacks


class Watch(lightning.Callback):
    """For each batch: its shape, and the compiles and host reads from its start to the start of the next."""

    latest = None

    def __init__(self):
        Watch.latest, self.batches, self.open, self.parameters = self, [], None, set()

    def _turn(self, module, entry=None):
        if self.open:
            self.open["compiles"] += compiles_so_far()
            self.open["reads"] += host_reads()
            self.batches.append(self.open)
        self.open = entry and entry | {"compiles": -compiles_so_far(), "reads": -host_reads()}
        self.parameters.add(len(list(module.parameters())))

    def setup(self, trainer, module, stage):
        self.parameters.add(len(list(module.parameters())))

    teardown = setup

    def on_train_start(self, trainer, module):
        self.bound = compile_bound(trainer, module)

    def on_train_batch_start(self, trainer, module, batch, index):
        assert module.device.type == batch.inputs.ids.device.type == "xla"
        first = index % trainer.accumulate_grad_batches == 0
        self._turn(module, {"step": trainer.global_step + 1, "shape": ("train", first, shapes_of(batch))})

    def on_train_batch_end(self, trainer, module, *_):
        self.open["logs"] = module.steps.logs or trainer.is_last_batch

    def on_validation_batch_start(self, trainer, module, batch, *_):
        self._turn(module, {"step": trainer.global_step, "shape": ("val", shapes_of(batch)), "logs": True})

    def on_validation_epoch_end(self, trainer, module):
        self._turn(module)


@pytest.mark.parametrize("name", slow_but("qna", "tagging"))
def test_each_task_moves_from_the_cpu_and_goes_on_as_it_would_there(models, name):
    args, folders = steady(name, models), ("run", "cpu")
    run("fit", *args, "--run_dir=cpu")
    assert exit_status("fit", *args, with_callback(Interrupt, step=2)) == 143
    run("fit", *args, XLA)
    assert {tensor.device.type for tensor in tensors_in(checkpoint("run"))} == {"cpu"}
    assert_same_metrics("run", "cpu")
    ours, theirs = ([row["prediction"] for row in read_jsonl(f"{each}/test_predictions.jsonl")] for each in folders)
    assert ours == close_to(theirs, 1e-3)
    loader = getattr(hf, hf.AutoConfig.from_pretrained("run/model").architectures[0])
    saved = [loader.from_pretrained(f"{each}/model").state_dict() for each in folders]
    torch.testing.assert_close(*saved, atol=1e-4, rtol=1e-4)
    assert list(logged("run", "xla_compiles")) == list(logged("run", "train_loss"))[2:]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["classification", "regression", "summarization"])
def test_documents_of_several_windows_give_what_they_give_on_the_cpu(models, name):
    labelled = documents(12, "regression" if name == "regression" else "classification")
    source = write_csv("long.csv", [("input", "target"), *labelled])
    args = steady(name, models, data__train=source, data__val=source, data__max_input_length=32)
    run("fit", *args, "--run_dir=cpu")
    run("fit", *args, XLA)
    assert_same_metrics("run", "cpu")


@pytest.mark.slow
def test_ul2_with_masked_heads_gives_what_it_gives_on_the_cpu(models):
    args = steady("mlm", models, data__objective="ul2", model__mask_heads={"encoder": {0: [1]}}, data__test=...)
    run("fit", *args, "--run_dir=cpu")
    run("fit", *args, XLA)
    assert_same_metrics("run", "cpu")


@pytest.mark.slow
def test_a_run_moves_from_xla_to_the_cpu(models):
    args = steady("qna", models, data__test=...)
    run("fit", *args, "--run_dir=cpu")
    assert exit_status("fit", *args, XLA, with_callback(Interrupt, step=3)) == 143
    run("fit", *args)
    assert_same_metrics("run", "cpu")


@pytest.mark.parametrize("name", [slow("qna"), "classification"])
def test_with_dropout_a_resumed_run_equals_an_unbroken_one(models, name):
    args = [*steady(name, models, model__dropout=0.2, data__test=..., trainer__max_steps=5), XLA]
    run("fit", *args, "--run_dir=whole")
    assert exit_status("fit", *args, with_callback(Interrupt, step=3)) == 143
    run("fit", *args)
    assert rows("run") == rows("whole")
    torch.testing.assert_close(checkpoint("run")["state_dict"], checkpoint("whole")["state_dict"], rtol=0, atol=0)
    run("fit", *args, "--run_dir=recomputed", "--model.gradient_checkpointing=true", "--trainer.max_steps=1")
    assert logged("recomputed", "grad_norm")[1] == pytest.approx(logged("whole", "grad_norm")[1], rel=1e-5)


def first_rows(source, count=230):
    path = Path(source.name)
    if source.suffix == ".json":
        path.write_text(json.dumps(json.loads(source.read_text())[:count]))
    else:
        path.write_text("".join(source.read_text().splitlines(keepends=True)[:count]))
    return path


ADAFACTOR = {"model__optimizer": "adafactor", "model__scale_parameter": True, "model__weight_decay": 0.1}


@pytest.mark.parametrize(
    ("name", "source", "options"),
    [
        slow("qna", "webquestions/trainmodel.json", ADAFACTOR | {"model__max_new_tokens": 20}),
        slow("classification", "banking77/test.csv", {"trainer__accumulate_grad_batches": 2}),
        slow("translation", None, {"model__num_beams": 2, "data__packing": False}),
        ("mlm", None, {}),
        slow("mlm", None, {"model__optimizer": "adamw_scaled", "model__weight_decay": 0.1, "model__z_loss": 1e-4}),
    ],
)
def test_compiles_are_bounded_and_a_step_that_does_not_log_reads_nothing(
    models, request, capsys, name, source, options
):
    data = {"data__global_batch_size": 3, "data__eval_batch_size": 5}
    if source:
        path = first_rows(request.getfixturevalue("real_data") / source)
        data = {"data__train": path, "data__global_batch_size": 16, "data__val_fraction": 0.15}
        data |= {"data__eval_batch_size": 16, "data__max_input_length": 48}
    options = data | options | {"trainer__max_epochs": 3, "trainer__log_every_n_steps": 4, "model__warmup_steps": 3}
    run("fit", *task(name, models, **options), XLA, with_callback(Watch))
    watch, seen = Watch.latest, set()
    assert max(logged("run", "xla_compiles").values()) <= watch.bound <= 44
    assert "keeps compiling" not in capsys.readouterr().err
    quiet = [batch for batch in watch.batches if not batch["logs"]]
    assert len(quiet) > 15
    assert [batch for batch in quiet if batch["reads"]] == []
    assert all(batch["reads"] for batch in watch.batches if batch["shape"][0] == "val")
    for batch in watch.batches:
        # By step 6 the optimiser has taken each kind of step.
        assert not (batch["compiles"] and batch["shape"] in seen and batch["step"] > 6), batch
        seen.add(batch["shape"])


@pytest.mark.parametrize(("name", "beams"), [("flan", 1), slow("flan", 3), slow("t5gemma", 1)])
def test_generation_gives_the_cpus_outputs_and_compiles_no_more_for_further_tokens(models, name, beams):
    options = {"model__pretrained": models[name], "model__num_beams": beams, "data__eval_batch_size": 12}
    args = task("qna", models, data__predict=sample_part("qna", "val"), model__max_new_tokens=20, **options)
    args.append("--model.generation={min_new_tokens: 20}")
    run("predict", *args, "--output=cpu.jsonl")
    before = compiles_so_far()
    run("predict", *args, XLA, "--output=xla.jsonl")
    assert read_jsonl("xla.jsonl") == read_jsonl("cpu.jsonl")
    assert compiles_so_far() - before <= 5


def test_changing_shapes_are_warned_of(models, capsys, monkeypatch):
    monkeypatch.setattr("callbacks.xla_compiles.compile_bound", lambda *_: 3)
    args = task("classification", models, data__static_shapes=False, trainer__max_steps=4, trainer__limit_val_batches=0)
    run("fit", *args, XLA)
    assert capsys.readouterr().err.count("XLA keeps compiling") == 1


@pytest.mark.parametrize(("name", "model"), [("qna", "t5"), slow("qna", "flan"), slow("translation", "mbart25")])
def test_tied_weights_stay_tied_and_separate_ones_separate(models, name, model):
    args = steady(name, models, model__pretrained=models[model], trainer__max_steps=2, data__test=...)
    run("fit", *args, XLA, with_callback(Watch), "--trainer.limit_val_batches=0")
    original, saved = (hf.AutoModelForSeq2SeqLM.from_pretrained(each) for each in (models[model], "run/model"))
    assert Watch.latest.parameters == {len(list(original.parameters()))} == {len(list(saved.parameters()))}
    weights = checkpoint("run", "best")["state_dict"]
    torch.testing.assert_close({f"model.{key}": value for key, value in saved.state_dict().items()}, weights)
    assert len({each.data_ptr() for each in weights.values()}) == len(
        {each.data_ptr() for each in saved.state_dict().values()}
    )


@pytest.mark.parametrize(("name", "precision"), [slow("mlm", "bf16-mixed"), ("classification", "bf16-true")])
def test_bf16_is_near_fp32_and_not_equal_to_it(models, name, precision):
    args = steady(name, models, trainer__max_steps=2, data__test=...)
    run("fit", *args, "--run_dir=cpu")
    run("fit", *args, XLA, f"--trainer.precision={precision}")
    assert "XLA_USE_BF16" not in os.environ
    for metric in ("train_loss", "eval_loss"):
        assert 1e-6 < abs(logged("run", metric)[2] - logged("cpu", metric)[2]) < 0.05
    dtype = next(iter(checkpoint("run")["state_dict"].values())).dtype
    assert dtype == (torch.bfloat16 if precision == "bf16-true" else torch.float32)


@pytest.mark.slow
def test_lora_recomputation_and_watched_heads_equal_the_cpu(models):
    args = steady("qna", models, model__lora_rank=2, model__gradient_checkpointing=True, trainer__max_steps=3)
    for more in (["--run_dir=cpu"], [XLA, "--model.compile=true"]):
        run("fit", *args, "--data.test=null", with_callback(Specialization), *more)
    assert_same_metrics("run", "cpu")


def test_a_precompile_pass_leaves_the_run_folder_alone(models, monkeypatch):
    monkeypatch.setenv("NEURON_EXTRACT_GRAPHS_ONLY", "1")
    # Such a pass computes garbage, for which this rate stands.
    run("fit", *steady("mlm", models, model__lr=1e30, trainer__max_steps=3), XLA, with_callback(Watch))
    assert {batch["shape"][0] for batch in Watch.latest.batches} == {"train", "val"}
    assert os.listdir() == []


def test_what_xla_cannot_do_is_refused(models, capsys, monkeypatch):
    args = task("qna", models)
    assert "not on a TPU" in refusal(capsys, "fit", *args, "--config=hardware/tpu", "--trainer.accelerator=tpu")
    assert "bf16-mixed" in refusal(capsys, "fit", *args, XLA, "--trainer.precision=16-mixed")
    assert "fsdp2 does not run on xla" in refusal(capsys, "fit", *args, XLA, "--trainer.strategy=fsdp2")
    monkeypatch.setattr("lit_runner.hardware.PJRT_DEVICE_IS_GIVEN", False)  # As if torch-xla had chosen the CPU.
    assert "found no device" in refusal(capsys, "fit", *args, XLA)


@pytest.mark.slow
def test_two_processes_equal_one_with_gloo_in_place_of_the_devices_link(models):
    args = steady("qna", models, trainer__max_steps=5)
    run("fit", *args, "--run_dir=cpu")
    jobs = [["fit", *args, XLA, with_callback(Interrupt, step=2, rank=1)], ["fit", *args, XLA]]
    Path("jobs.json").write_text(json.dumps(jobs))
    torchrun = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1")
    output = finish(
        spawn("-m", "tests.xla.linked_jobs", "jobs.json", launcher=(*torchrun, f"--master-port={free_port()}"))
    )
    assert [json.loads(Path(f"jobs.json.{rank}").read_text()) for rank in range(2)] == [[143, 0]] * 2, output
    assert "on 2 x xla" in output
    assert_same_metrics("run", "cpu")


@pytest.mark.slow
def test_devices_that_are_not_linked_are_refused(models):
    process = spawn(Path(__file__).parents[2] / "run.py", "fit", *task("qna", models), XLA, "--trainer.devices=2")
    assert "XLA joins 1 device(s)" in finish(process, status=2)
