from pathlib import Path

import datasets
import pytest

from datamodules import ClassificationDataModule, DataError
from tests.datamodules.sources.reading import read, rows_of


def test_a_data_set_by_name_config_and_split_keeps_its_class_names():
    features = datasets.Features({"text": datasets.Value("string"), "label": datasets.ClassLabel(names=["pos", "neg"])})
    for split, labels in (("train", [1, 0]), ("validation", [0])):
        Path("set/small").mkdir(parents=True, exist_ok=True)
        datasets.Dataset.from_dict({"text": [split] * len(labels), "label": labels}, features).to_parquet(
            f"set/small/{split}.parquet"
        )
    files = "".join(f"  - split: {split}\n    path: small/{split}.parquet\n" for split in ("train", "validation"))
    Path("set/README.md").write_text(f"---\nconfigs:\n- config_name: small\n  data_files:\n{files}---\n")
    rows, account = read(name="hf:set,config=small", module=ClassificationDataModule)
    assert (rows, account.class_names) == ([("train", "neg"), ("train", "pos")], ["pos", "neg"])
    assert rows_of(name="hf:set,config=small,split=validation", module=ClassificationDataModule) == [
        ("validation", "pos")
    ]
    assert rows_of(name="set/small/train.parquet", module=ClassificationDataModule) == rows
    with pytest.raises(DataError, match="cannot be loaded"):
        read(name="hf:set,config=large")
