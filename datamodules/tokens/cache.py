"""The token cache: Arrow files that are written once and read through a memory map.

An entry is a folder with `kept.arrow`, `held_out.arrow`, their counts in `summary.json`, and checksums of those.
"""

import hashlib
import json
import logging
import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from filelock import FileLock

from datamodules.errors import DataError
from datamodules.sources import checksums
from datamodules.sources.record import ReadReport

log = logging.getLogger(__name__)

_LAYOUT_VERSION = 16
"""Part of every key. Raise it when reading or tokenising gives another result for the same file."""
_SUMMARY = "summary.json"
_CHECKSUMS = "checksums.json"


def default_cache_dir() -> Path:
    """Return `$LIT_TEXT_CACHE`, or else `lit-text` in the user's cache folder."""
    if chosen := os.environ.get("LIT_TEXT_CACHE"):
        return Path(chosen)
    cache_home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(cache_home) / "lit-text"


@dataclass
class Summary:
    """Counts over the rows of a split. The names of the fields are stored in the cache.

    Attributes:
        rows: The number of records.
        input_lengths: How many inputs have each length before truncation. The keys are text, as JSON needs them.
        target_lengths: The same for targets.
        cut_inputs: The number of inputs that were truncated.
        cut_targets: The same for targets.
        long_inputs: The number of inputs that are read in windows.
        windows: The number of their windows.
        tokens_past_limit: The number of their tokens that truncation would drop.
        untrained_rows: The number of long rows that have no window for which the target is right.
        altered_targets: The number of targets whose tokens decode to another text.
        first_altered: The first of those, in words.
        missing_characters: What the tokenizer lacks to spell the targets, in an entry that has looked for that.
        labels: How often each label occurs.
        unknown_chars: For each character that the tokenizer cannot spell, the number of texts that hold it.
        notes: Whatever else the user should hear of. Each key goes after its count, as in "3 row(s) have ...".
        label_places: The file and the line where each label first stands.
        fingerprint: A hash of the rows' text.
    """

    rows: int = 0
    input_lengths: Counter[str] = field(default_factory=Counter)
    target_lengths: Counter[str] = field(default_factory=Counter)
    cut_inputs: int = 0
    cut_targets: int = 0
    long_inputs: int = 0
    windows: int = 0
    tokens_past_limit: int = 0
    untrained_rows: int = 0
    altered_targets: int = 0
    first_altered: str = ""
    missing_characters: list[str] = field(default_factory=list)
    labels: Counter[str] = field(default_factory=Counter)
    unknown_chars: Counter[str] = field(default_factory=Counter)
    notes: Counter[str] = field(default_factory=Counter)
    label_places: dict[str, str] = field(default_factory=dict)
    fingerprint: str = ""

    def note(self, message: str, count: int = 1) -> None:
        """Add to the count of one of the `notes`. A count of 0 leaves no note."""
        if count:
            self.notes[message] += count

    def add(self, later: "Summary") -> None:
        """Add the counts of rows that come after these."""
        self.rows += later.rows
        self.input_lengths.update(later.input_lengths)
        self.target_lengths.update(later.target_lengths)
        self.cut_inputs += later.cut_inputs
        self.cut_targets += later.cut_targets
        self.long_inputs += later.long_inputs
        self.windows += later.windows
        self.tokens_past_limit += later.tokens_past_limit
        self.untrained_rows += later.untrained_rows
        self.altered_targets += later.altered_targets
        self.first_altered = self.first_altered or later.first_altered
        self.missing_characters += later.missing_characters
        self.labels.update(later.labels)
        self.unknown_chars.update(later.unknown_chars)
        self.notes.update(later.notes)
        for label, place in later.label_places.items():
            self.label_places.setdefault(label, place)
        self.fingerprint += later.fingerprint

    @classmethod
    def total(cls, summaries: Iterable["Summary"]) -> Self:
        total = cls()
        for summary in summaries:
            total.add(summary)
        return total


@dataclass
class Encoded:
    """A run of records, tokenised.

    Attributes:
        batch: The columns to store.
        summary: The counts of these records.
        content: Their text, in a form that is the same however the file was saved. The fingerprint is its hash.
    """

    batch: pa.RecordBatch
    summary: Summary
    content: bytes = b""


class EncodedRun(NamedTuple):
    """The records of one run that are kept, and those that are held out. A side without records is None.

    Records that are on neither side are only counted, in `unused`.
    """

    kept: Encoded | None
    held_out: Encoded | None
    unused: Summary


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
        """Have a spawned process map the file itself, where pickle would send it a copy."""
        return Stored, (self.path, self.summary)

    def locate(self, indices: Any) -> tuple[Any, Any]:
        """Return the number of the record batch that holds each index, and its row in that batch."""
        batch_numbers = self._starts.searchsorted(indices, side="right") - 1
        return batch_numbers, indices - self._starts[batch_numbers]


