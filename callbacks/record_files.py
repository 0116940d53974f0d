"""Records as JSON Lines, CSV, TSV or Parquet, by the file's suffix. They wait on the disk until all have come."""

import codecs
import csv
import io
import json
import logging
import os
import re
import tempfile
from array import array
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from xopen import xopen

from callbacks import atomic

log = logging.getLogger(__name__)

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_COMPRESSIONS = {".gz": "gz", ".gzip": "gz", ".bz2": "bz2", ".xz": "xz", ".zst": "zst", ".zstd": "zst"}
# A cell that a spreadsheet would run: it begins with =, +, -, @, a tab or a return, and is not simply a number.
_FORMULA = re.compile(r"(?![-+]?\d+([.,]\d+)?([eE][-+]?\d+)?\Z)(\s*[=+\-@]|[\t\r])")
_GROUP_ROWS = 4096
_ESCAPE = "backslashreplace"  # A kept cell may hold half of a surrogate pair, which is then written as in JSON.


def one_line(json_text: str) -> str:
    """Escape the separators that JSON allows in a string and that many readers split lines at."""
    return json_text.translate({code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)})


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _widened_type(column: str, values: list[Any], type_so_far: pa.DataType | None) -> pa.DataType | None:
    """Return an Arrow type that holds both these values and the earlier ones, or None where only text does."""
    if column == "probabilities" and any(isinstance(value, dict) for value in values):
        return pa.map_(pa.string(), pa.float64())
    if type_so_far is None:
        return None
    try:
        # The empty prediction of an empty input says nothing of the type.
        values_type = pa.array([value for value in values if value != ""]).type
        if "struct<>" in str(values_type):  # Parquet has no empty object.
            return None
        schemas = [pa.schema({column: values_type}), pa.schema({column: type_so_far})]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        return None


def _parquet_value(value: Any, column_type: pa.DataType) -> Any:
    if value is None:
        return None
    if column_type == pa.string():
        return _as_text(value).encode(errors=_ESCAPE)
    return None if value == "" else value


class RecordFile:
    """Collects records, and writes their file at the end, so that it appears only when it is whole."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._columns: dict[str, None] = {}  # An ordered set.
        self._ranks = array("d")
        self._offsets = array("q")
        self._formula_count = 0
        try:
            # The records wait beside their file, since the system's temporary folder may be small, or in memory.
            folder = None if atomic.is_stream(path) else path.resolve().parent
            if folder is not None:
                folder.mkdir(parents=True, exist_ok=True)
            self._spool = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        except OSError as error:
            raise atomic.save_error(path, error) from error

    def add(self, record: dict[str, Any], rank: float | None = None) -> None:
        """Add a record. Records that have a `rank` are written in its order, from the lowest."""
        self._columns |= dict.fromkeys(record)
        if rank is not None:
            self._ranks.append(rank)
            self._offsets.append(self._spool.tell())
        line = one_line(json.dumps(record, ensure_ascii=False))
        try:
            self._spool.write(line.encode(errors=_ESCAPE) + b"\n")
        except OSError as error:
            raise atomic.save_error(self.path, error) from error

    def _lines(self) -> Iterator[bytes]:
        """Yield the records as lines of JSON, in the order in which they are to be written."""
        self._spool.seek(0)
        if not self._ranks:
            yield from iter(self._spool.readline, b"")
            return
        for index in np.argsort(self._ranks, kind="stable"):
            self._spool.seek(self._offsets[index])
            yield self._spool.readline()

    def _row_groups(self) -> Iterator[dict[str, list[Any]]]:
        """Yield the records some thousands at a time, as a list of values for each column."""
        records = map(json.loads, self._lines())
        while group := list(islice(records, _GROUP_ROWS)):
            yield {column: [record.get(column) for record in group] for column in self._columns}

    def _csv_cell(self, value: Any) -> str:
        if value is None:
            return ""
        if isinstance(value, str) and _FORMULA.match(value):
            self._formula_count += 1
            return f"'{value}"
        return _as_text(value)

    def _write_delimited(self, file: IO[bytes], delimiter: str) -> None:
        # Excel takes a file for UTF-8 only by its byte order mark.
        text_file = codecs.getwriter("utf-8-sig")(file, _ESCAPE)
        writer = csv.writer(text_file, delimiter=delimiter)
        writer.writerow(map(self._csv_cell, self._columns))
        for group in self._row_groups():
            for row in zip(*group.values(), strict=True):
                writer.writerow(map(self._csv_cell, row))
        if self._formula_count:
            log.warning(
                "%d cell(s) of %s begin like a formula, and have a ' before them.", self._formula_count, self.path
            )

    def _parquet_schema(self) -> pa.Schema:
        """Return a type for each column that holds all of its values. This reads all the records once."""
        types: dict[str, pa.DataType | None] = dict.fromkeys(self._columns, pa.null())
        for group in self._row_groups():
            for column, values in group.items():
                types[column] = _widened_type(column, values, types[column])
        mixed_columns = [column for column, column_type in types.items() if column_type is None]
        if mixed_columns:
            log.warning("No one type holds all of %s in %s, so it is text.", ", ".join(mixed_columns), self.path)
        for column, column_type in types.items():
            if column_type is None or column_type == pa.null():
                types[column] = pa.string()
        return pa.schema(types)

    def _write_parquet(self, file: IO[bytes]) -> None:
        schema = self._parquet_schema()
        with pq.ParquetWriter(file, schema) as writer:
            for group in self._row_groups():
                columns = {}
                for column, column_type in zip(schema.names, schema.types, strict=True):
                    columns[column] = [_parquet_value(value, column_type) for value in group[column]]
                writer.write_table(pa.table(columns, schema))

    def _write(self, file: IO[bytes], suffix: str) -> None:
        if suffix in _DELIMITERS:
            self._write_delimited(file, _DELIMITERS[suffix])
        elif suffix == ".parquet":
            self._write_parquet(file)
        else:
            file.writelines(self._lines())

    def finish(self) -> None:
        """Write the file."""
        name = Path(self.path.name.lower())
        with atomic.replacing(self.path) as file, self._spool:
            if name.suffix in _COMPRESSIONS:
                # The compressor closes the file that it is given, and `file` has to stay open.
                duplicate = io.FileIO(os.dup(file.fileno()), "wb")
                with duplicate, xopen(duplicate, "wb", format=_COMPRESSIONS[name.suffix], threads=0) as compressed:
                    self._write(compressed, Path(name.stem).suffix)
            else:
                self._write(file, name.suffix)

    def discard(self) -> None:
        """Drop the records, and leave an older file as it is."""
        with suppress(OSError):  # Closing tries once more to write what a full disk has refused.
            self._spool.close()
