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
_FORMULA = re.compile(r"(?![-+]?\d+([.,]\d+)?([eE][-+]?\d+)?\Z)(\s*[=+\-@]|[\t\r])")
_GROUP_ROWS = 4096
_ESCAPE = "backslashreplace"  # A kept cell may hold half of a surrogate pair, which is then written as in JSON.


def one_line(json_text: str) -> str:
    """Escape the separators that JSON allows in a string and that many readers split lines at."""
    return json_text.translate({code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)})


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _arrow_type(name: str, values: list[Any], before: pa.DataType | None) -> pa.DataType | None:
    """One that also holds the values before, or None where only text does."""
    if name == "probabilities" and any(isinstance(each, dict) for each in values):
        return pa.map_(pa.string(), pa.float64())
    try:
        # The empty prediction of an empty input says nothing of the type.
        own = pa.array([each for each in values if each != ""]).type
        if "struct<>" in str(own):  # Parquet has no empty object.
            return None
        schemas = [pa.schema({name: each}) for each in (own, before)]
        return before and pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        return None


class RecordFile:
    """The file appears only when it is whole. Records that are added with a `rank` are written from the lowest."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._columns: dict[str, None] = {}
        self._ranks, self._offsets = array("d"), array("q")
        self._escaped = 0
        try:
            # The system's temporary folder may be small, or in memory.
            folder = None if atomic.is_stream(path) else path.resolve().parent
            if folder is not None:
                folder.mkdir(parents=True, exist_ok=True)
            self._waiting = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        except OSError as error:
            raise atomic.save_error(path, error) from error

    def add(self, record: dict[str, Any], rank: float | None = None) -> None:
        self._columns |= dict.fromkeys(record)
        if rank is not None:
            self._ranks.append(rank)
            self._offsets.append(self._waiting.tell())
        try:
            self._waiting.write(one_line(json.dumps(record, ensure_ascii=False)).encode(errors=_ESCAPE) + b"\n")
        except OSError as error:
            raise atomic.save_error(self.path, error) from error

    def _lines(self) -> Iterator[bytes]:
        self._waiting.seek(0)
        if not self._ranks:
            yield from iter(self._waiting.readline, b"")
        for at in np.argsort(self._ranks, kind="stable"):
            self._waiting.seek(self._offsets[at])
            yield self._waiting.readline()

    def _groups(self) -> Iterator[dict[str, list[Any]]]:
        records = map(json.loads, self._lines())
        while group := list(islice(records, _GROUP_ROWS)):
            yield {name: [record.get(name) for record in group] for name in self._columns}

    def _cell(self, value: Any) -> str:
        is_formula = isinstance(value, str) and bool(_FORMULA.match(value))
        self._escaped += is_formula
        return "" if value is None else "'" * is_formula + _as_text(value)

    def _write_table(self, file: IO[bytes], delimiter: str) -> None:
        """Excel takes a file for UTF-8 only by its byte order mark."""
        writer = csv.writer(codecs.getwriter("utf-8-sig")(file, _ESCAPE), delimiter=delimiter)
        writer.writerow(map(self._cell, self._columns))
        for group in self._groups():
            writer.writerows(map(self._cell, row) for row in zip(*group.values(), strict=True))
        if self._escaped:
            log.warning("%d cell(s) of %s begin like a formula, and have a ' before them.", self._escaped, self.path)

    def _write_parquet(self, file: IO[bytes]) -> None:
        types: dict[str, Any] = dict.fromkeys(self._columns, pa.null())
        for group in self._groups():
            types = {name: _arrow_type(name, values, types[name]) for name, values in group.items()}
        if mixed := [name for name, kind in types.items() if kind is None]:
            log.warning("No one type holds all of %s in %s, so it is text.", ", ".join(mixed), self.path)
        schema = pa.schema({name: pa.string() if kind in (None, pa.null()) else kind for name, kind in types.items()})

        def stored(value: Any, kind: pa.DataType) -> Any:
            is_text = kind == pa.string() and value is not None
            return _as_text(value).encode(errors=_ESCAPE) if is_text else None if value == "" else value

        with pq.ParquetWriter(file, schema) as writer:
            for group in self._groups():
                cells = {each.name: [stored(value, each.type) for value in group[each.name]] for each in schema}
                writer.write_table(pa.table(cells, schema))

    def _write(self, file: IO[bytes], suffix: str) -> None:
        if suffix in _DELIMITERS:
            self._write_table(file, _DELIMITERS[suffix])
        elif suffix == ".parquet":
            self._write_parquet(file)
        else:
            file.writelines(self._lines())

    def finish(self) -> None:
        """Write the file."""
        name = Path(self.path.name.lower())
        with atomic.replacing(self.path) as file, self._waiting:
            if name.suffix in _COMPRESSIONS:
                # It is given a file of its own to close, since ours has to stay open.
                own_file = io.FileIO(os.dup(file.fileno()), "wb")
                with own_file, xopen(own_file, "wb", format=_COMPRESSIONS[name.suffix], threads=0) as compressed:
                    self._write(compressed, Path(name.stem).suffix)
            else:
                self._write(file, name.suffix)

    def discard(self) -> None:
        """Leave an older file as it is."""
        with suppress(OSError):  # Closing tries once more to write what a full disk has refused.
            self._waiting.close()
