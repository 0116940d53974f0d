"""A data module's sources as entries of the token cache: what their key holds, and why one may fail."""

import logging
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any

from datamodules.errors import DataError, RowError
from datamodules.hold_out import HoldOut
from datamodules.sources.layouts import Layout, RecordLayout
from datamodules.sources.reader import Reader
from datamodules.sources.table import Shard
from datamodules.subclasses import subclasses
from datamodules.tokens.building import encoded_runs, own_code
from datamodules.tokens.cache import Entry, cached
from datamodules.tokens.overlap import TrainingInputs
from datamodules.tokens.tokenizing import tokenizer_digest

if TYPE_CHECKING:
    from datamodules.base import TextDataModule

log = logging.getLogger(__name__)

_PROBED_ROWS = 200


def is_by_row(data: "TextDataModule", split: str) -> bool:
    """Whether each example is one row, which a prediction can be traced to."""
    return split == "predict" or data.labels.by_row


def keeping_reader(data: "TextDataModule", split: str) -> Reader:
    """The reader of `split`, with the columns that go into its predictions."""
    reader = data.reader(split)
    reader.keep = data.keep_columns if is_by_row(data, split) and split in ("test", "predict") else {}
    if inherited := data.later_files.get(split):
        reader.options = reader.options.for_later_file(inherited, data.column_count)
        reader.roles = [role.for_later_file(inherited) for role in reader.roles]
    if split != "predict":  # There a conversation is one row, which is shown whole.
        reader.roles[0] = replace(reader.roles[0], most_tokens=reader.options.history_tokens)
    return reader


def cached_entry(data: "TextDataModule", split: str, shards: list[Shard], hold_out: HoldOut | None) -> Entry:
    """The entry of one group of shards. With a `hold_out`, the rows that validate are stored apart."""
    reader = keeping_reader(data, split)
    encode, settings = data.encoder(split)

    def build() -> Any:
        records = map(reader.require_kept, data.records(split, shards, reader))
        is_held_out = data.is_held_out if hold_out else lambda _: False
        runs = encoded_runs(split, records, encode, is_held_out, data.num_workers or 0, is_by_row(data, split))
        return runs, reader.account

    content = [(shard.name, shard.digest(data.cache_dir)) for shard in shards]
    layouts = *subclasses(Layout), *subclasses(RecordLayout)
    code = type(data).__qualname__, own_code([*type(data).__mro__, *type(data.labels).__mro__, *layouts])
    reading = [code, reader.roles, reader.blank_inputs, reader.options, reader.keep, split == "train", hold_out]
    try:
        return cached(data.cache_dir, [content, reading, settings, tokenizer_digest(data.tokenizer)], build)
    except RowError as error:
        if not _is_mostly_bad(data, split, shards):
            raise
        raise DataError(f"{error.fault}. Most rows fail, so check the columns and the --config.") from None


def _is_mostly_bad(data: "TextDataModule", split: str, shards: list[Shard]) -> bool:
    """Skipping is then no way out."""
    reader = keeping_reader(data, split)
    good = 0
    reader.options = replace(reader.options, skip_bad_rows=True)
    with suppress(DataError):
        good = sum(1 for _ in islice(data.records(split, shards, reader), _PROBED_ROWS))
    return reader.account.skipped > max(good, 2)


def reread_training_inputs(data: "TextDataModule", fingerprint: str | None) -> TrainingInputs:
    """Read the training source, to find the inputs of a model whose run has not kept them.

    `fingerprint` is that of the rows that the model was trained on, if its checkpoint has told.
    """
    if not data.labels.by_row or not data.sources.given["train"]:
        return TrainingInputs(fingerprint or "")
    settled = data.column_names, data.column_count, data.options
    try:
        found = TrainingInputs.of([entry.kept for entry in data.entries("train")])
    except DataError:
        found = TrainingInputs()
    finally:
        data.column_names, data.column_count, data.options = settled
    if not found.fingerprint or fingerprint not in (None, found.fingerprint):
        log.warning(
            "--data.train does not have the rows that the model was trained on, so these scores may count some of "
            "them. Give that file as --data.train."
        )
        return TrainingInputs(fingerprint or "")
    return found


def empty_error(entry: Entry, split: str, source: str) -> DataError:
    """For an entry that has kept no row."""
    if len(entry.held_out):
        return DataError(
            f"All rows of {source} were held out for validation. Pass --data.val_fraction 0, or give --data.val."
        )
    skipped = f" ({entry.account.skipped:,} bad rows were skipped)" if entry.account.skipped else ""
    return DataError(f"{source} is empty: it holds no examples{skipped}. Check --data.{split}.")
