from pathlib import Path

import pytest

from datamodules import QnADataModule
from tests.datamodules.sources.reading import table


@pytest.mark.parametrize(
    "names", [("TrainData.csv", "TestData.csv"), ("trainset.csv", "testset.csv"), ("corpus.csv", "newstest2016.csv")]
)
def test_splits_under_longer_names_are_not_merged(names):
    Path("data").mkdir()
    for name in names:
        Path("data", name).write_text(table())
    sources = QnADataModule(train="data").sources
    assert [[shard.name for shard in sources.shards(split)[0]] for split in ("train", "test")] == [
        [f"data/{name}"] for name in names
    ]
