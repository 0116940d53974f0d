from pathlib import Path

from datamodules import QnADataModule
from datamodules.sources.splits import Sources
from tests.datamodules.sources.reading import HEADER, table
from tests.support import write_csv


def test_a_folder_keeps_its_splits_apart_and_its_shards_in_order():
    for name in ("train-10.csv", "train-2.csv", "dev.csv", "test/part.csv", "README.md", ".hidden.csv", "extra.csv"):
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Path("data", name).write_text(table([HEADER, (name, "x")]))
    for source in ("data", "data/**/*.csv"):
        sources = QnADataModule(train=source).sources
        names = {split: [shard.name for shard in sources.shards(split)[0]] for split in ("train", "val", "test")}
        assert names == {
            "train": ["data/train-2.csv", "data/train-10.csv"],
            "val": ["data/dev.csv"],
            "test": ["data/test/part.csv"],
        }
        assert "extra.csv" in sources.notes("train")[0]


def test_a_file_that_its_name_keeps_out_of_a_channel_is_reported():
    for name in ("train/tickets.csv", "train/dev_tickets.csv", "val/more.csv", "val/test.csv"):
        write_csv(name, [("a", "b")])
    sources = Sources({"train": "train", "val": "val", "test": None}, Path("cache"))
    assert "dev_tickets.csv" in sources.notes("train")[0]
    assert "test.csv" in sources.notes("val")[0]
    assert Sources({"train": "train", "val": None, "test": None}, Path("cache")).notes("train") == []
