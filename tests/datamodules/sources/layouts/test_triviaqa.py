import pytest

from tests.datamodules.sources.layouts.text_rows import read


@pytest.mark.parametrize("name", ["rows.json", "rows.parquet"])
def test_triviaqa_keeps_its_aliases(name):
    rows = [{"Question": "Where?", "QuestionId": "1", "Answer": {"Value": "Shed", "Aliases": ["Hut", "Shed"]}}]
    assert read({"Data": rows, "Version": 1} if "json" in name else rows, name) == [("Where?", "Shed", "Hut")]
