"""Writes a file, and reads it as a data module does."""

import csv
import io
from pathlib import Path

import pyarrow as pa

from datamodules import QnADataModule

HEADER = ("question", "answer")
ROWS = [
    ("Where is the café, please?", "NA"),
    ('Who said "never"; and why?', "007"),
    ("What is one\nand a half of two?", "1.0"),
    ("Is there nothing | at all?", "null"),
]


def table(rows=(HEADER, *ROWS), **dialect):
    file = io.StringIO(newline="")
    csv.writer(file, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return file.getvalue()


def read(content=None, name="data.csv", module=QnADataModule, split="train", **options):
    """The rows as (input, target, ...), and the reader's account."""
    if content is not None:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    data = module(**{split: name}, **options)
    reader = data.reader(split)
    records = [record for shards in data.shard_groups(split) for record in reader.records(shards)]
    return [(record.input, *record.targets) for record in records], reader.account


def rows_of(*args, **options):
    return read(*args, **options)[0]


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)
