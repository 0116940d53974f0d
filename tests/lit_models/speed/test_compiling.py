"""`--model.compile`. Most tests trace the graphs and run them as they are: tests/gpu generates the kernels too."""

from typing import ClassVar

import lightning
import pytest
import torch
from torch._dynamo.utils import counters

from lit_models.speed import compiling, output_head
from tests.support import logged, run, slow, slow_but, task, with_callback


class CountGraphs(lightning.Callback):
    seen: ClassVar = {}

    def on_train_start(self, trainer, module):
        CountGraphs.seen, self.graphs = {}, counters["stats"]["unique_graphs"]

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        before, self.graphs = self.graphs, counters["stats"]["unique_graphs"]
        shape = (batch.inputs.ids.shape, batch.labels.shape)
        CountGraphs.seen.setdefault(shape, []).append(self.graphs - before)


def assert_compiled_equals_eager(args):
    run("fit", *args, "--run_dir=plain")
    run("fit", *args, "--model.compile=true", with_callback(CountGraphs))
    for ours, theirs in zip(logged("run"), logged("plain"), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-4)


def one_shape(name, models, **options):
    steady = {"model__dropout": 0.0, "model__eps": 1e-3, "data__global_batch_size": 40, "trainer__max_epochs": 3}
    return task(name, models, **steady | options)


@pytest.mark.parametrize("name", slow_but("qna", "classification", "bert-mlm"))
def test_each_shape_is_one_graph_compiled_once_with_the_eager_result(models, backend, name):
    backend("eager")
    assert_compiled_equals_eager(one_shape(name, models, data__global_batch_size=20, trainer__max_epochs=2))
    assert not counters["graph_break"]
    assert len(CountGraphs.seen) <= 4
    assert all(first == 1 and not any(later) for first, *later in CountGraphs.seen.values())
    assert max(map(len, CountGraphs.seen.values())) > 1


@pytest.mark.parametrize("name", ["translation", slow("qna")])
def test_dropout_layerdrop_lora_and_recomputation_break_no_graph(models, backend, name):
    backend("eager")
    layerdrop = {"encoder_layerdrop": 0.3} if name == "translation" else {}
    options = {"model__config_overrides": layerdrop, "model__gradient_checkpointing": True}
    options |= {"model__dropout": 0.1, "model__lora_rank": 2, "model__compile": True, "trainer__max_epochs": 2}
    run("fit", *one_shape(name, models, **options))
    assert (counters["stats"]["unique_graphs"], dict(counters["graph_break"])) == (1, {})


def test_a_head_of_several_chunks_compiles_to_the_same_loss(models, backend, monkeypatch):
    backend("aot_eager")
    monkeypatch.setattr(output_head, "_LOGITS_AT_ONCE", 1)
    assert_compiled_equals_eager(one_shape("translation", models, model__label_smoothing=0.1))
    assert not counters["graph_break"]


def test_gradients_and_losses_outlive_the_replay_that_writes_over_them(models, backend, monkeypatch):
    """A CUDA graph's outputs are valid until the next step is marked. Here they then turn into NaN."""
    from torch._dynamo.backends.common import aot_autograd

    given = []

    def replaying(graph, _):
        def call(inputs):
            outputs = [each.clone() if torch.is_tensor(each) else each for each in graph(*inputs)]
            given.extend(each.untyped_storage() for each in outputs if torch.is_tensor(each))
            return outputs

        call._boxed_call = True
        return call

    def spoil():
        while given:
            given.pop().fill_(255)

    asked = backend(aot_autograd(fw_compiler=replaying))
    monkeypatch.setattr(compiling, "_HAVE_CUDA_GRAPHS", ("cpu",))
    monkeypatch.setattr(torch.compiler, "cudagraph_mark_step_begin", spoil)
    options = {"trainer__accumulate_grad_batches": 3, "trainer__log_every_n_steps": 3}
    assert_compiled_equals_eager(one_shape("classification", models, **options))
    assert asked[0]["triton.cudagraphs"]
