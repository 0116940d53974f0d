from pathlib import Path

import pytest

from datamodules import TaggingDataModule

ROWS = [(f"{name} likes Rome", "B-PER O B-LOC") for name in ("Anna", "Bob", "Carla", "Dan", "Eva")]


def tagged(name, content):
    Path(name).write_text(content)
    return [(row.input, " ".join(row.targets)) for row in TaggingDataModule(train=name).entries.read_rows("train")]


@pytest.mark.parametrize("delimiter", ",;|\t")
@pytest.mark.parametrize("header", [[("text", "label")], []])
def test_a_table_of_equally_long_sentences_with_their_tags_is_no_conll(delimiter, header):
    assert tagged("a.csv", "".join(delimiter.join(row) + "\n" for row in header + ROWS)) == ROWS


def test_conll_may_have_a_delimiter_in_each_line():
    assert tagged("a.txt", "Anna Case=Nom|Num=Sing B-PER\nruns Num=Sing|Person=3 O\n") == [("Anna runs", "B-PER O")]
