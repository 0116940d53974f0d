"""Records as JSON Lines, CSV, TSV, Parquet or a workbook, by the suffix. They wait on the disk until all have come."""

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
from callbacks.edited_workbooks import keep_if_edited
from callbacks.sheet import Sheet, require_rows_fit
from datamodules.errors import DataError

log = logging.getLogger(__name__)

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_COMPRESSIONS = {".gz": "gz", ".gzip": "gz", ".bz2": "bz2", ".xz": "xz", ".zst": "zst", ".zstd": "zst"}
_WORKBOOK = ".xlsx"
_TABLES = (*_DELIMITERS, ".parquet", _WORKBOOK, ".jsonl")
_NOT_WRITTEN = (
    ".xls", ".xlsm", ".xlsb", ".xltx", ".ods", ".fods", ".numbers", ".doc", ".docx", ".odt", ".rtf", ".pdf", ".html",
    ".htm", ".xml", ".yaml", ".yml", ".toml", ".conll", ".arrow", ".feather", ".ipc", ".pq", ".orc", ".avro", ".pkl",
    ".pickle", ".npy", ".npz", ".pt", ".h5", ".hdf5", ".db", ".sqlite", ".sqlite3", ".duckdb", ".sql", ".dta", ".sav",
    ".rds", ".zip", ".tar", ".tgz", ".7z", ".rar", ".lz4", ".br",
)  # fmt: skip
# A cell that a spreadsheet would run: it begins with =, +, -, @, a tab or a return, and is not simply a number.
_FORMULA = re.compile(r"(?![-+]?\d+([.,]\d+)?([eE][-+]?\d+)?\Z)(\s*[=+\-@]|[\t\r])")
_GROUP_ROWS = 4096
_ESCAPE = "backslashreplace"  # A kept cell may hold half of a surrogate pair, which is then written as in JSON.


def _format_suffix(path: Path) -> str:
    """Return the suffix that names a file's format, in lower case: `.csv` for `a.CSV.gz`."""
    name = Path(path.name.lower())
    return Path(name.stem).suffix if name.suffix in _COMPRESSIONS else name.suffix


def is_workbook(path: Path) -> bool:
    """Return whether the records for this path become a workbook."""
    return _format_suffix(path) == _WORKBOOK


def names_a_format(path: Path) -> bool:
    """Return whether a file's suffix is that of a well-known format."""
    return _format_suffix(path) in (*_TABLES, *_NOT_WRITTEN)


def require_written_format(path: Path) -> None:
    """Raise if a file's name promises a format that records are not written in."""
    suffix = _format_suffix(path)
    if suffix in _NOT_WRITTEN:
        raise DataError(f"Cannot write {path} as {suffix}. End its name in one of {', '.join(_TABLES)}.")
    if suffix == _WORKBOOK and path.suffix.lower() != _WORKBOOK:
        raise DataError(f"Cannot write {path}: a workbook is compressed already. Leave out {path.suffix}.")


def require_room(path: Path, row_count: int) -> None:
    """Raise if a file's format cannot hold this many rows."""
    if is_workbook(path):
        require_rows_fit(path, row_count)


def one_line(json_text: str) -> str:
    """Escape the separators that JSON allows in a string and that many readers split lines at."""
    return json_text.translate({code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)})


def parse_records(content: bytes, file_name: str | Path) -> list[dict[str, Any]]:
    """Return the records in a file of JSON Lines that a run has written, such as `cv_predictions.jsonl`."""
    damaged = DataError(f"{file_name} is damaged.")
    try:
        records = [json.loads(line) for line in content.splitlines()]
    except ValueError:
        raise damaged from None
    if not all(isinstance(record, dict) for record in records):
        raise damaged
    return records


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
    """Collects records, and writes their file at the end, so that it appears only when it is whole.

    Args:
        path: The file.
        sheet: How a workbook is laid out, if it is not one of predictions.
    """

    def __init__(self, path: Path, sheet: Sheet | None = None) -> None:
        require_written_format(path)
        self.path = path
        self._sheet = (sheet or Sheet(path)) if is_workbook(path) else None
        self._columns: dict[str, None] = {}  # An ordered set.
        self._ranks = array("d")
        self._offsets = array("q")
        self._formula_count = 0
        try:
            # The records wait beside their file, since the system's temporary folder may be small, or in memory.
            self._folder = None if atomic.is_stream(path) else path.resolve().parent
            if self._folder is not None:
                self._folder.mkdir(parents=True, exist_ok=True)
            self._spool = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        except OSError as error:
            raise atomic.save_error(path, error) from error

    def add(self, record: dict[str, Any], rank: float | None = None) -> None:
        """Add a record. Records that have a `rank` are written in its order, from the lowest."""
        if self._sheet is not None:
            record = self._sheet.row_of(record)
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

    def _write(self, file: IO[bytes]) -> None:
        suffix = _format_suffix(self.path)
        if self._sheet is not None:
            self._sheet.write(file, map(json.loads, self._lines()), self._folder)
        elif suffix in _DELIMITERS:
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
                    self._write(compressed)
            else:
                self._write(file)
            if self._sheet is not None:
                keep_if_edited(self.path)

    def discard(self) -> None:
        """Drop the records, and leave an older file as it is."""
        with suppress(OSError):  # Closing tries once more to write what a full disk has refused.
            self._spool.close()
