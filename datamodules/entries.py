"""A data module's sources as entries of the token cache: what their key holds, and why one may fail."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from datamodules.encoding.windows import length_fault
from datamodules.errors import DataError, RowError
from datamodules.hold_out import CHOOSE_ANOTHER_GROUP, HoldOut
from datamodules.kept_cells import SourceRow
from datamodules.pipeline import Pipeline
from datamodules.plural import counted
from datamodules.read_settings import ReadSettings
from datamodules.sources.groups import too_large_groups
from datamodules.sources.layouts import Layout, RecordLayout, TableLayout
from datamodules.sources.reader import Reader
from datamodules.sources.record import ReadReport, Record
from datamodules.sources.splits import Sources
from datamodules.sources.table import Shard
from datamodules.sources.whole_rows import whole_rows
from datamodules.subclasses import subclasses
from datamodules.tokens.building import RecordEncoder, Side, encoded_runs, user_code
from datamodules.tokens.cache import Build, EncodedRun, Entry, Stored, Summary, cached, hash_column
from datamodules.tokens.characters import missing_characters
from datamodules.tokens.overlap import TrainingInputs
from datamodules.tokens.tokenizing import tokenizer_digest

_PROBED_ROWS = 200


def _require_readable_length(record: Record) -> Record:
    fault = length_fault(str(record.input), record.pair)
    if fault:
        raise DataError(f"{record.place}: the input {fault}.")
    return record


class Entries:
    """Finds the cache entries of each split, and builds those that are missing.

    Args:
        pipeline: Returns the task's pipeline.
        sources: The sources of all splits.
        read_settings: How to read them. It learns the columns of the training data when that is loaded.
        hold_out: Which training rows are stored apart, to validate on.
        cache_dir: The folder of the cache.
        workers: The number of threads that tokenise.
    """

    def __init__(
        self,
        pipeline: Callable[[], Pipeline],
        sources: Sources,
        read_settings: ReadSettings,
        hold_out: HoldOut,
        cache_dir: Path,
        workers: int,
    ) -> None:
        self._pipeline = pipeline
        self._sources = sources
        self._read_settings = read_settings
        self._hold_out = hold_out
        self._cache_dir = cache_dir
        self._workers = workers
        self._by_split: dict[str, list[Entry]] = {}
        self._too_large_groups: dict[str, frozenset[int]] = {}

    def of(self, split: str) -> list[Entry]:
        """Return an entry for each group of shards of `split`."""
        if split not in self._by_split:
            entries = [self._entry(split, shards) for shards in self._pipeline().shard_groups(split)]
            self._by_split[split] = entries
            if split == "train" and entries:
                self._read_settings.learn_from(entries[0].account)
        return self._by_split[split]

    def filled(self, split: str) -> list[Entry]:
        """Return the entries of `split`, and raise if one of them has no example."""
        entries = self.of(split)
        for entry in entries:
            if len(entry.kept) == 0:
                raise self._empty_error(entry, split)
        return entries

    def parts(self, split: str) -> tuple[list[Stored], list[ReadReport]]:
        """Return the cached parts of `split`, and the reports of reading their files. Held-out rows have no report."""
        if split == "val" and self._hold_out.is_active:
            return [entry.held_out for entry in self.of("train") if len(entry.held_out)], []
        entries = self.filled(split)
        return [entry.kept for entry in entries], [entry.account for entry in entries]

    @property
    def is_cross_validated(self) -> bool:
        """Whether other runs validate on the training rows, so that this one needs no validation rows."""
        return self._hold_out.is_left_to_folds

    def source_split(self, split: str) -> str:
        """Return the split whose files hold the rows of `split`. For held-out rows, that is train."""
        return "train" if split == "val" and self._hold_out.is_active else split

    def is_by_row(self, split: str) -> bool:
        """Return whether each example of `split` is one row, to which a prediction can be traced."""
        return split == "predict" or self._pipeline().labels.by_row

    def forget(self) -> None:
        """Drop the entries, so that the next call looks them up by the settings of that time."""
        self._by_split = {}
        self._too_large_groups = {}
        self._hold_out.forget()

    def read_rows(self, split: str) -> Iterator[Record]:
        """Yield all rows of the sources of `split` as text, from the files and not from the cache."""
        return self._without_too_large_groups(split, self._records(split))

    def read_whole_rows(self, split: str) -> Iterator[SourceRow]:
        """Yield every row of the files that hold `split`, with all its cells, even a row that is no example."""
        split = self.source_split(split)
        pipeline = self._pipeline()
        for shards in pipeline.shard_groups(split):
            reader = self._reader(split)
            reader.keep = {}
            reader.keeps_all = True
            reader.passed_rows = deque()
            yield from whole_rows(pipeline.records(split, shards, reader), reader.passed_rows)

    def _records(self, split: str) -> Iterator[Record]:
        pipeline = self._pipeline()
        for shards in pipeline.shard_groups(split):
            yield from pipeline.records(split, shards, self._reader(split))

    def _without_too_large_groups(self, split: str, records: Iterable[Record]) -> Iterator[Record]:
        """Yield the records, with no group for those whose passage or document is too large a part of the split."""
        is_named = self._read_settings.group_column is not None
        for record in records:
            if record.group is None or is_named:
                yield record
                continue
            if split not in self._too_large_groups:
                self._too_large_groups[split] = too_large_groups(row.group for row in self._records(split))
            yield record._replace(group=None) if record.group in self._too_large_groups[split] else record

    def read_training_rows(self) -> Iterator[Record]:
        """Yield the rows that a model trains on as text, without those that are held out."""
        side_of = self._sides("train")
        for row in self.read_rows("train"):
            if side_of(row) == "kept":
                yield row

    def fold_numbers(self, total: int) -> np.ndarray:
        """Return the fold of each row of the training source, or 0 for a row that is in none. It reads the files."""
        fold_of = self._hold_out.assign_folds(self.read_rows("train"), self._pipeline().labels, total)
        return np.fromiter(map(fold_of, self.read_rows("train")), dtype=int)

    def has_fewer_rows(self, split: str, limit: int) -> bool:
        """Return whether the sources of `split` have fewer rows than `limit`. It reads no more than that many."""
        return sum(1 for _ in islice(self._records(split), limit)) < limit

    def missing_characters(self, as_text: Collection[int]) -> list[str]:
        """Return what the tokenizer lacks to spell the training targets. Held-out rows count, so that folds agree.

        Args:
            as_text: The ids of the special tokens that are ordinary text where a text spells them.
        """
        missing = set()
        for shards in self._pipeline().shard_groups("train"):
            missing.update(self._missing_in(shards, as_text))
        return sorted(missing)

    def _missing_in(self, shards: list[Shard], as_text: Collection[int]) -> list[str]:
        """Look through one group of shards. The cache keeps the result, as an entry without rows."""
        pipeline = self._pipeline()
        reader = self._reader("train")

        def build() -> tuple[Iterable[EncodedRun], ReadReport]:
            records = pipeline.records("train", shards, reader)
            summary = Summary(missing_characters=missing_characters(records, pipeline.tokenizer, as_text))
            return [EncodedRun(kept=None, held_out=None, unused=summary)], reader.account

        key = ["missing characters", self._key("train", shards, reader, pipeline.encoder("train"))]
        return self._cached("train", shards, key, build).unused.missing_characters

    def require_groups_apart_from_labels(self) -> None:
        """Raise if the training rows' column of groups is that of their classes."""
        columns = self._read_settings.column_names
        if "group" in columns and columns["group"] == columns.get("target") and self._reader("train").roles[-1].classes:
            raise DataError(
                f"--data.group_column {columns['group']!r} is the column of the labels, so no row of a trained class "
                f"would count as new. {CHOOSE_ANOTHER_GROUP}"
            )

    def training_inputs(self) -> TrainingInputs:
        """Return the inputs of the training split, and its groups if the user has named their column."""
        parts = [entry.kept for entry in self.of("train")]
        inputs = TrainingInputs.of(parts)
        if self._read_settings.group_column is None:
            return inputs
        return inputs.with_groups(hash_column(parts, "group"))

    def _reader(self, split: str) -> Reader:
        reader = self._pipeline().reader(split)
        self._read_settings.configure(reader, split, by_row=self.is_by_row(split))
        return reader

    def _holds_out_of(self, split: str) -> bool:
        return split == "train" and self._hold_out.is_active

    def _sides(self, split: str) -> Callable[[Record], Side]:
        """Return a function that says on which side a row of `split` is. This may read the whole source."""
        if not self._holds_out_of(split):
            return lambda row: "kept"
        return self._hold_out.choose(self.read_rows("train"), self._pipeline().labels)

    def _entry(self, split: str, shards: list[Shard]) -> Entry:
        """Return the entry of one group of shards, from the cache if it is there."""
        pipeline = self._pipeline()
        reader = self._reader(split)
        encoder = pipeline.encoder(split)

        def build() -> tuple[Iterable[EncodedRun], ReadReport]:
            records = self._without_too_large_groups(split, pipeline.records(split, shards, reader))
            if pipeline.reads_whole_texts and self.is_by_row(split):
                records = map(_require_readable_length, records)
            runs = encoded_runs(
                split,
                records=map(reader.require_kept, records),
                encode=encoder.encode,
                side_of=self._sides(split),
                workers=self._workers,
                by_row=self.is_by_row(split),
            )
            if self._holds_out_of(split):
                reader.account.held_out = self._hold_out.description
            return runs, reader.account

        return self._cached(split, shards, self._key(split, shards, reader, encoder), build)

    def _cached(self, split: str, shards: list[Shard], key: object, build: Build) -> Entry:
        """Return the cache's entry. If a bad row stops its building, say whether most rows are bad."""
        try:
            return cached(self._cache_dir, key, build)
        except RowError as error:
            if not self._is_mostly_bad(split, shards):
                raise
            message = f"{error.fault}. Most rows fail, so check the columns and the --config. {error.advice}"
            raise DataError(message.rstrip()) from None

    def _key(self, split: str, shards: list[Shard], reader: Reader, encoder: RecordEncoder) -> list[object]:
        """Return all that an entry depends on: the files, how they are read, and how they are tokenised."""
        pipeline = self._pipeline()
        content = [(shard.name, shard.digest(self._cache_dir)) for shard in shards]
        if self._holds_out_of(split) and self._hold_out.reads_all_sources:
            shard_groups = pipeline.shard_groups(split)
            if len(shard_groups) > 1:
                content += [(shard.name, shard.digest(self._cache_dir)) for group in shard_groups for shard in group]
        classes = [
            *pipeline.task_class.__mro__,
            *type(pipeline.labels).__mro__,
            *subclasses(Layout),
            *subclasses(RecordLayout),
            *subclasses(TableLayout),
        ]
        code = (pipeline.task_class.__qualname__, user_code(classes))
        hold_out = self._hold_out.cache_key(pipeline.labels) if self._holds_out_of(split) else None
        columns = [reader.roles, reader.keep, reader.keeps_all, reader.splitting]
        reading = [code, columns, reader.blank_inputs, reader.options, split == "train", hold_out]
        return [content, reading, encoder.settings, tokenizer_digest(pipeline.tokenizer)]

    def _is_mostly_bad(self, split: str, shards: list[Shard]) -> bool:
        """Return whether most of the first rows are bad, so that skipping them is no way out."""
        reader = self._reader(split)
        reader.options = replace(reader.options, skip_bad_rows=True)
        good_rows = 0
        with suppress(DataError):
            records = self._pipeline().records(split, shards, reader)
            good_rows = sum(1 for _ in islice(records, _PROBED_ROWS))
        return reader.account.skipped > max(good_rows, 2)

    def _empty_error(self, entry: Entry, split: str) -> DataError:
        """Return the error that says why an entry has no example."""
        source = self._sources.describe(split)
        lack = self._pipeline().labels.lack_of_examples
        if lack and split != "predict" and entry.kept.summary.rows:
            return DataError(f"{source} {lack}.")
        if len(entry.held_out):
            return DataError(
                f"All rows of {source} were held out for validation. Pass --data.val_fraction 0, or give --data.val."
            )
        skipped = f" (skipped {counted(entry.account.skipped, 'bad row')})" if entry.account.skipped else ""
        return DataError(f"{source} is empty: it holds no examples{skipped}. Check --data.{split}.")