def hash_column(parts: Iterable[Stored], name: str) -> np.ndarray:
    """Return a column of hashes, with 0 for a row that has none. Documents to pretrain on have no such columns."""
    hashes = [np.zeros(0, np.uint64)]
    for part in parts:
        hashes += [batch[name].fill_null(0).to_numpy() for batch in part.batches if name in batch.schema.names]
    return np.concatenate(hashes)


@dataclass
class Entry:
    """One source in the cache.

    Attributes:
        kept: The rows of its own split.
        held_out: The rows that are held out for validation.
        unused: The counts of the rows that are on neither side. The head still needs an output for their labels.
        account: The report of reading it.
    """

    kept: Stored
    held_out: Stored
    unused: Summary
    account: ReadReport

    @property
    def source_summary(self) -> Summary:
        """The counts of all rows of the source, on whichever side they are."""
        return Summary.total([self.kept.summary, self.held_out.summary, self.unused])


Build = Callable[[], tuple[Iterable[EncodedRun], ReadReport]]
"""Starts to read a source. The report is complete only once all runs have been taken."""


def cached(cache_dir: Path, key: object, build: Build) -> Entry:
    """Return the entry for `key`, and build it if it is not there. One process builds, and any others wait."""
    key_json = json.dumps([_LAYOUT_VERSION, key], default=repr)
    folder = cache_dir / "tokens" / hashlib.sha256(key_json.encode()).hexdigest()[:32]
    if entry := _open(folder):
        return entry
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if entry := _open(folder):  # Another process has built it while this one waited.
                return entry
            _build_atomically(folder, build)
    except OSError as error:
        raise DataError(
            f"Cannot write the token cache in {cache_dir}: {error}. Choose another --data.cache_dir."
        ) from None
    entry = _open(folder)
    if entry is None:
        raise DataError(f"The token cache in {cache_dir} does not read back as it was written. Check that disk.")
    return entry


def _build_atomically(folder: Path, build: Build) -> None:
    """Write an entry under another name and then rename it, so that a kill leaves no half of one."""
    if folder.exists():
        log.warning("The token cache in %s is damaged, and is made again.", folder)
    partial = folder.with_suffix(".partial")
    shutil.rmtree(folder, ignore_errors=True)
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        runs, report = build()
        _write(partial, runs, report)
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


class _PartWriter:
    """Writes one side of an entry, and adds up its counts. A side without rows gets no file."""

    def __init__(self, path: Path) -> None:
        self.summary = Summary()
        self._path = path
        self._file: pa.RecordBatchFileWriter | None = None
        self._digest = hashlib.sha256()

    def write(self, encoded: Encoded | None) -> None:
        if encoded is None:
            return
        if self._file is None:
            self._file = pa.ipc.new_file(str(self._path), encoded.batch.schema)
        self._file.write_batch(encoded.batch)
        self.summary.add(encoded.summary)
        self._digest.update(encoded.content)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        self.summary.fingerprint = self._digest.hexdigest()


def _write(folder: Path, runs: Iterable[EncodedRun], report: ReadReport) -> None:
    kept = _PartWriter(folder / "kept.arrow")
    held_out = _PartWriter(folder / "held_out.arrow")
    unused = Summary()
    with closing(kept), closing(held_out):
        for run in runs:
            kept.write(run.kept)
            held_out.write(run.held_out)
            unused.add(run.unused)
    description = {
        "kept": vars(kept.summary),
        "held_out": vars(held_out.summary),
        "unused": vars(unused),
        "account": asdict(report),
    }
    (folder / _SUMMARY).write_text(json.dumps(description))
    checksums.record(sorted(folder.iterdir()), folder / _CHECKSUMS)


def _open(folder: Path) -> Entry | None:
    """Return the entry in `folder`, or None if it is absent or damaged."""
    cache_dir = folder.parents[1]
    if not checksums.are_intact(folder / _CHECKSUMS, cache_dir):
        return None
    description = json.loads((folder / _SUMMARY).read_text())

    def summary_of(side: str) -> Summary:
        return Summary.total([Summary(**description[side])])  # Adding turns JSON's dictionaries back into counters.

    return Entry(
        kept=Stored(folder / "kept.arrow", summary_of("kept")),
        held_out=Stored(folder / "held_out.arrow", summary_of("held_out")),
        unused=summary_of("unused"),
        account=ReadReport(**description["account"]),
    )
