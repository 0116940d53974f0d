"""The token cache: Arrow files that are written once and read through a memory map."""

import hashlib
import json
import logging
import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from filelock import FileLock

from datamodules.errors import DataError
from datamodules.sources import checksums
from datamodules.sources.reader import ReadReport

log = logging.getLogger(__name__)

_LAYOUT_VERSION = 5
"""Part of every key. Raise it when reading or tokenising gives another result for the same file."""


def default_cache_dir() -> Path:
    """`$LIT_TEXT_CACHE`, or `lit-text` in the user's cache folder."""
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("LIT_TEXT_CACHE") or Path(home) / "lit-text")


@dataclass
class Summary:
    """Counts over a split. Lengths are before truncation, and keys are text so that JSON keeps them."""

    rows: int = 0
    input_lengths: Counter[str] = field(default_factory=Counter)
    target_lengths: Counter[str] = field(default_factory=Counter)
    cut_inputs: int = 0
    cut_targets: int = 0
    altered_targets: int = 0
    first_altered: str = ""
    labels: Counter[str] = field(default_factory=Counter)
    unknown_chars: Counter[str] = field(default_factory=Counter)
    notes: Counter[str] = field(default_factory=Counter)
    label_places: dict[str, str] = field(default_factory=dict)
    fingerprint: str = ""

    def add(self, other: "Summary") -> None:
        for each in fields(self):
            mine, theirs = getattr(self, each.name), getattr(other, each.name)
            if isinstance(mine, Counter):
                mine.update(theirs)
            elif isinstance(mine, dict):
                mine.update({key: value for key, value in theirs.items() if key not in mine})
            elif each.name == "first_altered":
                self.first_altered = mine or theirs
            else:
                setattr(self, each.name, mine + theirs)

    @classmethod
    def total(cls, summaries: Iterable["Summary"]) -> Self:
        total = cls()
        for summary in summaries:
            total.add(summary)
        return total


@dataclass
class Encoded:
    """A run of records, tokenised. `content` is their text, in a form that is the same however the file was saved."""

    batch: pa.RecordBatch
    summary: Summary
    content: bytes = b""


class Stored:
    """The rows of an Arrow file, by index."""

    def __init__(self, path: Path, summary: Summary) -> None:
        self.path = path
        self.summary = summary
        self.batches: list[pa.RecordBatch] = []
        if summary.rows:
            reader = pa.ipc.open_file(pa.memory_map(str(path)))
            self.batches = [reader.get_batch(index) for index in range(reader.num_record_batches)]
        self._starts = np.cumsum([0, *map(len, self.batches)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __reduce__(self) -> tuple[Any, ...]:
        """A spawned process maps the file itself, where pickle would send it a copy."""
        return Stored, (self.path, self.summary)

    def locate(self, indices: Any) -> tuple[Any, Any]:
        """The number of the batch that holds each row, and the row's place in it."""
        batches = self._starts.searchsorted(indices, side="right") - 1
        return batches, indices - self._starts[batches]


@dataclass
class Entry:
    """One source in the cache: the rows that are kept, and those held out for validation."""

    kept: Stored
    held_out: Stored
    account: ReadReport


_PARTS = ("kept", "held_out")
_CHECKSUMS = "checksums.json"


def _write(folder: Path, pieces: Iterable[tuple[Encoded | None, ...]], account: ReadReport) -> None:
    writers: dict[str, pa.RecordBatchFileWriter] = {}
    summaries = {part: Summary() for part in _PARTS}
    digests = {part: hashlib.sha256() for part in _PARTS}
    try:
        for piece in pieces:
            for part, encoded in zip(_PARTS, piece, strict=True):
                if encoded is not None:
                    if part not in writers:
                        writers[part] = pa.ipc.new_file(str(folder / f"{part}.arrow"), encoded.batch.schema)
                    writers[part].write_batch(encoded.batch)
                    summaries[part].add(encoded.summary)
                    digests[part].update(encoded.content)
    finally:
        for writer in writers.values():
            writer.close()
    for part in _PARTS:
        summaries[part].fingerprint = digests[part].hexdigest()
    described = {part: vars(summary) for part, summary in summaries.items()} | {"account": asdict(account)}
    (folder / "summary.json").write_text(json.dumps(described))
    checksums.record(sorted(folder.iterdir()), folder / _CHECKSUMS)


def _open(folder: Path) -> Entry | None:
    """The entry in `folder`, or None where it is absent or damaged."""
    if not checksums.hold(folder / _CHECKSUMS, folder.parents[1]):
        return None
    described = json.loads((folder / "summary.json").read_text())
    # Adding turns JSON's dictionaries back into counters.
    kept, held_out = (Stored(folder / f"{part}.arrow", Summary.total([Summary(**described[part])])) for part in _PARTS)
    return Entry(kept, held_out, ReadReport(**described["account"]))


def cached(
    cache_dir: Path, key: object, build: Callable[[], tuple[Iterable[tuple[Encoded | None, ...]], ReadReport]]
) -> Entry:
    """The entry for `key`, built if it is not there. Of several processes one builds, and the others wait."""
    name = hashlib.sha256(json.dumps([_LAYOUT_VERSION, key], default=repr).encode()).hexdigest()[:32]
    folder = cache_dir / "tokens" / name
    if entry := _open(folder):
        return entry
    partial = folder.with_suffix(".partial")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if entry := _open(folder):
                return entry
            if folder.exists():
                log.warning("The token cache in %s is damaged, and is made again.", folder)
            for stale in (folder, partial):
                shutil.rmtree(stale, ignore_errors=True)
            partial.mkdir()
            try:
                _write(partial, *build())
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    except OSError as error:
        raise DataError(
            f"Cannot write the token cache in {cache_dir}: {error}. Choose another --data.cache_dir."
        ) from None
    if (entry := _open(folder)) is None:
        raise DataError(f"The token cache in {cache_dir} does not read back as it was written. Check that disk.")
    return entry
