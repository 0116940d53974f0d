"""Reads typed tables: Parquet, Arrow, `datasets` data sets and pickles."""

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


def _item_feature(feature: Any) -> Any:
    """Return the feature of a list's items, which `datasets` writes in two ways. Any other is returned as it is."""
    if isinstance(feature, list):
        return feature[0]
    return feature.get("feature", feature)


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Return the class names of each `ClassLabel` column. `datasets` stores the cells of those as integers."""
    metadata = schema.metadata or {}
    info = json.loads(metadata.get(b"huggingface", "{}")).get("info", {})
    features = info.get("features") or {}
    class_names = {}
    for column, column_feature in features.items():
        feature = _item_feature(column_feature)
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel" and "names" in feature:
            class_names[column] = feature["names"]
    return class_names


def _ids_to_names(cell: Any, names: list[str]) -> Any:
    """Replace a class id, or each id of a list, by its name. An id without a name becomes None."""
    if isinstance(cell, list):
        return [_ids_to_names(class_id, names) for class_id in cell]
    return names[cell] if cell in range(len(names)) else None


def _rows(batches: Iterable[Any], class_names: dict[str, list[str]], name: str) -> Iterator[Row]:
    number = 0
    try:
        for batch in batches:
            for record in batch.to_pylist():
                number += 1
                for column, names in class_names.items():
                    record[column] = _ids_to_names(record.get(column), names)
                yield as_row(number, record)
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise DataError(f"{name}, row {number + 1}: the file is cut off or damaged ({error}).") from None


def _table(batches: Iterable[Any], schema: pa.Schema, *, name: str, format_name: str) -> Table:
    class_names = _class_names(schema)
    return Table(_rows(batches, class_names, name), format_name, unit="row", class_names=class_names)


def parquet_table(path: Path, name: str) -> Table:
    """Read a Parquet file in batches."""
    try:
        file = pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False)
        return _table(file.iter_batches(_BATCH_ROWS), file.schema_arrow, name=name, format_name="Parquet")
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DataError(f"{name}: the Parquet file is cut off or damaged ({error}).") from None


def _checked_slices(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        # Arrow trusts the offsets in a file, and would crash on damaged ones.
        batch.validate(full=True)
        for start in range(0, len(batch), _BATCH_ROWS):
            yield batch.slice(start, _BATCH_ROWS)


def arrow_table(path: Path, name: str, streamed: bool) -> Table:
    """Read an Arrow file, in its stream form or its random-access (Feather) form."""
    try:
        source = pa.memory_map(str(path))
        if streamed:
            reader = pa.ipc.open_stream(source)
            batches = reader
        else:
            reader = pa.ipc.open_file(source)
            batches = (reader.get_batch(index) for index in range(reader.num_record_batches))
        return _table(_checked_slices(batches), reader.schema, name=name, format_name="Arrow")
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DataError(f"{name}: the Arrow file is cut off or damaged ({error}).") from None


def dataset_table(dataset: Any, name: str) -> Table:
    """Read a `datasets.Dataset`."""
    batches = dataset.with_format("arrow").iter(_BATCH_ROWS)
    return _table(batches, dataset.features.arrow_schema, name=name, format_name="data set")


def pickle_table(file: IO[bytes], name: str) -> Table:
    """Read a pickled data set, data frame, list of rows or dictionary of columns."""
    try:
        with file:
            loaded = pickle.load(file)
    except Exception as error:  # Unpickling runs the file's own code, which may raise anything.
        raise DataError(f"{name} cannot be unpickled ({type(error).__name__}: {error}).") from None
    if is_dataset(loaded):
        return dataset_table(loaded, name)
    return rows_table(plain_rows(loaded, name), "pickle")
