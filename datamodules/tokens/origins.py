"""Where each row to score or predict for came from, and the cells that go with its prediction."""

import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from datamodules.batch import Example
from datamodules.batching.examples import Examples
from datamodules.sources.reader import Record
from datamodules.tokens.cache import Encoded, Stored


def with_origins(encoded: Encoded, records: Sequence[Record]) -> Encoded:
    """Two more columns, which are empty where the cached rows are not the records."""
    origins = [(each.place, json.dumps(each.kept or {})) for each in records]
    origins = origins if len(origins) == len(encoded.batch) else [("", "{}")] * len(encoded.batch)
    batch = encoded.batch
    for at, name in enumerate(("place", "kept")):
        batch = batch.append_column(name, pa.array([each[at] for each in origins], pa.string()))
    return replace(encoded, batch=batch)


class WithOrigins(Examples):
    """Examples that are the rows of `stored`, each with its `place` and its `kept` cells."""

    def __init__(self, examples: Examples, stored: Stored) -> None:
        self._examples, self._stored = examples, stored

    def __len__(self) -> int:
        return len(self._examples)

    def sizes(self, indices: np.ndarray, epoch: int) -> np.ndarray:
        return self._examples.sizes(indices, epoch)

    def longest(self) -> tuple[int, int]:
        return self._examples.longest()

    def take(self, indices: np.ndarray, epoch: int) -> list[Example]:
        examples = self._examples.take(indices, epoch)
        for example, at, row in zip(examples, *(each.tolist() for each in self._stored.locate(indices)), strict=True):
            batch = self._stored.batches[at]
            example.place, example.kept = batch["place"][row].as_py(), json.loads(batch["kept"][row].as_py())
        return examples
