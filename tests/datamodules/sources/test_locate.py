from pathlib import Path

import pytest

from datamodules import DataError
from datamodules.sources.locate import locate


def test_a_folder_with_brackets_in_its_name_is_no_pattern(tmp_path):
    for folder in ("exp[2]", "exp2"):
        Path(folder, "data").mkdir(parents=True)
        Path(folder, "data", "rows.csv").touch()
    Path("exp2/absent.csv").touch()
    assert locate(f"{tmp_path}/exp[2]/data/*.csv", tmp_path / "cache").groups == {
        "": [f"{tmp_path}/exp[2]/data/rows.csv"]
    }
    assert locate("exp[0-9]/data/*.csv", tmp_path / "cache").groups == {"": ["exp2/data/rows.csv"]}
    with pytest.raises(DataError, match="no such file"):
        locate(f"{tmp_path}/exp[2]/absent.csv", tmp_path / "cache")


def test_a_runs_files_are_read_only_by_their_names(tmp_path):
    Path("runs/a/samples").mkdir(parents=True)
    for name in ("run.json", "config.yaml", "predictions.jsonl", "samples/step-1.json", "samples/mine.json"):
        Path("runs/a", name).touch()
    assert locate("runs", tmp_path / "cache").groups == {"": ["runs/a/samples/mine.json"]}
    assert locate("runs/*/predictions.jsonl", tmp_path / "cache").groups == {"": ["runs/a/predictions.jsonl"]}
