"""Writes a file, and reads it for a task that writes a text."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from datamodules import QnADataModule


def read(content, name="rows.json", split="train", cls=QnADataModule, **options):
    if name.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(content), name)
    else:
        Path(name).write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
    data = cls(**{split: name}, **options)
    (shards,), reader = data.shard_groups(split), data.reader(split)
    found = [(record.input, *record.targets) for record in data.records(split, shards, reader)]
    assert reader.account.warnings == []
    return found
