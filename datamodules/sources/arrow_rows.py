"""Typed tables: Parquet, Arrow, `datasets` data sets and pickles."""

import json
import pickle
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from datamodules.errors import DataError
from datamodules.sources.json_values import as_row
from datamodules.sources.memory import is_dataset, plain_rows, rows_table
from datamodules.sources.table import Row, Table

_BATCH_ROWS = 1024


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """The names of class-label features, which `datasets` stores as integers."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features") or {}
    names = {}
    for column, feature in features.items():
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)  # Of a list of them.
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel" and "names" in feature:
            names[column] = feature["names"]
    return names


def _named(index: Any, names: list[str]) -> Any:
    if isinstance(index, list):
        return [_named(each, names) for each in index]
    return names[index] if index in range(len(names)) else None


def _table(name: str, form: str, schema: pa.Schema, batches: Iterable[Any]) -> Table:
    classes = _class_names(schema)

    def rows() -> Iterator[Row]:
        number = 0
        try:
            for batch in batches:
                for record in batch.to_pylist():
                    number += 1
                    for column, names in classes.items():
                        record[column] = _named(record.get(column), names)
                    yield as_row(number, record)
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            raise DataError(f"{name}, row {number + 1}: the file is cut off or damaged ({error}).") from None

    return Table(rows(), form, unit="row", class_names=classes)


def parquet_table(path: Path, name: str) -> Table:
    """Read a Parquet file in batches."""
    try:
        file = pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False)
        return _table(name, "Parquet", file.schema_arrow, file.iter_batches(_BATCH_ROWS))
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DataError(f"{name}: the Parquet file is cut off or damaged ({error}).") from None


def arrow_table(path: Path, name: str, streamed: bool) -> Table:
    """Read an Arrow file, in its stream form or its random-access (Feather) form."""
    try:
        source = pa.memory_map(str(path))
        reader = pa.ipc.open_stream(source) if streamed else pa.ipc.open_file(source)
        whole = reader if streamed else map(reader.get_batch, range(reader.num_record_batches))
        return _table(name, "Arrow", reader.schema, _checked_slices(whole))
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DataError(f"{name}: the Arrow file is cut off or damaged ({error}).") from None


def _checked_slices(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        # Arrow trusts the offsets in a file, and would crash on damaged ones.
        batch.validate(full=True)
        yield from (batch.slice(at, _BATCH_ROWS) for at in range(0, len(batch), _BATCH_ROWS))


def dataset_table(dataset: Any, name: str) -> Table:
    """Read a `datasets.Dataset`."""
    batches = dataset.with_format("arrow").iter(_BATCH_ROWS)
    return _table(name, "data set", dataset.features.arrow_schema, batches)


def pickle_table(file: IO[bytes], name: str) -> Table:
    """Read a pickled data set, data frame, list of rows or dictionary of columns."""
    try:
        with file:
            loaded = pickle.load(file)
    except Exception as error:  # Unpickling runs the file's own code, which may raise anything.
        raise DataError(f"{name} cannot be unpickled ({type(error).__name__}: {error}).") from None
    return dataset_table(loaded, name) if is_dataset(loaded) else rows_table(plain_rows(loaded, name), "pickle")
