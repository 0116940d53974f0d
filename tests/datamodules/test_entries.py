import os
from pathlib import Path

import pytest

from datamodules import DataError
from lit_models import T5QnA
from tests.datamodules.helpers import (
    examples,
    texts,
)


def test_a_second_start_tokenises_nothing(qna, encoded):
    assert texts(qna(), "train") == texts(qna(global_batch_size=3, packing=False), "train")
    assert sum(encoded) == 200


def test_the_cache_notices_a_change_that_keeps_size_and_time(qna):
    qna()
    stat = os.stat("rows.csv")
    Path("rows.csv").write_bytes(Path("rows.csv").read_bytes().replace(b"river", b"creek"))
    os.utime("rows.csv", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert "creek" in texts(qna(), "train")[0]


def test_the_cache_is_keyed_by_the_settings_and_the_tokenizer(qna, models):
    variants = [{}, {"prefix": "say: "}, {"max_input_length": 4}, {"tokenizer": T5QnA(models["byt5"]).tokenizer}]
    assert len({tuple(examples(qna(**options), "train")[0].input_ids) for options in variants}) == 4


@pytest.mark.parametrize(
    ("empty_count", "doubt"), [(1, ""), (9, "Most rows fail, so check the columns and the --config. ")]
)
def test_an_empty_label_stops_with_one_way_out(classes, empty_count, doubt):
    with pytest.raises(DataError) as raised:
        classes(["a", "b", *[""] * empty_count])
    assert str(raised.value) == (
        f"train.csv, line 4: the label is empty. {doubt}"
        "To leave out the rows that have no label, give --data.unlabelled '[null]'."
    )
