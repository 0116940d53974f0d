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

_OPTIONS = {
    "input_column": (int | str | None, "The column of the texts: a name, or a position from 0."),
    "target_column": (int | str | None, "A second column to read."),
    "cache_dir": (str | None, "Where downloads are kept."),
    "encoding": (str | None, "Inferred when absent."),
    "delimiter": (str | None, "Inferred when absent."),
    "header": (bool | None, "Whether tables have a header row. Inferred when absent."),
    "sheet": (str | None, "The sheet of an Excel workbook."),
    "skip_bad_rows": (bool, "Skip and count bad rows."),
    "trust_pickle": (bool, "Load pickled data, which can run any code."),
}


class TextParser(CommandParser):
    """Has the `--data.` options that say how files are read, under the names that `fit` has."""

    def __init__(self, command: str, description: str) -> None:
        super().__init__(command, description)
        for name, (kind, text) in _OPTIONS.items():
            self.add_argument(f"--data.{name}", type=kind, default=False if kind is bool else None, help=text)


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
