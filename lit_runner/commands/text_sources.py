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

_MAX_FILES_SHOWN = 5
# The type and the help of each option.
_DATA_OPTIONS = {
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
    """A parser with the `--data.` options that say how files are read, under the names that `fit` has for them."""

    def __init__(self, command: str, description: str) -> None:
        super().__init__(command, description)
        for name, (option_type, help_text) in _DATA_OPTIONS.items():
            default = False if option_type is bool else None
            self.add_argument(f"--data.{name}", type=option_type, default=default, help=help_text)


def _build_reader(options: Namespace, both_sides: bool) -> Reader:
    roles = [Role("input", DOCUMENT_NAMES, given=options.input_column, general=both_sides)]
    if both_sides or options.target_column is not None:
        roles.append(Role("target", given=options.target_column, optional=options.target_column is None))
    read_options = ReadOptions.checked(
        encoding=options.encoding,
        delimiter=options.delimiter,
        header=options.header,
        sheet=options.sheet,
        skip_bad_rows=options.skip_bad_rows,
        trust_pickle=options.trust_pickle,
    )
    return Reader(roles, read_options, blank_inputs="skip")


def read_texts(sources: list[str], options: Namespace, both_sides: bool = False) -> Iterator[str]:
    """Yield the texts in the training split of some sources, and then report how they were read.

    Args:
        sources: The sources, as for `--data.train`.
        options: The `--data.` options of a `TextParser`.
        both_sides: Whether to read a table's target column too, as a vocabulary for two languages needs.
    """
    reader = _build_reader(options, both_sides)
    cache_dir = Path(options.cache_dir) if options.cache_dir else default_cache_dir()
    located = Sources({"train": sources}, cache_dir)
    shards = [shard for group in located.shards("train") for shard in group]
    has_targets = False
    for record in reader.records(shards):
        if not isinstance(record.input, str):
            raise DataError(f"{record.place} holds token ids, and this command needs text.")
        yield record.input
        if record.targets:
            has_targets = True
            yield from record.targets

    if both_sides and not has_targets and len(shards) <= 1:
        log.warning(
            "Only one column of one file was read. For both languages, list both files, or give --data.target_column."
        )
    for description in reader.account.files[:_MAX_FILES_SHOWN]:
        log.info("Read %s", description)
    for warning in located.notes("train") + reading_warnings("text", reader.account):
        log.warning("%s", warning)
