"""Where each row to score or predict for came from, and the cells that go with its prediction."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from datamodules.batch import Example
from datamodules.batching.examples import Annotated, Examples
from datamodules.encoding.template import Filled, Part
from datamodules.kept_cells import dump_cells, load_cells
from datamodules.sources.record import Record
from datamodules.tokens.cache import Encoded, Stored

_PARTS = pa.list_(pa.struct({"length": pa.int64(), "kind": pa.string(), "name": pa.string()}))


def with_groups(encoded: Encoded, records: Sequence[Record]) -> Encoded:
    """Add the column `group`. It is null if the records have not become one cached row each."""
    row_count = len(encoded.batch)
    groups = [record.group for record in records] if row_count == len(records) else [None] * row_count
    return replace(encoded, batch=encoded.batch.append_column("group", pa.array(groups, pa.uint64())))


def _stored_parts(record: Record) -> list[tuple[int, str, str]] | None:
    """Return where a template's fields lie in a row's input. The input alone does not show that."""
    if not isinstance(record.input, Filled):
        return None
    return [(len(part.text), part.kind, part.name) for part in record.input.parts]


def _filled(text: str, stored_parts: list[dict[str, Any]]) -> Filled:
    parts = []
    start = 0
    for part in stored_parts:
        parts.append(Part(text[start : start + part["length"]], part["kind"], part["name"]))
        start += part["length"]
    return Filled.of(parts)


def with_origins(encoded: Encoded, records: Sequence[Record]) -> Encoded:
    """Add the columns `place`, `kept` and `parts`. They are empty unless each record has become one cached row."""
    row_count = len(encoded.batch)
    if row_count == len(records):
        places = [record.place for record in records]
        kept_cells = [dump_cells(record.kept or {}) for record in records]
    else:
        places = [""] * row_count
        kept_cells = [dump_cells({})] * row_count
    batch = encoded.batch.append_column("place", pa.array(places, pa.string()))
    batch = batch.append_column("kept", pa.array(kept_cells, pa.string()))
    parts = [_stored_parts(record) for record in records] if row_count == len(records) else [None] * row_count
    return replace(encoded, batch=batch.append_column("parts", pa.array(parts, _PARTS)))


class WithOrigins(Annotated):
    """Gives examples their `place`, `group`, `kept` cells and `filled` text. Example n has to be row n of `stored`."""

    def __init__(self, examples: Examples, stored: Stored) -> None:
        super().__init__(examples)
        self._stored = stored

    def take(self, indices: np.ndarray, epoch: int) -> list[Example]:
        examples = self._examples.take(indices, epoch)
        batch_numbers, rows = self._stored.locate(indices)
        for example, batch_number, row in zip(examples, batch_numbers.tolist(), rows.tolist(), strict=True):
            batch = self._stored.batches[batch_number]
            if stored_parts := batch["parts"][row].as_py():
                example.filled = _filled(example.text, stored_parts)
            example.place = batch["place"][row].as_py()
            example.group = batch["group"][row].as_py() or 0
            example.kept = load_cells(batch["kept"][row].as_py())
        return examples
