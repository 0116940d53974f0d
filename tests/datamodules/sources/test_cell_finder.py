from pathlib import Path

from tests.datamodules.sources.reading import rows_of


def test_a_shard_without_a_header_is_read_like_the_one_before():
    Path("a.csv").write_text("answer,stars,question\nParis,5,Where is it?\n")
    Path("b.csv").write_text("Rome,1,And the other one?\n")
    assert rows_of(name=["a.csv", "b.csv"]) == [("Where is it?", "Paris"), ("And the other one?", "Rome")]
