from pathlib import Path

import pytest

from callbacks.record_files import RecordFile, parse_records
from datamodules import DataError


def test_records_are_read_as_they_were_written():
    records = [{"input": "two\u2028lines\n", "prediction": ["a"]}, {"input": "Țara", "prediction": 1.5}]
    file = RecordFile(Path("p.jsonl"))
    for record in records:
        file.add(record)
    file.finish()
    assert parse_records(Path("p.jsonl").read_bytes(), "p.jsonl") == records


@pytest.mark.parametrize("content", [b'{"input": "cut', b"[1]\n", b"\xff\n"])
def test_a_damaged_file_is_named(content):
    with pytest.raises(DataError, match=r"p\.jsonl is damaged"):
        parse_records(content, "p.jsonl")
