"""Options and reading for the commands that take text and no config."""

import logging
from collections.abc import Iterator
from pathlib import Path

from jsonargparse import Namespace

from datamodules import DataError
from datamodules.sources.reader import Reader
from datamodules.sources.roles import DOCUMENT_NAMES, Role
from datamodules.sources.splits import Sources
from datamodules.sources.table import ReadOptions
from datamodules.tokens.cache import default_cache_dir
from datamodules.tokens.split import reading_warnings
from lit_runner.commands.parser import CommandParser

log = logging.getLogger(__name__)


class TextParser(CommandParser):
    """Has the `--data.` options that say how files are read, under the names that `fit` has."""

    def __init__(self, command: str, description: str) -> None:
        super().__init__(command, description)
        self.add_argument(
            "--data.input_column",
            type=int | str | None,
            default=None,
            help="The column of the texts: a name, or a position from 0.",
        )
        self.add_argument(
            "--data.target_column",
            type=int | str | None,
            default=None,
            help="A second column to read.",
        )
        self.add_argument("--data.cache_dir", type=str | None, default=None, help="Where downloads are kept.")
        self.add_argument("--data.encoding", type=str | None, default=None, help="Inferred when absent.")
        self.add_argument("--data.delimiter", type=str | None, default=None, help="Inferred when absent.")
        self.add_argument(
            "--data.header",
            type=bool | None,
            default=None,
            help="Whether tables have a header row. Inferred when absent.",
        )
        self.add_argument("--data.sheet", type=str | None, default=None, help="The sheet of an Excel workbook.")
        self.add_argument("--data.skip_bad_rows", type=bool, default=False, help="Skip and count bad rows.")
        self.add_argument(
            "--data.trust_pickle", type=bool, default=False, help="Load pickled data, which can run any code."
        )


def read_texts(sources: list[str], options: Namespace, both_sides: bool = False) -> Iterator[str]:
    """The texts of the training split of `sources`. With `both_sides`, those of a table's target column too."""
    reading = options.as_dict()
    input_column, target_column, cache_dir = (
        reading.pop(name) for name in ("input_column", "target_column", "cache_dir")
    )
    roles = [Role("input", DOCUMENT_NAMES, input_column, general=both_sides)]
    if both_sides or target_column is not None:
        roles.append(Role("target", given=target_column, optional=target_column is None))
    reader = Reader(roles, ReadOptions.checked(**reading), "skip")
    located = Sources({"train": sources}, Path(cache_dir) if cache_dir else default_cache_dir())
    shards = [shard for source in located.shards("train") for shard in source]
    has_two_sides = len(shards) > 1
    for record in reader.records(shards):
        has_two_sides |= bool(record.targets)
        if not isinstance(record.input, str):
            raise DataError(f"{record.place} holds token ids, and this command needs text.")
        yield from (record.input, *record.targets)
    if both_sides and not has_two_sides:
        log.warning(
            "Only one column of one file was read. For both languages, list both files, or give --data.target_column."
        )
    for line in reader.account.files[:5]:
        log.info("Read %s", line)
    for warning in located.notes("train") + reading_warnings("text", reader.account):
        log.warning("%s", warning)
