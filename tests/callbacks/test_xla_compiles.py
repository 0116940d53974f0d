"""The bound needs no torch-xla. `tests/xla` holds it against the real count of compiles."""

from types import SimpleNamespace

from callbacks.xla_compiles import compile_bound
from lit_models import BertClassifier, T5QnA

TRAINER = SimpleNamespace(accumulate_grad_batches=1, train_dataloader=[None], val_dataloaders=[None])


def test_an_encoder_needs_one_graph_for_each_shape(models):
    assert compile_bound(TRAINER, BertClassifier(models["bert"], label_names=["a", "b"])) == 16 + 4 + 4


def test_watching_heads_adds_a_graph_for_each_shape(models):
    module = T5QnA(models["t5"])
    module.configure_model()
    unwatched = compile_bound(TRAINER, module)
    module.watch_heads(2)
    assert compile_bound(TRAINER, module) == unwatched + 4 + 4
