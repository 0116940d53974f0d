from dataclasses import replace

import numpy as np
import pytest

from datamodules import QnADataModule
from datamodules.batch import IGNORE
from datamodules.batching.shapes import Shape, choose_shapes
from lit_models import T5QnA
from tests.support import shapes_of, trainer, write_csv


@pytest.mark.parametrize("packing", [True, False])
@pytest.mark.parametrize(("devices", "accumulation"), [(1, 1), (3, 2)])
def test_three_epochs_keep_to_the_shapes_that_were_known_before(models, packing, devices, accumulation):
    lengths = np.random.default_rng(0).geometric([0.1, 0.3], (403, 2))
    write_csv(
        "rows.csv", [("question", "answer"), *((f"{n} " + "the " * a, "sea " * b) for n, (a, b) in enumerate(lengths))]
    )
    data = QnADataModule(
        train="rows.csv", tokenizer=T5QnA(models["t5"]).tokenizer, val_fraction=0, packing=packing, static_shapes=True
    )
    data.load("fit")
    loaders = [
        replace(data.train_dataloader(), rank=rank, world_size=devices, accumulation=accumulation)
        for rank in range(devices)
    ]
    known = {*loaders[0].shapes.usual, loaders[0].shapes.worst}
    batches = [
        batch for loader in loaders for epoch in range(3) for step in range(13) for batch in loader.batches(epoch, step)
    ]
    assert {Shape(*batch.inputs.ids.shape, batch.targets.ids.shape[1]) for batch in batches} <= known
    assert len(set(map(shapes_of, batches))) <= len(known) <= 4
    assert sum(len(batch.examples) for batch in batches) == 3 * 403
    for batch in batches:
        assert (batch.labels != IGNORE).sum() == sum(len(example.target_ids) for example in batch.examples)


def test_a_batch_beyond_the_sample_gets_the_worst_shape_and_is_not_cut():
    shapes = choose_shapes([np.full((8, 2), 5)] * 9, Shape(8, 300, 40), packing=True)
    assert shapes.fit(np.full((8, 2), 5))[1] != shapes.worst
    rows, shape = shapes.fit(np.tile([300, 40], (8, 1)))
    assert (rows.tolist(), shape) == (list(range(8)), shapes.worst)


def test_apples_gpu_trains_on_a_few_shapes(models, monkeypatch):
    data = QnADataModule(train="sample:qna", tokenizer=T5QnA(models["t5"]).tokenizer)
    data.trainer = trainer()
    monkeypatch.setattr("datamodules.batching.loaders.MPSAccelerator", type(data.trainer.accelerator))
    data.load("fit")
    assert next(iter(data.train_dataloader())).static
    assert not next(iter(data.val_dataloader())).static
